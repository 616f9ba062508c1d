package integration_test

import (
	"math"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
)

// wave returns values that are neither alike nor large.
func wave(shape ...int64) artifact.Tensor {
	count := int64(1)
	for _, size := range shape {
		count *= size
	}
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(math.Sin(float64(i)*1.7 + float64(count)))
	}
	return artifact.NewTensor(artifact.Float32, shape, values)
}

func waves(shape ...int64) []artifact.Tensor { return []artifact.Tensor{wave(shape...)} }

// multiplier is about the quickest model to compile.
func multiplier(t testing.TB, factor float32) string {
	m := onnxtest.New()
	x := m.Input("x", artifact.Float32, "batch", "seq")
	return m.Output(m.Op("Mul", x, m.Const(artifact.NewTensor(artifact.Float32, nil, []float32{factor}))), artifact.Float32).Save(t)
}

const width = 8

// transformer is one encoder layer over x[batch x seq x width], with its shapes
// computed in the graph as an exporter leaves them.
func transformer(t testing.TB) string {
	m := onnxtest.New()
	x := m.Input("x", artifact.Float32, "batch", "seq", width)
	sizes := m.Op("Shape", x, onnxtest.Attrs{"end": 2})
	positions := m.Op("Slice", m.Const(wave(64, width)), m.Ints(0), m.Op("Gather", sizes, m.Ints(1)), m.Ints(0))
	x = m.Op("Add", x, positions)
	heads := func(perm ...int64) string {
		split := m.Op("Concat", sizes, m.Ints(2, width/2), onnxtest.Attrs{"axis": 0})
		return m.Op("Transpose", m.Op("Reshape", m.Op("MatMul", x, m.Const(wave(width, width))), split), onnxtest.Attrs{"perm": perm})
	}
	weights := m.Op("Softmax", m.Op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)))
	mixed := m.Op("Transpose", m.Op("MatMul", weights, heads(0, 2, 1, 3)), onnxtest.Attrs{"perm": []int64{0, 2, 1, 3}})
	y := m.Op("Add", x, m.Op("Reshape", mixed, m.Op("Shape", x)))
	return m.Output(m.Op("LayerNormalization", y, m.Const(wave(width))), artifact.Float32).Save(t)
}

// matchesInterpreter requires outputs to be what the interpreter makes of inputs.
func matchesInterpreter(t testing.TB, path string, inputs, outputs []artifact.Tensor) {
	t.Helper()
	model, err := compiler.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	want, err := model.Interpret(t.Context(), inputs, 0)
	if err != nil || len(want) != len(outputs) {
		t.Fatalf("%v gave %v, and the interpreter %v, %v", inputs, outputs, want, err)
	}
	for i, got := range outputs {
		if got.String() != want[i].String() {
			t.Fatalf("%v gave %v, want %v", inputs, got, want[i])
		}
		for j, x := range artifact.Values[float32](want[i]) {
			if y := artifact.Values[float32](got)[j]; !(math.Abs(float64(x-y)) <= 1e-3*(1+math.Abs(float64(x)))) {
				t.Fatalf("%v: element %d of output %d is %v, want %v", inputs, j, i, y, x)
			}
		}
	}
}
