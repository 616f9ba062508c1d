package kernel_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	. "github.com/artifactd/artifactd/kernel" //nolint:revive // graphs read better without the prefix
)

var s0, s1 = dim.Symbol(0), dim.Symbol(1)

func input(index int, shape ...dim.Expr) *Node {
	return &Node{Op: Input, DType: artifact.Float32, Shape: shape, Index: index}
}

func apply(op Op, args ...*Node) *Node {
	return &Node{Op: op, DType: args[0].DType, Shape: args[0].Shape, Args: args}
}

func piece(vector *Node, start, size dim.Expr) *Node {
	return &Node{Op: View, DType: vector.DType, Shape: []dim.Expr{size}, Args: []*Node{vector}, Axes: []int{0}, Steps: []int64{1}, Dims: []dim.Expr{start}}
}

func spread(x *Node, size dim.Expr) *Node {
	view := piece(x, dim.Expr{}, size)
	view.Axes = []int{-1}
	return view
}

func floats(values ...float32) artifact.Tensor {
	return artifact.NewTensor(artifact.Float32, []int64{int64(len(values))}, values)
}

func spec(t *testing.T, root *Node) *Spec {
	t.Helper()
	s, err := NewSpec(root)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// run reports whether the spec launched a kernel, and otherwise what its fallback gave.
func run(t *testing.T, s *Spec, symbols []int64, inputs ...artifact.Tensor) (launched bool, result []float64, err error) {
	out, err := s.Run(t.Context(), Bindings{Inputs: inputs, Symbols: symbols}, func() (artifact.Tensor, error) {
		launched = true
		return floats(), nil
	})
	if err != nil {
		return launched, nil, err
	}
	return launched, Floats(out), nil
}

func TestSpecIsKeyedByContent(t *testing.T) {
	build := func(op Op) artifact.Digest { return spec(t, apply(op, input(0, s0), input(1, s0))).Key() }
	if again := build(Add); again != build(Add) || again == build(Sub) {
		t.Error("equal graphs must have equal keys, and others not")
	}
}

func TestSpecCountsInputsAndTensorInputs(t *testing.T) {
	s := spec(t, apply(Add, input(1, s0, s1), input(0, s0, s1)))
	if s.NumInputs() != 4 || len(s.TensorInputs()) != 2 || s.TensorInputs()[0].Index != 0 {
		t.Errorf("%d inputs, of which tensors: %v", s.NumInputs(), s.TensorInputs())
	}
	if _, err := NewSpec(apply(Neg, input(1, s0))); err == nil {
		t.Error("a gap in the inputs is accepted")
	}
}

func TestChunksDivideEvenlyOrTheFallbackRuns(t *testing.T) {
	x, half := input(0, s0), s0.Div(dim.Const(2))
	s := spec(t, apply(Mul, piece(x, dim.Expr{}, half), piece(x, half, half)))
	if got := s.Chunks(); !slices.Equal(got, []Partition{{Pieces: 2, Axis: 0}}) {
		t.Errorf("chunks are %v", got)
	}
	if launched, _, err := run(t, s, []int64{4}, floats(1, 2, 3, 4)); !launched || err != nil {
		t.Errorf("even chunks: launched %v, %v", launched, err)
	}
	if launched, got, err := run(t, s, []int64{5}, floats(1, 2, 3, 4, 5)); launched || !slices.Equal(got, []float64{3, 8}) {
		t.Errorf("uneven chunks: launched %v, got %v, %v", launched, got, err)
	}
}

func TestBroadcastGroupsYieldOneMapSizeOrTheFallbackRuns(t *testing.T) {
	one := dim.Const(1)
	parts := []*Node{apply(Add, input(0, s0), spread(input(1, one), s0)), apply(Add, input(2, s0), input(3, s1))}
	s := spec(t, &Node{Op: Concat, DType: artifact.Float32, Shape: []dim.Expr{s0.Add(s0)}, Args: parts, Axes: []int{0}})
	if got := s.BroadcastGroups(); !reflect.DeepEqual(got, [][]int{{0, 1}, {2, 3}}) {
		t.Errorf("groups are %v", got)
	}
	if size, err := s.MapSize([]int64{2, 2}); size != 4 || err != nil {
		t.Errorf("map size %d, %v", size, err)
	}
	if launched, _, err := run(t, s, []int64{2, 3}, floats(1, 2), floats(1), floats(1, 2), floats(1, 2, 3)); launched || err == nil {
		t.Errorf("sizes 2 and 3: launched %v, error %v", launched, err)
	}
}

func TestRandomKernelDoesNotBroadcast(t *testing.T) {
	draw := &Node{Op: Random, DType: artifact.Float32, Shape: []dim.Expr{dim.Const(1)}}
	s := spec(t, apply(Add, input(0, s0), spread(apply(Neg, draw), s0)))
	if !s.HasRandom() || spec(t, input(0, s0)).HasRandom() {
		t.Error("randomness must be found anywhere in the graph, and only there")
	}
	if launched, got, err := run(t, s, []int64{2}, floats(0, 0)); launched || err != nil || got[0] != got[1] || got[0] == 0 {
		t.Errorf("launched %v, got %v, %v", launched, got, err)
	}
	if launched, _, _ := run(t, s, []int64{1}, floats(0)); !launched {
		t.Error("nothing is broadcast at size 1, and yet no kernel ran")
	}
}

func TestEmptyTensorsLaunchNothing(t *testing.T) {
	if launched, got, err := run(t, spec(t, apply(Neg, input(0, s0))), []int64{0}, floats()); launched || len(got) != 0 || err != nil {
		t.Errorf("launched %v, got %v, %v", launched, got, err)
	}
}

func TestConcurrentMissesCompileOnceAndTheFirstInsertWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, release := spec(t, input(0, s0)), make(chan struct{})
		var compiles atomic.Int32
		compile := func() (*Compiled, error) {
			compiles.Add(1)
			<-release
			return &Compiled{}, nil
		}
		kernels := make([]*Compiled, 8)
		var wg sync.WaitGroup
		for i := range kernels {
			wg.Go(func() { kernels[i], _ = s.Kernel(t.Context(), ArgSpec{Device: "cpu"}, compile) })
		}
		synctest.Wait()
		close(release)
		wg.Wait()
		if compiles.Load() != 1 || kernels[0] == nil || len(slices.Compact(kernels)) != 1 {
			t.Errorf("%d compiles gave %v", compiles.Load(), kernels)
		}
	})
}

func TestArgSpecIsDeviceDTypeContiguityAndSizes(t *testing.T) {
	s, compiles := spec(t, input(0, s0)), 0
	dense := TensorDesc{DType: artifact.Float32, Contiguous: true}
	all := []ArgSpec{
		{"a", []TensorDesc{dense}, []int64{-1}},
		{"b", []TensorDesc{dense}, []int64{-1}},
		{"a", []TensorDesc{{DType: artifact.Int8, Contiguous: true}}, []int64{-1}},
		{"a", []TensorDesc{{DType: artifact.Float32}}, []int64{-1}},
		{"a", []TensorDesc{dense}, []int64{8}},
	}
	if _, err := s.Kernel(t.Context(), all[0], func() (*Compiled, error) { return nil, errors.New("no") }); err == nil {
		t.Error("a failed compile gave no error")
	}
	func() {
		defer func() { _ = recover() }()
		_, _ = s.Kernel(t.Context(), all[1], func() (*Compiled, error) { panic("nor is this kept") })
	}()
	for _, args := range slices.Concat(all, all) {
		_, _ = s.Kernel(t.Context(), args, func() (*Compiled, error) { compiles++; return &Compiled{}, nil })
	}
	if compiles != len(all) {
		t.Errorf("%d compiles for %d ArgSpecs", compiles, len(all))
	}
}

func TestMalformedGraphsAreRefusedBeforeTheyRun(t *testing.T) {
	three, x := dim.Const(3), input(0, dim.Const(3))
	for name, n := range map[string]*Node{
		"a view past the end":   piece(x, dim.Const(1), three),
		"a view before it":      piece(x, dim.Const(-1), three),
		"an overflowing view":   {Op: View, DType: x.DType, Shape: x.Shape, Args: []*Node{x}, Axes: []int{0}, Steps: []int64{math.MaxInt64}, Dims: []dim.Expr{{}}},
		"bits of a float":       apply(And, x, x),
		"too few arguments":     apply(Add, x),
		"an unknown primitive":  apply("frobnicate", x),
		"a reshape that grows":  {Op: Reshape, DType: x.DType, Shape: []dim.Expr{dim.Const(4)}, Args: []*Node{x}},
		"a short constant":      {Op: Const, DType: x.DType, Shape: x.Shape, Data: make([]byte, 4)},
		"a symbol with no size": {Op: Iota, DType: artifact.Int64, Shape: []dim.Expr{s0}},
		"a terabyte":            {Op: Iota, DType: artifact.Int64, Shape: []dim.Expr{dim.Const(1 << 37)}},
	} {
		if _, err := Interpret(t.Context(), Bindings{Inputs: []artifact.Tensor{floats(1, 2, 3)}}, n); err == nil {
			t.Errorf("%s is accepted", name)
		}
	}
}
