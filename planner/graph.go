package planner

import (
	"errors"
	"fmt"
	"slices"
)

// A Graph is a program over tensors. Its ops run in the order listed, and each
// tensor that is not an input or a constant is written by exactly one of them.
type Graph struct {
	Tensors []Tensor
	Ops     []Op
}

// A Tensor is a dense array in row-major order.
type Tensor struct {
	Name     string
	DType    string // only compared with others
	ElemSize int64
	Shape    []int64
	// Dynamic marks the axes whose size in Shape is only an example. No tie
	// depends on those sizes. It is nil if there are none.
	Dynamic []bool

	Input, Output, Constant bool

	Blocklist []int // memories that it must not lie in
	Pin       *Pin
}

// A Pin holds a tensor to a memory or, if Fixed, to an offset in it.
type Pin struct {
	Memory int
	Fixed  bool
	Offset int64
}

// An OpKind says how an op's output relates to its inputs.
type OpKind int

// The kinds of op. All but Compute have one output, and only move data.
const (
	Compute OpKind = iota
	View           // the input's elements in another shape
	Slice          // the input along Axis from Start by Step, for as long as the output is
	Select         // the input at index Start of Axis, without that axis
	Cat            // the inputs joined along Axis
)

// An Op reads and writes tensors, given as indexes into [Graph.Tensors].
type Op struct {
	Kind            OpKind
	Inputs, Outputs []int

	Axis  int   // a negative one counts from the last
	Start int64 // a negative one counts from the end; a slice's is clamped
	Step  int64 // 0 means 1

	// InPlace lists the inputs of a Compute op that its first output may overwrite:
	// they have its element count for all sizes, and the op is done with each of
	// their elements when it writes the output's element of the same index.
	InPlace []int
}

// A Memory is a place for tensors. Its ID is its index in [Rules.Memories].
type Memory struct {
	Name string
	Size int64 // 0 means no limit
}

// Rules say which tensors may share memory. Start from [DefaultRules].
type Rules struct {
	// Level 0 makes views free, level 1 also works in place, and level 2 also
	// makes slices, selects and cats free.
	Level int
	// AllocateInputs and AllocateOutputs put the graph's inputs and outputs in the
	// plan. Otherwise they lie in the caller's memory.
	AllocateInputs, AllocateOutputs bool
	// Alignment divides the byte offset of every slice and every piece of a cat, and
	// BufferAlignment that of every buffer. Both are powers of two; 0 means 1.
	Alignment, BufferAlignment int64
	// Memories are in order of preference. With none there is one, without a limit.
	Memories []Memory
	// Passes add the caller's own constraints. They run after the view, slice and
	// cat passes, and before ops are made to work in place.
	Passes []func(*Constraints) error
}

// DefaultRules returns level 2, with inputs and outputs in the plan, slices
// aligned to 8 bytes and buffers to 64.
func DefaultRules() Rules {
	return Rules{Level: 2, AllocateInputs: true, AllocateOutputs: true, Alignment: 8, BufferAlignment: 64}
}

func (r Rules) check() error {
	if r.Level < 0 || r.Level > 2 {
		return fmt.Errorf("the optimisation level %d is not 0, 1 or 2", r.Level)
	}
	for _, a := range []int64{r.Alignment, r.BufferAlignment} {
		if a < 0 || a&(a-1) != 0 {
			return fmt.Errorf("the alignment %d is not a power of two", a)
		}
	}
	for _, m := range r.Memories {
		if m.Size < 0 {
			return fmt.Errorf("memory %q: the size %d is negative", m.Name, m.Size)
		}
	}
	return nil
}

func (t *Tensor) dynamic(axis int) bool { return t.Dynamic != nil && t.Dynamic[axis] }

// bytesFrom returns the size of a block of the axes from axis on, and a factor
// that this size has whatever the dynamic axes are.
func (t *Tensor) bytesFrom(axis int) (size, factor int64) {
	size, factor = t.ElemSize, t.ElemSize
	for ; axis < len(t.Shape); axis++ {
		size *= t.Shape[axis]
		if !t.dynamic(axis) {
			factor *= t.Shape[axis]
		}
	}
	return size, factor
}

func (t *Tensor) bytes() int64 {
	size, _ := t.bytesFrom(0)
	return size
}

// outermost reports whether all axes before axis are always 0 or 1.
func (t *Tensor) outermost(axis int) bool {
	for a, n := range t.Shape[:axis] {
		if n > 1 || t.dynamic(a) {
			return false
		}
	}
	return true
}

func (t *Tensor) check() error {
	if t.ElemSize <= 0 {
		return fmt.Errorf("the element size %d is not positive", t.ElemSize)
	}
	if t.Dynamic != nil && len(t.Dynamic) != len(t.Shape) {
		return fmt.Errorf("%d axes, but %d in Dynamic", len(t.Shape), len(t.Dynamic))
	}
	size := t.ElemSize
	for _, n := range t.Shape {
		if n < 0 || n > maxBytes/size {
			return fmt.Errorf("the shape %v is negative or overflows", t.Shape)
		}
		size *= max(n, 1)
	}
	return nil
}

// axis returns the axis of a slice, select or cat, counted from the first.
func (g *Graph) axis(op *Op) int {
	if op.Axis < 0 {
		return op.Axis + len(g.Tensors[op.Inputs[0]].Shape)
	}
	return op.Axis
}

// start returns the first index that a slice or select takes.
func (g *Graph) start(op *Op) int64 {
	n := g.Tensors[op.Inputs[0]].Shape[g.axis(op)]
	if op.Start < 0 {
		return max(op.Start+n, 0)
	}
	return min(op.Start, n)
}

// lifetimes checks the graph, and returns the lifetime of each tensor in ops.
func (g *Graph) lifetimes() ([]Lifetime, error) {
	lifetimes := make([]Lifetime, len(g.Tensors))
	for i, t := range g.Tensors {
		if err := t.check(); err != nil {
			return nil, fmt.Errorf("tensor %d (%q): %w", i, t.Name, err)
		}
		if t.Input || t.Constant {
			lifetimes[i].Upper = 1
		}
	}
	written := func(t int) bool { return lifetimes[t].Upper > 0 }
	for i, op := range g.Ops {
		if err := g.checkOp(&op); err != nil {
			return nil, fmt.Errorf("op %d: %w", i, err)
		}
		for _, t := range op.Inputs {
			if !written(t) {
				return nil, fmt.Errorf("op %d reads %q before it is written", i, g.Tensors[t].Name)
			}
			lifetimes[t].Upper = int64(i + 1)
		}
		for _, t := range op.Outputs {
			if written(t) {
				return nil, fmt.Errorf("op %d writes %q, which already has a value", i, g.Tensors[t].Name)
			}
			lifetimes[t] = Lifetime{Lower: int64(i), Upper: int64(i + 1)}
		}
	}
	for i, t := range g.Tensors {
		if !written(i) {
			return nil, fmt.Errorf("no op writes %q, and it is neither an input nor a constant", t.Name)
		}
		if t.Output {
			lifetimes[i].Upper = int64(len(g.Ops) + 1) // the caller reads it after the last op
		}
	}
	return lifetimes, nil
}

func (g *Graph) checkOp(op *Op) error {
	for _, t := range slices.Concat(op.Inputs, op.Outputs) {
		if t < 0 || t >= len(g.Tensors) {
			return fmt.Errorf("there is no tensor %d", t)
		}
	}
	for _, t := range op.InPlace {
		if op.Kind != Compute || len(op.Outputs) == 0 || !slices.Contains(op.Inputs, t) {
			return errors.New("InPlace is for the inputs of a Compute op that has an output")
		}
	}
	switch {
	case op.Kind == Compute:
		return nil
	case op.Kind < Compute || op.Kind > Cat:
		return fmt.Errorf("unknown kind %d", op.Kind)
	case len(op.Outputs) != 1 || len(op.Inputs) == 0 || len(op.Inputs) > 1 && op.Kind != Cat:
		return fmt.Errorf("%d inputs and %d outputs do not suit its kind", len(op.Inputs), len(op.Outputs))
	}
	out := &g.Tensors[op.Outputs[0]]
	for _, t := range op.Inputs {
		if in := &g.Tensors[t]; in.DType != out.DType || in.ElemSize != out.ElemSize {
			return fmt.Errorf("%q and %q differ in type", in.Name, out.Name)
		}
	}
	if in := &g.Tensors[op.Inputs[0]]; op.Kind != View && (g.axis(op) < 0 || g.axis(op) >= len(in.Shape)) {
		return fmt.Errorf("%q has no axis %d", in.Name, op.Axis)
	}
	if !g.shapesAgree(op) {
		return fmt.Errorf("the shape %v of %q does not follow from its inputs", out.Shape, out.Name)
	}
	return nil
}

func (g *Graph) shapesAgree(op *Op) bool {
	in, out, axis := &g.Tensors[op.Inputs[0]], &g.Tensors[op.Outputs[0]], g.axis(op)
	alike := func(t *Tensor) bool {
		return len(t.Shape) == len(out.Shape) && axis < len(t.Shape) &&
			slices.Equal(t.Shape[:axis], out.Shape[:axis]) && slices.Equal(t.Shape[axis+1:], out.Shape[axis+1:])
	}
	switch op.Kind {
	case View:
		return in.bytes() == out.bytes()
	case Select:
		return -in.Shape[axis] <= op.Start && op.Start < in.Shape[axis] &&
			slices.Equal(out.Shape, slices.Concat(in.Shape[:axis], in.Shape[axis+1:]))
	case Slice:
		return alike(in) && (op.Step < 0 || out.Shape[axis] <= in.Shape[axis]-g.start(op))
	}
	var length int64
	for _, t := range op.Inputs {
		if !alike(&g.Tensors[t]) || g.Tensors[t].Shape[axis] > out.Shape[axis]-length {
			return false
		}
		length += g.Tensors[t].Shape[axis]
	}
	return length == out.Shape[axis]
}
