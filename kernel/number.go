package kernel

import (
	"math"

	"github.com/x448/float16"

	"github.com/artifactd/artifactd/artifact"
)

// The interpreter computes in float64 and int64, and rounds or wraps when it
// stores. A uint64 is held as the int64 with the same bits.

type number interface{ int64 | float64 }

func convert[To, From artifact.Element](to []To, from []From) {
	for i := range min(len(to), len(from)) {
		to[i] = To(from[i])
	}
}

// load fills to with the elements of t from position at on.
func load[N number](t artifact.Tensor, at int, to []N) {
	switch t.DType {
	case artifact.Bool:
		for i := range to {
			to[i] = N(min(t.Data[at+i], 1))
		}
	case artifact.Int8:
		convert(to, artifact.Values[int8](t)[at:])
	case artifact.Int16:
		convert(to, artifact.Values[int16](t)[at:])
	case artifact.Int32:
		convert(to, artifact.Values[int32](t)[at:])
	case artifact.Int64:
		convert(to, artifact.Values[int64](t)[at:])
	case artifact.Uint8:
		convert(to, t.Data[at:])
	case artifact.Uint16:
		convert(to, artifact.Values[uint16](t)[at:])
	case artifact.Uint32:
		convert(to, artifact.Values[uint32](t)[at:])
	case artifact.Uint64:
		convert(to, artifact.Values[uint64](t)[at:])
	case artifact.Float16:
		for i, bits := range artifact.Values[uint16](t)[at : at+len(to)] {
			to[i] = N(float16.Frombits(bits).Float32())
		}
	case artifact.BFloat16:
		for i, bits := range artifact.Values[uint16](t)[at : at+len(to)] {
			to[i] = N(math.Float32frombits(uint32(bits) << 16))
		}
	case artifact.Float32:
		convert(to, artifact.Values[float32](t)[at:])
	case artifact.Float64:
		convert(to, artifact.Values[float64](t)[at:])
	}
}

// store writes values into t from position at on.
func store[N number](t artifact.Tensor, at int, values []N) {
	switch values := any(values).(type) {
	case []int64:
		storeInts(t, at, values)
	case []float64:
		storeFloats(t, at, values)
	}
}

func storeInts(t artifact.Tensor, at int, values []int64) {
	switch {
	case t.DType == artifact.Bool:
		for i, v := range values {
			t.Data[at+i] = byte(boolToInt(v != 0))
		}
	case t.DType.Size() == 1:
		convert(t.Data[at:], values)
	case t.DType.Size() == 2:
		convert(artifact.Values[int16](t)[at:], values)
	case t.DType.Size() == 4:
		convert(artifact.Values[int32](t)[at:], values)
	default:
		copy(artifact.Values[int64](t)[at:], values)
	}
}

func storeFloats(t artifact.Tensor, at int, values []float64) {
	switch t.DType {
	case artifact.Float16:
		for i, to := 0, artifact.Values[uint16](t)[at:]; i < len(values); i++ {
			to[i] = float16.Fromfloat32(float32(values[i])).Bits()
		}
	case artifact.BFloat16:
		for i, to := 0, artifact.Values[uint16](t)[at:]; i < len(values); i++ {
			to[i] = bfloat16(float32(values[i]))
		}
	case artifact.Float32:
		convert(artifact.Values[float32](t)[at:], values)
	case artifact.Float64:
		copy(artifact.Values[float64](t)[at:], values)
	default:
		ints := make([]int64, len(values))
		for i, v := range values {
			ints[i] = truncate(v, t.DType)
		}
		storeInts(t, at, ints)
	}
}

func truncate(v float64, to artifact.DType) int64 {
	switch {
	case to == artifact.Bool:
		return boolToInt(v != 0)
	case math.IsNaN(v):
		return 0
	case to == artifact.Uint64 && v >= 1<<64:
		return -1
	case to == artifact.Uint64 && v >= 0:
		return int64(uint64(v))
	case v >= 1<<63:
		return math.MaxInt64
	case v <= -(1 << 63):
		return math.MinInt64
	}
	return int64(v)
}

// bfloat16 rounds to the nearest, ties to even.
func bfloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

func boolToInt(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func all[N number](t artifact.Tensor) []N {
	values := make([]N, count(t.Shape))
	load(t, 0, values)
	return values
}

// Floats returns the elements of a tensor of any type.
func Floats(t artifact.Tensor) []float64 { return all[float64](t) }

// Ints returns the elements of a tensor of integers or booleans.
func Ints(t artifact.Tensor) []int64 { return all[int64](t) }

// Identity returns the scalar that a [Reduce] by combine starts from.
func Identity(combine Op, dtype artifact.DType) artifact.Tensor {
	t := artifact.Tensor{DType: dtype, Data: make([]byte, dtype.Size())}
	signed := dtype >= artifact.Int8 && dtype <= artifact.Int64
	lowest := int64(-1) << (8*dtype.Size() - 1)
	switch {
	case combine == Mul:
		storeFloats(t, 0, []float64{1})
	case combine == Max && dtype.IsFloat():
		storeFloats(t, 0, []float64{math.Inf(-1)})
	case combine == Min && dtype.IsFloat():
		storeFloats(t, 0, []float64{math.Inf(1)})
	case combine == Max && signed:
		storeInts(t, 0, []int64{lowest})
	case combine == Min && signed:
		storeInts(t, 0, []int64{^lowest})
	case combine == Min:
		storeInts(t, 0, []int64{-1})
	}
	return t
}
