// Package element reads and writes one element of a tensor of any dtype, and casts tensors.
package element

import (
	"encoding/binary"
	"math"
	"strconv"

	"github.com/x448/float16"

	"github.com/artifactd/artifactd/artifact"
)

// A Value holds an element of any dtype exactly.
type Value struct {
	float float64 // the nearest
	// A float64 cannot hold every 64-bit integer, so a whole number below 2^64 also has these.
	whole, negative bool
	magnitude       uint64
}

// Uint returns the value of an unsigned integer.
func Uint(n uint64) Value { return Value{float: float64(n), whole: true, magnitude: n} }

// Int returns the value of an integer.
func Int(n int64) Value {
	if n >= 0 {
		return Uint(uint64(n))
	}
	return Value{float: float64(n), whole: true, negative: true, magnitude: -uint64(n)}
}

// Float returns the value of a floating-point number.
func Float(f float64) Value {
	if f != math.Trunc(f) || math.Abs(f) >= 1<<64 {
		return Value{float: f}
	}
	return Value{float: f, whole: true, negative: f < 0, magnitude: uint64(math.Abs(f))}
}

// Float64 returns the nearest float64.
func (v Value) Float64() float64 { return v.float }

// Equal reports whether v and w are the same number, or both NaN.
func (v Value) Equal(w Value) bool { return v == w || math.IsNaN(v.float) && math.IsNaN(w.float) }

// Append appends v in decimal, with every digit of a whole number.
func (v Value) Append(text []byte) []byte {
	switch {
	case !v.whole:
		return strconv.AppendFloat(text, v.float, 'g', -1, 64)
	case v.negative:
		text = append(text, '-')
	}
	return strconv.AppendUint(text, v.magnitude, 10)
}

func (v Value) String() string { return string(v.Append(nil)) }

func isSigned(dtype artifact.DType) bool { return dtype >= artifact.Int8 && dtype <= artifact.Int64 }

// Get returns element i of t.
func Get(t artifact.Tensor, i int) Value {
	size := t.DType.Size()
	var word [8]byte
	copy(word[:], t.Data[i*size:][:size])
	bits := binary.LittleEndian.Uint64(word[:])
	switch unused := 64 - 8*size; {
	case t.DType == artifact.Bool:
		return Uint(min(bits, 1))
	case t.DType == artifact.Float16:
		return Float(float64(float16.Frombits(uint16(bits)).Float32()))
	case t.DType == artifact.BFloat16:
		return Float(float64(math.Float32frombits(uint32(bits) << 16)))
	case t.DType == artifact.Float32:
		return Float(float64(math.Float32frombits(uint32(bits))))
	case t.DType == artifact.Float64:
		return Float(math.Float64frombits(bits))
	case isSigned(t.DType):
		return Int(int64(bits) << unused >> unused)
	}
	return Uint(bits)
}

// Set stores v as element i of t. A float is rounded to the nearest. An integer
// drops any fraction and is clamped to its range, and NaN becomes 0.
func Set(t artifact.Tensor, i int, v Value) {
	size := t.DType.Size()
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], v.bits(t.DType))
	copy(t.Data[i*size:][:size], word[:])
}

func (v Value) bits(dtype artifact.DType) uint64 {
	switch dtype {
	case artifact.Bool:
		if v.float == 0 {
			return 0
		}
		return 1
	case artifact.Float16:
		return uint64(float16.Fromfloat32(roundToOdd(v.float)).Bits())
	case artifact.BFloat16:
		bits := uint64(math.Float32bits(roundToOdd(v.float)))
		if math.IsNaN(v.float) {
			return bits>>16 | 0x40
		}
		return (bits + 0x7fff + bits>>16&1) >> 16 // ties go to the even one
	case artifact.Float32:
		return uint64(math.Float32bits(float32(v.float)))
	case artifact.Float64:
		return math.Float64bits(v.float)
	}
	return v.integer(dtype)
}

// roundToOdd narrows f so that rounding the result again is the same as rounding f once.
func roundToOdd(f float64) float32 {
	const dropped = 1<<(52-23) - 1
	bits := math.Float64bits(f)
	if bits&dropped != 0 {
		bits = bits&^dropped | (dropped + 1)
	}
	return float32(math.Float64frombits(bits))
}

func (v Value) integer(dtype artifact.DType) uint64 {
	switch {
	case math.IsNaN(v.float):
		return 0
	case !v.whole && math.Abs(v.float) >= 1<<64:
		v.negative, v.magnitude = v.float < 0, math.MaxUint64
	case !v.whole:
		v = Float(math.Trunc(v.float))
	}
	highest := uint64(math.MaxUint64) >> (64 - 8*dtype.Size())
	switch {
	case isSigned(dtype) && v.negative:
		return -min(v.magnitude, highest/2+1)
	case isSigned(dtype):
		return min(v.magnitude, highest/2)
	case v.negative:
		return 0
	}
	return min(v.magnitude, highest)
}
