package compiler_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
)

func TestALoopThatNoStoredTensorBoundsIsRefused(t *testing.T) {
	type list = []int64
	const huge = 1 << 40
	x := typed(f32, 1, 2, 4)
	for _, op := range []string{"MaxPool", "AveragePool", "LpPool"} {
		for _, window := range []attrs{
			{"kernel_shape": list{huge}, "pads": list{huge / 2, huge / 2}},
			{"kernel_shape": list{huge}, "auto_pad": "SAME_UPPER"},
			{"kernel_shape": list{1 << 30}, "auto_pad": "SAME_LOWER"},
			{"kernel_shape": list{1 << 20}, "pads": list{1<<20 - 1, 1<<20 - 1}},
		} {
			model, v, _ := node(op, x, window).open(t)
			_, err := model.Emit(t.Context(), v, defaults())
			wantError(t, err, "over the limit of")
		}
	}
	model, v, _ := node("LRN", x, attrs{"size": huge}).open(t)
	_, err := model.Emit(t.Context(), v, defaults())
	wantError(t, err, "over the limit of")

	for name, long := range map[string]func(m *onnxtest.Model, x string) string{
		"Expand": func(m *onnxtest.Model, x string) string { return m.Op("Expand", x, m.Ints(1, 1, huge)) },
		"Tile":   func(m *onnxtest.Model, x string) string { return m.Op("Tile", x, m.Ints(1, 1, huge)) },
		"Pad":    func(m *onnxtest.Model, x string) string { return m.Op("Pad", x, m.Ints(0, 0, 0, 0, 0, huge)) },
		"ConstantOfShape": func(m *onnxtest.Model, _ string) string {
			return m.Op("ConstantOfShape", m.Ints(1, 1, huge), attrs{"value": floats(1)})
		},
	} {
		for _, reader := range []string{"ReduceSum", "GlobalMaxPool", "Softmax", "Conv", "MatMul", "TopK", "CumSum"} {
			t.Run(name+" into "+reader, func(t *testing.T) {
				m := onnxtest.New()
				y := long(m, m.Input("x", f32, 1, 1, 1))
				second := map[string][]any{"Conv": {y}, "MatMul": {m.Op("Squeeze", y)}, "TopK": {m.Ints(1)}, "CumSum": {m.Ints(2)}}[reader]
				first := m.Op("Slice", m.Op(reader, append([]any{y}, second...)...), m.Ints(0), m.Ints(1), m.Ints(-1))
				_, err := open(t, m.Output(first, f32).Save(t)).Emit(t.Context(), variant(typed(f32, 1, 1, 1)), defaults())
				wantError(t, err, "over the limit of")
			})
		}
	}
}

func TestAWindowAtTheLimitRuns(t *testing.T) {
	model, v, _ := node("MaxPool", typed(f32, 1, 1, 2), attrs{"kernel_shape": []int64{1 << 20}, "auto_pad": "SAME_UPPER"}).open(t)
	agrees(t, model, compile(t, model, v, defaults()), []artifact.Tensor{randomFloats(seeded(), 1, 1, 1, 2)})
}

// withNumber returns copies of a sample, each with n in place of one whole number.
func (s sample) withNumber(n int64) (changed []sample) {
	for i, argument := range s.arguments {
		replace := func(value any) {
			c := s
			c.arguments = slices.Clone(s.arguments)
			c.arguments[i] = value
			changed = append(changed, c)
		}
		inEachPlace := func(numbers []int64, use func([]int64)) {
			for at := range numbers {
				use(slices.Replace(slices.Clone(numbers), at, at+1, n))
			}
		}
		if tensor, _ := argument.(artifact.Tensor); tensor.DType == artifact.Int64 {
			inEachPlace(artifact.Values[int64](tensor), func(values []int64) { replace(artifact.NewTensor(tensor.DType, tensor.Shape, values)) })
		}
		given, _ := argument.(attrs)
		for name, value := range given {
			set := func(value any) { c := maps.Clone(given); c[name] = value; replace(c) }
			switch value := value.(type) {
			case int:
				set(n)
			case []int64:
				inEachPlace(value, func(values []int64) { set(values) })
			}
		}
	}
	return changed
}

// A model may be refused or compiled, but the compiler must not count up to the number.
func TestAHugeNumberAnywhereInAModelCostsLittleToCompile(t *testing.T) {
	var compiled, refused int
	capped.Run(t, gib, func() {
		for _, original := range samples() {
			for _, s := range slices.Concat(original.withNumber(1<<40), original.withNumber(-1<<40), original.withNumber(1<<62)) {
				model, v, _ := s.open(t)
				if _, err := model.Emit(t.Context(), v, defaults()); err != nil {
					refused++
				} else {
					compiled++
				}
			}
		}
	})
	t.Logf("%d compiled and %d refused", compiled, refused)
}
