// Package npy reads and writes tensors in NumPy's .npy format.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// Magic starts every .npy file.
const Magic = "\x93NUMPY"

const maxHeader = 1 << 16

var (
	codes = map[artifact.DType]string{
		artifact.Bool: "b1",
		artifact.Int8: "i1", artifact.Int16: "i2", artifact.Int32: "i4", artifact.Int64: "i8",
		artifact.Uint8: "u1", artifact.Uint16: "u2", artifact.Uint32: "u4", artifact.Uint64: "u8",
		artifact.Float16: "f2", artifact.Float32: "f4", artifact.Float64: "f8",
	}
	// The header is a Python dictionary, whose keys may come in any order.
	descrField = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	orderField = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeField = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// MaxHeaderBytes is the most bytes that come before a file's data.
const MaxHeaderBytes = len(Magic) + 6 + maxHeader

// FileSize returns the length that a file must have, from its first [MaxHeaderBytes] bytes.
func FileSize(start []byte) (int64, error) {
	f, err := parse(start)
	if err != nil {
		return 0, err
	}
	size, err := f.ByteSize()
	return int64(len(start)-len(f.Data)) + size, err
}

// Decode reads a whole file, in either byte order and either axis order. The
// tensor may share file's memory, and Decode may change it.
func Decode(file []byte) (artifact.Tensor, error) {
	f, err := parse(file)
	if err != nil {
		return artifact.Tensor{}, err
	}
	t := f.Tensor
	if err := t.Validate(); err != nil {
		return artifact.Tensor{}, fmt.Errorf("the .npy file is truncated or damaged: %w", err)
	}
	if f.bigEndian {
		for element := range slices.Chunk(t.Data, t.DType.Size()) {
			slices.Reverse(element)
		}
	}
	if t.DType == artifact.Bool {
		for i, b := range t.Data {
			t.Data[i] = min(b, 1)
		}
	}
	if f.columnMajor {
		if err := memory.Check(int64(len(t.Data))); err != nil {
			return artifact.Tensor{}, fmt.Errorf("converting it from Fortran order: %w", err)
		}
		t.Data = rowMajor(t)
	}
	return t, nil
}

// A stored tensor is as a file has it. Its data is all that follows the header.
type stored struct {
	artifact.Tensor
	bigEndian, columnMajor bool
}

func parse(file []byte) (stored, error) {
	text, data, err := split(file)
	if err != nil {
		return stored{}, err
	}
	descr, order, shape := descrField.FindSubmatch(text), orderField.FindSubmatch(text), shapeField.FindSubmatch(text)
	if descr == nil || order == nil || shape == nil {
		return stored{}, fmt.Errorf("cannot read the .npy header %.100q", bytes.TrimSpace(text))
	}
	t := artifact.Tensor{Shape: []int64{}, Data: data}
	for dtype, code := range codes {
		if code == string(descr[2]) {
			t.DType = dtype
		}
	}
	if t.DType == 0 {
		return stored{}, fmt.Errorf("the .npy dtype %.20q is not a boolean, an integer or a float of up to 64 bits", descr[2])
	}
	for _, field := range strings.Fields(strings.ReplaceAll(string(shape[1]), ",", " ")) {
		size, err := strconv.ParseInt(strings.TrimSuffix(field, "L"), 10, 64) // Python 2 wrote "3L"
		if err != nil {
			return stored{}, fmt.Errorf("cannot read the .npy shape %.100q", shape[1])
		}
		t.Shape = append(t.Shape, size)
	}
	return stored{t, string(descr[1]) == ">", string(order[1]) == "True"}, nil
}

func split(file []byte) (header, data []byte, err error) {
	rest, ok := bytes.CutPrefix(file, []byte(Magic))
	if !ok {
		return nil, nil, errors.New("not a .npy file")
	}
	length := len(rest) + 1
	switch {
	case len(rest) < 6:
	case rest[0] == 1:
		length, rest = int(binary.LittleEndian.Uint16(rest[2:])), rest[4:]
	case rest[0] == 2 || rest[0] == 3:
		length, rest = int(binary.LittleEndian.Uint32(rest[2:])), rest[6:]
	default:
		return nil, nil, fmt.Errorf(".npy version %d is unknown", rest[0])
	}
	if length > maxHeader {
		return nil, nil, fmt.Errorf("the .npy header has %d bytes, which is over the limit of %d", length, maxHeader)
	}
	if length > len(rest) {
		return nil, nil, errors.New("the .npy header is truncated or damaged")
	}
	return rest[:length], rest[length:], nil
}

// rowMajor returns the elements of a column-major tensor in row-major order.
func rowMajor(t artifact.Tensor) []byte {
	size := int64(t.DType.Size())
	// Axes of one element are left out, so that many of them cost nothing.
	shape := slices.DeleteFunc(slices.Clone(t.Shape), func(n int64) bool { return n == 1 })
	out := make([]byte, len(t.Data))
	for i := range int64(len(out)) / size {
		from, rest := int64(0), i
		for _, n := range slices.Backward(shape) {
			from, rest = from*n+rest%n, rest/n
		}
		copy(out[i*size:(i+1)*size], t.Data[from*size:])
	}
	return out
}

// Encode writes t. NumPy has no bfloat16, so that is widened to float32, which is exact.
func Encode(w io.Writer, t artifact.Tensor) error {
	if err := t.Validate(); err != nil {
		return err
	}
	if t.DType == artifact.BFloat16 {
		wide, err := memory.Allocate(2 * int64(len(t.Data)))
		if err != nil {
			return fmt.Errorf("widening bfloat16: %w", err)
		}
		for i := 0; i < len(t.Data); i += 2 {
			copy(wide[2*i+2:], t.Data[i:i+2])
		}
		t.DType, t.Data = artifact.Float32, wide
	}
	order, shape := "<", []byte{}
	if t.DType.Size() == 1 {
		order = "|"
	}
	for _, size := range t.Shape {
		shape = fmt.Appendf(shape, "%d, ", size)
	}
	header := fmt.Sprintf("{'descr': '%s%s', 'fortran_order': False, 'shape': (%s), }", order, codes[t.DType], shape)
	// The data starts on a multiple of 64 bytes.
	header += strings.Repeat(" ", 63-(len(Magic)+4+len(header))%64) + "\n"
	if len(header) >= maxHeader {
		return fmt.Errorf("a tensor of rank %d does not fit a .npy header", len(t.Shape))
	}
	start := binary.LittleEndian.AppendUint16([]byte(Magic+"\x01\x00"), uint16(len(header)))
	if _, err := w.Write(append(start, header...)); err != nil {
		return err
	}
	_, err := w.Write(t.Data)
	return err
}
