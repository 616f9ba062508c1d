// Package tensorfile reads the file of an input: .npy, or an ONNX TensorProto.
package tensorfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// maxProtoBytes is protobuf's limit on a message.
const maxProtoBytes = 2 << 30

// Read returns the tensor in a file or a pipe, and the name that a TensorProto
// gives it. The first bytes decide the format, and so how much more is read.
func Read(path string) (name string, t artifact.Tensor, err error) {
	f, err := os.Open(path)
	if err != nil {
		return "", t, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", t, err
	}
	r := bufio.NewReaderSize(f, npy.MaxHeaderBytes)
	switch start, peekErr := r.Peek(npy.MaxHeaderBytes); {
	case peekErr != nil && !errors.Is(peekErr, io.EOF):
		return "", t, peekErr
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		err = errors.New("it is an archive, such as .npz or .pt; save one array with numpy.save")
	case bytes.HasPrefix(start, []byte(npy.Magic)) || strings.EqualFold(filepath.Ext(path), ".npy"):
		t, err = readNPY(r, start, info)
	case bytes.HasPrefix(start, []byte{0}): // protobuf has no field 0
		err = errors.New("it is neither .npy nor an ONNX TensorProto: it starts with a zero byte")
	default:
		name, t, err = readProto(r, info.Size())
	}
	if err != nil {
		return "", t, fmt.Errorf("%s: %w", path, err)
	}
	return name, t, nil
}

func readNPY(r io.Reader, start []byte, info os.FileInfo) (artifact.Tensor, error) {
	size, err := npy.FileSize(start)
	if err != nil {
		return artifact.Tensor{}, err
	}
	if info.Mode().IsRegular() && info.Size() != size {
		return artifact.Tensor{}, fmt.Errorf("the .npy file is truncated or damaged: it has %d bytes, and its header calls for %d", info.Size(), size)
	}
	data, err := memory.ReadAll(r, size, size)
	if errors.Is(err, memory.ErrTooLong) {
		err = fmt.Errorf("the .npy file goes on after the %d bytes that its header calls for", size)
	}
	if err != nil {
		return artifact.Tensor{}, err
	}
	return npy.Decode(data)
}

func readProto(r io.Reader, size int64) (name string, t artifact.Tensor, err error) {
	data, err := memory.ReadAll(r, size, maxProtoBytes)
	if errors.Is(err, memory.ErrTooLong) {
		err = errors.New("it is not .npy, and is over the limit of 2 GiB for an ONNX TensorProto")
	}
	if err != nil {
		return "", t, err
	}
	name, t, err = compiler.ReadTensor(data)
	if err != nil && !errors.Is(err, memory.ErrLimit) {
		err = fmt.Errorf("it is neither .npy nor an ONNX TensorProto: %w", err)
	}
	return name, t, err
}
