package artifact

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unsafe"
)

// A DType is the type of a tensor's elements. Its text form is NumPy's name.
type DType uint8

// The element types. The zero DType is invalid.
const (
	Bool DType = iota + 1
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

var dtypes = [...]struct {
	name string
	size int
}{
	{"invalid", 0}, {"bool", 1},
	{"int8", 1}, {"int16", 2}, {"int32", 4}, {"int64", 8},
	{"uint8", 1}, {"uint16", 2}, {"uint32", 4}, {"uint64", 8},
	{"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8},
}

// Size returns the bytes in one element, or 0 for an invalid type.
func (t DType) Size() int {
	if t > Float64 {
		return 0
	}
	return dtypes[t].size
}

// IsFloat reports whether t is a floating-point type.
func (t DType) IsFloat() bool { return t >= Float16 && t <= Float64 }

func (t DType) String() string {
	if t > Float64 {
		t = 0
	}
	return dtypes[t].name
}

// MarshalText implements [encoding.TextMarshaler].
func (t DType) MarshalText() ([]byte, error) {
	if t.Size() == 0 {
		return nil, fmt.Errorf("invalid dtype %d", uint8(t))
	}
	return []byte(t.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *DType) UnmarshalText(text []byte) error {
	for d := Bool; d <= Float64; d++ {
		if d.String() == string(text) {
			*t = d
			return nil
		}
	}
	return fmt.Errorf("unknown dtype %.40q", text)
}

// A Tensor is a dense array in row-major order and little-endian bytes.
type Tensor struct {
	DType DType
	Shape []int64
	Data  []byte
}

// Element is the set of Go types that hold a tensor's elements directly.
type Element interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// NewTensor returns a tensor that shares memory with values.
func NewTensor[T Element](dtype DType, shape []int64, values []T) Tensor {
	var zero T
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
	return Tensor{DType: dtype, Shape: shape, Data: data}
}

// Values returns the memory of t as elements of type T, without a copy.
func Values[T Element](t Tensor) []T {
	var zero T
	n := len(t.Data) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(t.Data))), n)
}

// ByteSize returns the bytes that t's type and shape call for. It fails on an
// invalid type, a negative size or an overflow.
func (t Tensor) ByteSize() (int64, error) {
	n, empty := int64(t.DType.Size()), false
	if n == 0 {
		return 0, fmt.Errorf("invalid dtype %d", uint8(t.DType))
	}
	for _, size := range t.Shape {
		switch {
		case size < 0:
			return 0, fmt.Errorf("%v has a negative size", t)
		case size == 0:
			empty = true
		case n > math.MaxInt64/size:
			return 0, fmt.Errorf("the size of %v overflows", t)
		default:
			n *= size
		}
	}
	if empty {
		return 0, nil
	}
	return n, nil
}

// Validate checks that Data has the length that the type and shape call for.
func (t Tensor) Validate() error {
	want, err := t.ByteSize()
	if err == nil && want != int64(len(t.Data)) {
		return fmt.Errorf("%v needs %d bytes and has %d", t, want, len(t.Data))
	}
	return err
}

// String gives the type and shape, as in "float32[1x3x224x224]".
func (t Tensor) String() string {
	sizes := make([]string, len(t.Shape))
	for i, size := range t.Shape {
		sizes[i] = strconv.FormatInt(size, 10)
	}
	return t.DType.String() + "[" + strings.Join(sizes, "x") + "]"
}
