package element_test

import (
	"errors"
	"math"
	"math/big"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/element"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/kernel"
)

func scalar(dtype artifact.DType, v element.Value) artifact.Tensor {
	t := artifact.Tensor{DType: dtype, Data: make([]byte, dtype.Size())}
	element.Set(t, 0, v)
	return t
}

func TestSetRoundsFloatsAndClampsIntegers(t *testing.T) {
	for _, c := range []struct {
		value element.Value
		dtype artifact.DType
		want  string
	}{
		{element.Int(300), artifact.Uint8, "255"},
		{element.Int(-1), artifact.Uint64, "0"},
		{element.Int(-129), artifact.Int8, "-128"},
		{element.Int(math.MinInt64), artifact.Int64, "-9223372036854775808"},
		{element.Uint(math.MaxUint64), artifact.Int64, "9223372036854775807"},
		{element.Float(-2.9), artifact.Int32, "-2"},
		{element.Float(-1e30), artifact.Int16, "-32768"},
		{element.Float(math.Inf(1)), artifact.Uint64, "18446744073709551615"},
		{element.Float(math.NaN()), artifact.Int32, "0"},
		{element.Float(0.25), artifact.Bool, "1"},
		{element.Float(1e39), artifact.Float32, "+Inf"},
		{element.Float(65520), artifact.Float16, "+Inf"},
		{element.Float(math.NaN()), artifact.BFloat16, "NaN"},
		{element.Float(2049), artifact.Float16, "2048"},
		{element.Float(259), artifact.BFloat16, "260"},
		// Rounding to float32 first would make these ties, and round them down.
		{element.Float(2049.0000001), artifact.Float16, "2050"},
		{element.Float(257.0000001), artifact.BFloat16, "258"},
	} {
		if got := element.Get(scalar(c.dtype, c.value), 0).String(); got != c.want {
			t.Errorf("%v as %v is %s, want %s", c.value, c.dtype, got, c.want)
		}
	}
}

// exact reads a scalar with the interpreter's code. It returns nil for NaN.
func exact(t artifact.Tensor) *big.Float {
	switch f := kernel.Floats(t)[0]; {
	case math.IsNaN(f):
		return nil
	case t.DType.IsFloat():
		return big.NewFloat(f)
	case t.DType == artifact.Uint64:
		return new(big.Float).SetUint64(uint64(kernel.Ints(t)[0]))
	}
	return new(big.Float).SetInt64(kernel.Ints(t)[0])
}

func TestACastFailsExactlyWhenItWouldChangeAValue(t *testing.T) {
	dtypes := rapid.Map(rapid.IntRange(int(artifact.Bool), int(artifact.Float64)), func(i int) artifact.DType { return artifact.DType(i) })
	values := rapid.OneOf(
		rapid.Map(rapid.Int64(), element.Int), rapid.Map(rapid.Uint64(), element.Uint), rapid.Map(rapid.Float64(), element.Float),
		rapid.Map(rapid.SampledFrom([]float64{math.NaN(), math.Inf(-1), 1 << 63, 1 << 64, math.Copysign(0, -1)}), element.Float),
	)
	property.Check(t, func(t *rapid.T) {
		from := scalar(dtypes.Draw(t, "from"), values.Draw(t, "value"))
		for to := artifact.Bool; to <= artifact.Float64; to++ {
			forced, err := element.Cast(from, to, true)
			if err != nil {
				t.Fatal(err)
			}
			a, b := exact(from), exact(forced)
			same := a == nil && b == nil || a != nil && b != nil && a.Cmp(b) == 0
			_, err = element.Cast(from, to, false)
			if _, lossy := errors.AsType[*element.LossError](err); lossy == same {
				t.Fatalf("%v %v becomes %v %v, and the error is %v", from.DType, a, to, b, err)
			}
		}
	})
}
