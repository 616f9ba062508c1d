package compiler_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
)

type attrs = onnxtest.Attrs

const f32 = artifact.Float32

// An axis has a size, or is the open axis of that name if the size is 0.
type axis struct {
	size int64
	open string
}

type tensor struct {
	name  string
	shape []axis
}

// A generator grows a random graph. Every value stays near 1 in size, so that one
// tolerance fits all of them.
type generator struct {
	*rand.Rand
	*onnxtest.Model
	inputs []tensor
	pool   []tensor
}

var oddSizes = []int64{1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 32, 35, 70}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomFloats(r *rand.Rand, scale float32, shape ...int64) artifact.Tensor {
	size, _ := artifact.Tensor{DType: f32, Shape: shape}.ByteSize()
	values := make([]float32, size/4)
	for i := range values {
		values[i] = (2*r.Float32() - 1) * scale
	}
	return artifact.NewTensor(f32, shape, values)
}

func randomGraph(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 1)), Model: onnxtest.New()}
	shape := []axis{{open: "batch"}, {size: pick(g.Rand, oddSizes...)}, {open: "length"}, {size: pick(g.Rand, oddSizes[:10]...)}}
	shape = shape[g.IntN(2):][:2+g.IntN(2)]
	if g.IntN(2) == 0 {
		shape = []axis{{open: "batch"}, {size: pick[int64](g.Rand, 1, 3, 6, 16, 32, 35)}, {open: "length"}, {size: 3 + g.Int64N(8)}}
	}
	g.pool = []tensor{g.input(shape)}
	steps := []func(tensor) (tensor, bool){
		g.unary, g.binary, g.binary, g.transpose, g.reshape, g.slice, g.pad, g.concat, g.split,
		g.reduce, g.normalize, g.matMul, g.attend, g.gather, g.conv, g.conv, g.pooling, g.scan,
	}
	for want := 4 + g.IntN(10); len(g.pool) < want; {
		x := g.pool[len(g.pool)-1-g.IntN(min(len(g.pool), 2))]
		if y, ok := pick(g.Rand, steps...)(x); ok && elements(y.shape) < 400_000 {
			g.pool = append(g.pool, y)
		}
	}
	g.Output(g.pool[len(g.pool)-1].name, f32).Output(pick(g.Rand, g.pool...).name, f32)
	return g
}

// elements counts for open axes of 10.
func elements(shape []axis) int64 {
	n := int64(1)
	for _, a := range shape {
		if n *= a.size + 1; a.size == 0 {
			n *= 10
		}
	}
	return n
}

// example makes inputs for the given sizes of the open axes, and the ranges that leave those open.
func (g *generator) example(sizes map[string]int64) (v artifact.Variant) {
	for i, input := range g.inputs {
		var shape []int64
		for at, a := range input.shape {
			if shape = append(shape, a.size+sizes[a.open]); a.open != "" {
				v.Dynamic = append(v.Dynamic, artifact.Range{Input: i, Axis: at, Max: 100})
			}
		}
		v.Inputs = append(v.Inputs, randomFloats(g.Rand, 1, shape...))
	}
	return v
}

func (g *generator) input(shape []axis) tensor {
	axes := make([]any, len(shape))
	for i, a := range shape {
		if axes[i] = a.open; a.size > 0 {
			axes[i] = a.size
		}
	}
	g.inputs = append(g.inputs, tensor{g.Input(fmt.Sprint("x", len(g.inputs)), f32, axes...), shape})
	return g.inputs[len(g.inputs)-1]
}

func (g *generator) weights(scale float32, shape ...int64) string {
	return g.Const(randomFloats(g.Rand, scale, shape...))
}

// changed returns the shape with one axis of a new size, which is not known if the old was not.
func changed(shape []axis, at int, size int64) []axis {
	shape = slices.Clone(shape)
	if shape[at] = (axis{size: size}); size <= 0 {
		shape[at].size = 0
	}
	return shape
}

func known(shape []axis) bool { return !slices.Contains(shape, axis{}) }

func (g *generator) unary(x tensor) (tensor, bool) {
	return tensor{g.Op(pick(g.Rand, "Relu", "Tanh", "Erf", "Sigmoid", "Neg", "Abs", "Sin", "Elu", "HardSwish"), x.name), x.shape}, true
}

func (g *generator) binary(x tensor) (tensor, bool) {
	other := pick(g.Rand, g.pool...)
	if !known(x.shape) {
		other = x
	} else if !slices.Equal(other.shape, x.shape) {
		shape := slices.Clone(x.shape[g.IntN(len(x.shape)):])
		for i := range shape {
			if g.IntN(3) == 0 {
				shape[i] = axis{size: 1}
			}
		}
		other = g.input(shape)
	}
	// Only an input is compared: rounding could tip a computed value either way.
	if other.name[0] == 'x' && g.IntN(4) == 0 {
		return tensor{g.Op("Where", g.Op("Less", other.name, g.weights(0)), x.name, g.Op("Relu", other.name)), x.shape}, true
	}
	return tensor{g.Op(pick(g.Rand, "Add", "Sub", "Mul", "Max", "Min"), x.name, other.name), x.shape}, true
}

func (g *generator) transpose(x tensor) (tensor, bool) {
	var order []int64
	var shape []axis
	for _, from := range g.Perm(len(x.shape)) {
		order, shape = append(order, int64(from)), append(shape, x.shape[from])
	}
	return tensor{g.Op("Transpose", x.name, attrs{"perm": order}), shape}, true
}

// reshape joins two axes or splits one, by arithmetic on the shape as exporters write it.
func (g *generator) reshape(x tensor) (tensor, bool) {
	at := g.IntN(len(x.shape))
	sizes := func(from, to int) string { return g.Op("Shape", x.name, attrs{"start": from, "end": to}) }
	join := func(middle string, rest int) string {
		return g.Op("Reshape", x.name, g.Op("Concat", sizes(0, at), middle, sizes(rest, 9), attrs{"axis": 0}), attrs{"allowzero": 1})
	}
	if size, factor := x.shape[at].size, pick[int64](g.Rand, 2, 4, 5, 7); size > 0 && size%factor == 0 && len(x.shape) < 5 {
		return tensor{join(g.Ints(factor, size/factor), at+1), slices.Insert(changed(x.shape, at, size/factor), at, axis{size: factor})}, true
	}
	if at+1 == len(x.shape) {
		return x, false
	}
	shape := slices.Delete(changed(x.shape, at, x.shape[at].size*x.shape[at+1].size), at+1, at+2)
	return tensor{join(g.Op("ReduceProd", sizes(at, at+2)), at+2), shape}, true
}

func (g *generator) slice(x tensor) (tensor, bool) {
	at, step := g.IntN(len(x.shape)), pick[int64](g.Rand, 1, 1, 2, 3, -1, -2)
	size := x.shape[at].size
	start, end, stride := min(g.Int64N(3), max(size-1, 1)), int64(1<<62), step
	count := size - start
	if step < 0 {
		start, end, stride = -1-start, -end, -step
	}
	y := g.Op("Slice", x.name, g.Ints(start), g.Ints(end), g.Ints(int64(at)), g.Ints(step))
	return tensor{y, changed(x.shape, at, (count+stride-1)/stride)}, size != 1
}

func (g *generator) pad(x tensor) (tensor, bool) {
	at, before, after := g.IntN(len(x.shape)), g.Int64N(3), g.Int64N(3)
	size, mode := x.shape[at].size, "constant"
	if size > 0 {
		size, mode = size+before+after, pick(g.Rand, "constant", "constant", "edge", "reflect")
	}
	fill := g.weights(float32(g.IntN(2)))
	return tensor{g.Op("Pad", x.name, g.Ints(before, after), fill, g.Ints(int64(at)), attrs{"mode": mode}), changed(x.shape, at, size)}, true
}

func (g *generator) concat(x tensor) (tensor, bool) {
	at := g.IntN(len(x.shape))
	y, _ := pick(g.Rand, g.unary, g.binary, g.normalize)(x)
	return tensor{g.Op("Concat", y.name, pick(g.Rand, x.name, y.name), x.name, attrs{"axis": at}), changed(x.shape, at, 3*x.shape[at].size)}, true
}

func (g *generator) split(x tensor) (tensor, bool) {
	at := g.IntN(len(x.shape))
	if size := x.shape[at].size; size == 0 || size%2 != 0 {
		return x, false
	}
	halves := g.Ops(2, "Split", x.name, attrs{"axis": at, "num_outputs": 2})
	return tensor{g.Op("Mul", g.Op("Tanh", halves[0]), halves[1]), changed(x.shape, at, x.shape[at].size/2)}, true
}

func (g *generator) reduce(x tensor) (tensor, bool) {
	axes, shape := []int64{}, x.shape
	for _, at := range g.Perm(len(shape))[:1+g.IntN(min(len(shape), 2))] {
		axes, shape = append(axes, int64(at)), changed(shape, at, 1)
	}
	y := g.Op("Tanh", g.Op(pick(g.Rand, "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"), x.name, g.Ints(axes...)))
	if g.IntN(2) == 0 {
		return tensor{g.Op("Sub", x.name, y), x.shape}, true
	}
	return tensor{y, shape}, true
}

func (g *generator) normalize(x tensor) (tensor, bool) {
	at := pick(g.Rand, len(x.shape)-1, g.IntN(len(x.shape)))
	if g.IntN(2) == 0 {
		return tensor{g.Op("Softmax", x.name, attrs{"axis": at}), x.shape}, true
	}
	return tensor{g.Op("LayerNormalization", x.name, g.weights(1, 1), attrs{"axis": at, "epsilon": 0.1}), x.shape}, true
}

func (g *generator) matMul(x tensor) (tensor, bool) {
	last, n := len(x.shape)-1, pick(g.Rand, oddSizes...)
	k := x.shape[last].size
	if k == 0 {
		return x, false
	}
	y := g.Op("Add", g.Op("MatMul", x.name, g.weights(2/float32(k+2), k, n)), g.weights(1, n))
	return tensor{y, changed(x.shape, last, n)}, true
}

func (g *generator) attend(x tensor) (tensor, bool) {
	rank := len(x.shape)
	if rank < 2 || elements(x.shape)*elements(x.shape[rank-2:rank-1]) > 4_000_000 {
		return x, false
	}
	order := []int64{0, 1, 2, 3, 4}[:rank]
	slices.Reverse(order[rank-2:])
	scores := g.Op("Tanh", g.Op("MatMul", x.name, g.Op("Transpose", x.name, attrs{"perm": order})))
	return tensor{g.Op("MatMul", g.Op("Softmax", scores), x.name), x.shape}, true
}

func (g *generator) gather(x tensor) (tensor, bool) {
	at, indices := g.IntN(len(x.shape)), make([]int64, 1+g.IntN(6))
	size := x.shape[at].size
	if size == 0 {
		return x, false
	}
	for i := range indices {
		indices[i] = g.Int64N(2*size) - size
	}
	return tensor{g.Op("Gather", x.name, g.Ints(indices...), attrs{"axis": at}), changed(x.shape, at, int64(len(indices)))}, true
}

func (g *generator) scan(x tensor) (tensor, bool) {
	sums := g.Op("CumSum", x.name, g.Ints(int64(g.IntN(len(x.shape)))), attrs{"reverse": g.IntN(2), "exclusive": g.IntN(2)})
	return tensor{g.Op("Tanh", g.Op("Mul", sums, g.weights(0.1))), x.shape}, true
}

// window picks a window that fits any input of size 1 or more.
func (g *generator) window(x tensor) (attrs, []axis) {
	size, stride := pick[int64](g.Rand, 1, 3, 3, 5), pick[int64](g.Rand, 1, 1, 2)
	spatial, shape := len(x.shape)-2, x.shape
	for at := 2; at < len(shape) && stride > 1; at++ {
		shape = changed(shape, at, (shape[at].size+1)/2)
	}
	each := func(n int64, times int) []int64 { return slices.Repeat([]int64{n}, times) }
	return attrs{"kernel_shape": each(size, spatial), "strides": each(stride, spatial), "pads": each(size/2, 2*spatial)}, shape
}

func (g *generator) conv(x tensor) (tensor, bool) {
	if len(x.shape) < 3 || len(x.shape) > 4 || x.shape[1].size == 0 || x.shape[1].size > 100 {
		return x, false
	}
	window, shape := g.window(x)
	channels := x.shape[1].size
	groups := pick(g.Rand, 1, 1, 1, channels, 2-channels%2)
	outputs, taps := groups*pick[int64](g.Rand, 1, 1, 2), window["kernel_shape"].([]int64)
	if window["group"] = groups; groups == 1 {
		outputs = pick[int64](g.Rand, 5, 32, 33)
	}
	weights := g.weights(1/float32(taps[0]*(channels/groups/4+1)), append([]int64{outputs, channels / groups}, taps...)...)
	return tensor{g.Op("Conv", x.name, weights, g.weights(1, outputs), window), changed(shape, 1, outputs)}, true
}

func (g *generator) pooling(x tensor) (tensor, bool) {
	if len(x.shape) < 3 || len(x.shape) > 4 {
		return x, false
	}
	window, shape := g.window(x)
	return tensor{g.Op(pick(g.Rand, "MaxPool", "AveragePool"), x.name, window), shape}, true
}

// forSeeds runs a test on a fixed set of graphs, or on as many as ARTIFACT_TEST_GRAPHS says.
func forSeeds(t *testing.T, first, count uint64, test func(*testing.T, *generator)) {
	_, _ = fmt.Sscan(os.Getenv("ARTIFACT_TEST_GRAPHS"), &count)
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			test(t, randomGraph(seed))
		})
	}
}
