package compiler_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/property"
)

// describes reads an annotation as a user would, and reports whether it promises these inputs.
func describes(t *rapid.T, annotation string, inputs []artifact.Tensor) bool {
	shapes, conditions, _ := strings.Cut(annotation, " where ")
	promised, sizes := true, map[string]int64{}
	for i, shape := range strings.Split(shapes, ",") {
		name, ranges, _ := strings.Cut(shape, "=")
		for axis, text := range strings.Split(ranges, "x") {
			lowText, highText, isRange := strings.Cut(text, "..")
			low, _ := strconv.ParseInt(lowText, 10, 64)
			high, _ := strconv.ParseInt(highText, 10, 64)
			size := inputs[i].Shape[axis]
			promised = promised && (size == low || isRange && size > low && (highText == "" || size <= high))
			sizes[fmt.Sprintf("%s.shape[%d]", name, axis)] = size
		}
	}
	conditions = axisName.ReplaceAllStringFunc(conditions, func(axis string) string { return fmt.Sprint(sizes[axis]) })
	for words := range slices.Chunk(strings.Fields(conditions), 4) { // left, relation, right, "and"
		left, errLeft := dim.Parse(words[0])
		right, errRight := dim.Parse(words[2])
		if errLeft != nil || errRight != nil {
			t.Fatalf("cannot read %q", words)
		}
		difference, defined := right.Sub(left).Eval(nil)
		promised = promised && defined && map[string]bool{"==": difference == 0, "!=": difference != 0, "<=": difference >= 0}[words[1]]
	}
	return promised
}

var axisName = regexp.MustCompile(`\w+\.shape\[\d+\]`)

// imageLayers chains layers that care about the sizes of x, of [1, 1, height, width], and of y, of [c].
func imageLayers(r *rand.Rand) *onnxtest.Model {
	m := onnxtest.New()
	x, y := m.Input("x", f32, 1, 1, "height", pick(r, "width", "width", "width", "height")), m.Input("y", f32, "c")
	two := func(from ...int64) []int64 { return []int64{pick(r, from...), pick(r, from...)} }
	pool := func(x string) string {
		return m.Op("MaxPool", x, attrs{"kernel_shape": two(1, 2, 3), "strides": two(1, 2, 3), "ceil_mode": r.IntN(2), "auto_pad": pick(r, "VALID", "SAME_UPPER")})
	}
	resize := func(x string) string {
		return m.Op("Resize", x, "", m.Const(floats(1, 1, pick[float32](r, 1, 2, 1.5), pick[float32](r, 1, 2, 2, 0.5))))
	}
	for range 1 + r.IntN(3) {
		x = pick(r, pool, pool, resize,
			func(x string) string { return m.Op("Add", x, resize(pool(x))) },
			func(x string) string { return m.Op("Mul", x, y) },
			func(x string) string { return m.Op("Reshape", x, m.Ints(1, 1, -1, 1+r.Int64N(4))) },
			func(x string) string {
				return m.Op("Slice", x, m.Ints(two(0, 1, -4)...), m.Ints(two(5, -1, 99)...), m.Ints(2, 3))
			},
		)(x)
	}
	return m.Output(x, f32)
}

func TestAnEntrysGuardsAcceptExactlyWhatItsAnnotationSays(t *testing.T) {
	t.Parallel()
	const largest = 12
	var whole, narrowed, conditional int
	property.Check(t, func(rt *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(rt, "seed"), 0))
		for range 3 {
			generate, lead := computedSizes, []int64{}
			if r.IntN(3) > 0 {
				generate, lead = imageLayers, []int64{1, 1}
			}
			of := func(s [3]int64) []artifact.Tensor {
				return []artifact.Tensor{typed(f32, append(slices.Clone(lead), s[0], s[1])...), typed(f32, s[2])}
			}
			model, example := open(t, generate(r).Save(t)), [3]int64{1 + r.Int64N(9), 1 + r.Int64N(9), 1 + r.Int64N(9)}
			v := artifact.Variant{Dynamic: []artifact.Range{{Axis: len(lead)}, {Axis: len(lead) + 1}, {Input: 1}}}
			for i, size := range example {
				v.Dynamic[i].Min, v.Dynamic[i].Max = r.Int64N(size+1), pick(r, size+r.Int64N(largest-size), largest-1)
			}
			axes := model.Code().Inputs[0].Axes
			square := axes[len(lead)].Name == axes[len(lead)+1].Name
			if square {
				example[1], v.Dynamic[1].Min, v.Dynamic[1].Max = example[0], v.Dynamic[0].Min, v.Dynamic[0].Max
			}
			v.Inputs = of(example)
			build, err := model.Emit(t.Context(), v, compiler.Options{})
			if err != nil {
				continue // the model does not take the example, or refuses the range
			}
			guards, err := guard.Parse(build.Entry.Guards)
			must(t, err)
			missed := false
			for i := range int64((largest + 1) * (largest + 1) * (largest + 1)) {
				sizes, asked := [3]int64{i % (largest + 1), i / (largest + 1) % (largest + 1), i / (largest + 1) / (largest + 1)}, true
				for axis, r := range v.Dynamic {
					asked = asked && r.Min <= sizes[axis] && sizes[axis] <= r.Max
				}
				accepted, _ := guards.Check(&guard.Frame{Inputs: of(sizes)})
				if accepted != describes(rt, build.Entry.Annotation, of(sizes)) {
					rt.Fatalf("%s, for %v, and yet the guards give %v:\n%v", build.Entry.Annotation, of(sizes), accepted, guards)
				}
				missed = missed || asked && !accepted && (!square || sizes[0] == sizes[1])
			}
			if missed && (len(build.Narrowed) == 0 || build.Narrowed[0].Node == "") {
				rt.Fatalf("%s is less than %v, and the reason is %v", build.Entry.Annotation, v.Dynamic, build.Narrowed)
			}
			switch {
			case len(build.Narrowed) == 0:
				whole++
			case strings.Contains(build.Entry.Annotation, " where "):
				conditional++
			default:
				narrowed++
			}
		}
	})
	if t.Logf("%d whole, %d narrowed, %d with conditions", whole, narrowed, conditional); min(whole, narrowed, conditional) == 0 {
		t.Error("the models do not cover every outcome")
	}
}

func TestAConditionThatEverySizeMeetsIsNotReported(t *testing.T) {
	m := onnxtest.New()
	x := m.Input("x", f32, 1, 1, "n")
	for range 5 {
		x = m.Op("MaxPool", x, attrs{"kernel_shape": []int64{3}, "strides": []int64{2}, "auto_pad": "SAME_UPPER"})
	}
	v := artifact.Variant{Inputs: []artifact.Tensor{typed(f32, 1, 1, 128)}, Dynamic: []artifact.Range{{Axis: 2, Min: 1, Max: 1 << 31}}}
	build, err := open(t, m.Output(x, f32).Save(t)).Emit(t.Context(), v, defaults())
	if must(t, err); build.Entry.Annotation != "x=1x1x1.." || build.Narrowed != nil {
		t.Errorf("got %s and %v", build.Entry.Annotation, build.Narrowed)
	}
}

func TestResizeByAWholeFactorServesEverySize(t *testing.T) {
	for i, transform := range strings.Fields("half_pixel half_pixel_symmetric pytorch_half_pixel asymmetric tf_half_pixel_for_nn") {
		for j, mode := range []string{"nearest", "linear", "cubic"} {
			t.Run(transform+" "+mode, func(t *testing.T) {
				t.Parallel()
				m, r := onnxtest.New(), seeded()
				x := m.Input("x", f32, "height", "width")
				how := attrs{"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": []string{"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}[i%4]}
				arguments := []any{x, "", m.Const(floats(2, 3)), how}
				if (i+j)%2 == 1 {
					arguments = []any{x, "", "", m.Op("Mul", m.Op("Shape", x), m.Ints(4, 2)), how}
				}
				model, v := open(t, m.Output(m.Op("Resize", arguments...), f32).Save(t)), variant(typed(f32, 3, 3))
				v.Dynamic = []artifact.Range{{Min: 1, Max: 9}, {Axis: 1, Min: 1, Max: 9}}
				p := compile(t, model, v, defaults())
				for size := range int64(9) {
					agrees(t, model, p, []artifact.Tensor{randomFloats(r, 1, 1+size, 9-size)})
				}
			})
		}
	}
}
