package planner_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/planner"
)

// A builder makes a graph of float32 tensors. Each method returns a new tensor.
type builder struct{ planner.Graph }

func (b *builder) tensor(shape ...int64) int {
	b.Tensors = append(b.Tensors, planner.Tensor{Name: fmt.Sprint("t", len(b.Tensors)), DType: "float32", ElemSize: 4, Shape: shape})
	return len(b.Tensors) - 1
}

func (b *builder) input(shape ...int64) int {
	t := b.tensor(shape...)
	b.Tensors[t].Input = true
	return t
}

func (b *builder) constant(shape ...int64) int {
	t := b.tensor(shape...)
	b.Tensors[t].Constant = true
	return t
}

func (b *builder) output(t int) int {
	b.Tensors[t].Output = true
	return t
}

func (b *builder) shape(t int) []int64 { return slices.Clone(b.Tensors[t].Shape) }

func (b *builder) op(op planner.Op, shape ...int64) int {
	op.Outputs = []int{b.tensor(shape...)}
	b.Ops = append(b.Ops, op)
	return op.Outputs[0]
}

func (b *builder) compute(shape ...int64) int { return b.op(planner.Op{}, shape...) }

func (b *builder) use(inputs ...int) int { return b.op(planner.Op{Inputs: inputs}, 1) }

func (b *builder) elementwise(inputs ...int) int {
	return b.op(planner.Op{Inputs: inputs, InPlace: inputs}, b.shape(inputs[0])...)
}

func (b *builder) view(t int, shape ...int64) int {
	return b.op(planner.Op{Kind: planner.View, Inputs: []int{t}}, shape...)
}

func (b *builder) slice(t, axis int, start, length int64) int {
	shape := b.shape(t)
	shape[axis] = length
	return b.op(planner.Op{Kind: planner.Slice, Inputs: []int{t}, Axis: axis, Start: start}, shape...)
}

func (b *builder) pick(t, axis int, index int64) int {
	return b.op(planner.Op{Kind: planner.Select, Inputs: []int{t}, Axis: axis, Start: index}, slices.Delete(b.shape(t), axis, axis+1)...)
}

func (b *builder) cat(axis int, inputs ...int) int {
	shape := b.shape(inputs[0])
	at := (axis + len(shape)) % len(shape)
	for _, t := range inputs[1:] {
		shape[at] += b.Tensors[t].Shape[at]
	}
	return b.op(planner.Op{Kind: planner.Cat, Inputs: inputs, Axis: axis}, shape...)
}

// A scene is a graph under construction, with its rules and what must hold of the result.
type scene struct {
	*testing.T
	builder
	planner.Rules
	c *planner.Constraints
}

func newScene(t *testing.T) *scene { return &scene{T: t, Rules: planner.DefaultRules()} }

func (s *scene) constraints() *planner.Constraints {
	s.Helper()
	if s.c == nil {
		var err error
		if s.c, err = planner.Constrain(s.Graph, s.Rules); err != nil {
			s.Fatal(err)
		}
	}
	return s.c
}

func (s *scene) wantFree(t int, want bool) {
	s.Helper()
	op := slices.IndexFunc(s.Ops, func(op planner.Op) bool { return op.Outputs[0] == t })
	if got := s.constraints().Free(op); got != want {
		s.Errorf("the op that writes t%d: free is %v, want %v", t, got, want)
	}
}

func (s *scene) wantAt(t, root int, offset int64) {
	s.Helper()
	if r, o := s.constraints().Root(t); r != root || o != offset {
		s.Errorf("t%d lies in t%d at %d, want t%d at %d", t, r, o, root, offset)
	}
}

func (s *scene) wantPlace(t, memory int, offset int64) {
	s.Helper()
	l, err := s.constraints().Solve(s.Context(), planner.Options{})
	if want := (planner.Location{Memory: memory, Offset: offset}); err != nil || l.Locations[t] != want {
		s.Errorf("got %+v, %v; want t%d at %+v", l, err, t, want)
	}
}

func (s *scene) wantError(want string) error {
	s.Helper()
	c, err := planner.Constrain(s.Graph, s.Rules)
	if err == nil {
		_, err = c.Solve(s.Context(), planner.Options{})
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		s.Errorf("got %v, want %s", err, want)
	}
	return err
}

func (s *scene) pass(pass func(*planner.Constraints) error) { s.Passes = append(s.Passes, pass) }

func play(t *testing.T, scenes map[string]func(*scene)) {
	for name, f := range scenes {
		t.Run(name, func(t *testing.T) { f(newScene(t)) })
	}
}

func TestTies(t *testing.T) {
	play(t, map[string]func(*scene){
		"each level frees more": func(s *scene) {
			x := s.compute(4, 4)
			view := s.view(x, 16)
			inPlace := s.elementwise(view)
			slice, cat := s.slice(s.compute(8), 0, 2, 2), s.cat(0, s.compute(2), s.compute(2))
			for level := range 3 {
				s.Level, s.c = level, nil
				s.wantFree(view, true)
				s.wantAt(inPlace, []int{inPlace, x, x}[level], 0)
				s.wantFree(slice, level == 2)
				s.wantFree(cat, level == 2)
			}
		},
		"chains are flattened, children re-parented and lifetimes joined": func(s *scene) {
			a, b := s.compute(2, 4), s.compute(4, 4)
			row := s.pick(s.slice(b, 0, 1, 2), 0, -1)
			all := s.cat(0, s.cat(0, a, b), s.compute(1, 4))
			s.use(row)
			s.wantAt(row, all, 32+16+16)
			p, roots := s.c.Problem()
			if b := p.Buffers[0]; len(roots) != 2 || roots[0] != all || b.Lifetime != (planner.Lifetime{Upper: 8}) || b.Size != 112 {
				s.Errorf("got %v for the roots %v", p, roots)
			}
		},
		"an alias may be constrained twice": func(s *scene) {
			x := s.compute(2, 2)
			view := s.view(x, 4)
			cat := s.cat(0, s.compute(2), view)
			s.wantAt(view, cat, 8)
			if tie, _ := s.c.Tie(x); tie != (planner.Tie{Parent: cat, Offset: 8, Op: 3, Piece: 1}) {
				s.Errorf("got %+v", tie)
			}
		},
		"nothing else may be constrained twice": func(s *scene) {
			x := s.compute(4)
			first, second := s.cat(0, x, s.compute(4)), s.cat(0, s.compute(4), x)
			ofSlice := s.cat(0, s.slice(s.compute(4), 0, 0, 2), s.compute(2))
			s.wantFree(first, true)
			s.wantFree(second, false)
			s.wantFree(ofSlice, false)
		},
		"constants, unallocated inputs and their views are not planned": func(s *scene) {
			s.AllocateInputs = false
			views := []int{s.view(s.constant(4), 2, 2), s.view(s.input(4), 2, 2)}
			var copies []int
			for _, v := range views {
				copies = append(copies, s.slice(v, 0, 1, 1), s.cat(0, v, s.compute(2, 2)))
			}
			for _, v := range views {
				s.wantFree(v, true)
				s.wantPlace(v, -1, 0)
			}
			for _, t := range copies {
				s.wantFree(t, false)
			}
		},
		"an unallocated output forbids a free slice or cat": func(s *scene) {
			s.AllocateOutputs = false
			slice, cat := s.output(s.slice(s.compute(4), 0, 2, 2)), s.output(s.cat(0, s.compute(2), s.compute(2)))
			s.wantFree(slice, false)
			s.wantFree(cat, false)
		},
		"a view that is an unallocated output is computed there, once": func(s *scene) {
			s.AllocateOutputs = false
			x := s.compute(4)
			first, second, ofInput := s.output(s.view(x, 2, 2)), s.output(s.view(x, 4, 1)), s.output(s.view(s.input(4), 2, 2))
			s.wantAt(x, first, 0)
			s.wantPlace(x, -1, 0)
			s.wantFree(second, false)
			s.wantFree(ofInput, false)
		},
		"a slice must be contiguous and aligned": func(s *scene) {
			x := s.compute(1, 6, 3)
			free, inner, odd, strided := s.slice(x, 1, 2, 2), s.slice(x, 2, 0, 2), s.slice(x, 1, 1, 2), s.slice(x, 1, 0, 2)
			s.Ops[len(s.Ops)-1].Step = 2
			s.wantAt(free, x, 24)
			for _, t := range []int{inner, odd, strided} {
				s.wantFree(t, false)
			}
			s.Alignment, s.c = 4, nil
			s.wantAt(odd, x, 12)
		},
		"a cat's pieces must be aligned, unless they are inputs": func(s *scene) {
			in := s.input(3)
			odd, exempt := s.cat(0, s.compute(3), s.compute(3)), s.cat(0, s.compute(3), in)
			s.wantFree(odd, false)
			s.wantAt(in, exempt, 12)
		},
		"an output waives alignment": func(s *scene) {
			x, piece := s.compute(4), s.compute(3)
			slice, cat := s.output(s.slice(x, 0, 1, 2)), s.output(s.cat(0, s.compute(3), piece))
			again := s.slice(slice, 0, 0, 1)
			s.wantAt(slice, x, 4)
			s.wantAt(piece, cat, 12)
			s.wantFree(again, false)
		},
		"no tie depends on the example size of a dynamic axis": func(s *scene) {
			batch, row, even := s.compute(1, 4), s.compute(2), s.compute(1, 2)
			s.Tensors[batch].Dynamic, s.Tensors[row].Dynamic, s.Tensors[even].Dynamic = []bool{true, false}, []bool{true}, []bool{true, false}
			inner, odd, aligned := s.slice(batch, 1, 2, 2), s.cat(0, row, s.compute(2)), s.cat(0, even, s.compute(1, 2))
			notAll := s.cat(0, s.slice(batch, 0, 0, 1), s.compute(1, 4))
			for _, t := range []int{inner, odd, notAll} {
				s.wantFree(t, false)
			}
			s.wantFree(aligned, true)
		},
		"the caller's passes run after the others": func(s *scene) {
			x := s.compute(4)
			view, whole := s.view(x, 2, 2), s.compute(8)
			s.pass(func(c *planner.Constraints) error {
				c.Elide(2)
				return errors.Join(c.Place(view, whole, 16), c.Pin(x, planner.Pin{Fixed: true, Offset: 80}))
			})
			s.wantAt(x, whole, 16)
			s.wantFree(whole, true)
			s.wantPlace(whole, 0, 64)
		},
		"a pass cannot place a part, overhang or make a cycle": func(s *scene) {
			x, y := s.compute(8), s.compute(8)
			part, view := s.slice(x, 0, 2, 2), s.view(x, 8)
			for want, place := range map[string][3]int{"only an alias": {part, y, 0}, "do not lie within": {x, y, 8}, "already share": {x, view, 0}} {
				s.Passes = nil
				s.pass(func(c *planner.Constraints) error { return c.Place(place[0], place[1], int64(place[2])) })
				_ = s.wantError(want)
			}
		},
	})
}

func TestCasesThatExecuTorchGetsWrong(t *testing.T) {
	play(t, map[string]func(*scene){
		"a cat of a tensor and itself or its view copies": func(s *scene) {
			x := s.compute(4)
			twice, viewed := s.cat(0, x, x), s.cat(0, x, s.view(x, 4))
			s.wantFree(twice, false)
			s.wantFree(viewed, false)
			s.wantAt(x, x, 0)
		},
		"a cat along an inner axis copies": func(s *scene) {
			second, last := s.cat(1, s.compute(2, 4), s.compute(2, 4)), s.cat(-1, s.compute(2, 4), s.compute(2, 4))
			afterOnes := s.cat(1, s.compute(1, 4), s.compute(1, 4))
			s.wantFree(second, false)
			s.wantFree(last, false)
			s.wantFree(afterOnes, true)
		},
		"a slice's start is clamped, and 0 if not given": func(s *scene) {
			x := s.compute(4, 4)
			low, high := s.slice(x, 0, -10, 2), s.slice(x, 0, 10, 0)
			none := s.op(planner.Op{Kind: planner.Slice, Inputs: []int{x}}, 2, 4)
			s.wantAt(low, x, 0)
			s.wantAt(high, x, 64)
			s.wantAt(none, x, 0)
		},
		"an input that is sliced and concatenated stays aligned": func(s *scene) {
			x := s.input(4)
			slice, cat := s.slice(x, 0, 2, 2), s.cat(0, s.compute(3), x)
			s.wantAt(slice, x, 8)
			s.wantFree(cat, false)
		},
		"a blocklist on a constrained tensor applies to its root": func(s *scene) {
			s.Memories = []planner.Memory{{Name: "fast"}, {Name: "slow"}}
			x := s.compute(8)
			slice := s.slice(x, 0, 2, 2)
			s.Tensors[slice].Blocklist = []int{0}
			s.wantPlace(x, 1, 0)
			s.wantPlace(slice, 1, 8)
		},
		"no op writes in place through an alias that is still read": func(s *scene) {
			x := s.compute(4)
			early, last := s.elementwise(s.view(x, 2, 2)), s.elementwise(x, x)
			s.wantAt(early, early, 0)
			s.wantAt(last, x, 0)
		},
	})
}

func TestNoOpOverwritesAnInputAnOutputOrWhatItReadsOtherwise(t *testing.T) {
	s := newScene(t)
	x := s.compute(4)
	row := s.slice(x, 0, 0, 2)
	for _, t := range []int{
		s.elementwise(s.input(4)),
		s.elementwise(s.constant(4)),
		s.elementwise(s.output(s.compute(4))),
		s.op(planner.Op{Inputs: []int{x, row}, InPlace: []int{x}}, 4),
	} {
		s.wantAt(t, t, 0)
	}
}

func TestMemories(t *testing.T) {
	play(t, map[string]func(*scene){
		"what the preferred memory cannot hold goes to the next": func(s *scene) {
			s.Memories = []planner.Memory{{Size: 100}, {}}
			big, fits, spills := s.compute(50), s.compute(20), s.compute(10)
			after := s.use(big, fits, spills)
			s.Tensors[after].Pin = &planner.Pin{Memory: 1, Fixed: true, Offset: 1000}
			s.wantPlace(fits, 0, 0)
			s.wantPlace(big, 1, 0)
			s.wantPlace(spills, 1, 256)
			s.wantPlace(after, 1, 1000)
		},
		"a way to share that a greedy choice misses is found": func(s *scene) {
			s.Memories, s.Alignment, s.BufferAlignment = []planner.Memory{{Size: 40}, {Size: 28}}, 4, 4
			six := s.compute(6)
			s.use(six, s.compute(5), s.compute(5))
			s.Tensors[len(s.Tensors)-1].Shape = []int64{0}
			s.wantPlace(six, 1, 0)
		},
		"a pin moves the root, and pins that disagree make a copy": func(s *scene) {
			s.Memories = []planner.Memory{{}, {}}
			a, b, c, d := s.compute(4), s.compute(4), s.compute(4), s.compute(4)
			s.Tensors[b].Pin = &planner.Pin{Memory: 1, Fixed: true, Offset: 48}
			s.Tensors[c].Pin, s.Tensors[d].Pin = &planner.Pin{Memory: 0}, &planner.Pin{Memory: 1}
			free, torn := s.cat(0, a, b), s.cat(0, c, d)
			s.wantPlace(free, 1, 32)
			s.wantFree(torn, false)
		},
		"a full memory says by how much and where": func(s *scene) {
			s.Memories = []planner.Memory{{Name: "sram", Size: 100}, {}}
			s.Tensors[s.compute(30)].Blocklist = []int{1}
			if err := s.wantError(`memory 0 ("sram"): the buffers cannot fit: they need at least 120 bytes, 20 more`); !errors.Is(err, planner.ErrInfeasible) {
				s.Errorf("got %v", err)
			}
		},
		"a tensor must have some memory": func(s *scene) {
			s.Tensors[s.compute(1)].Blocklist = []int{0}
			_ = s.wantError(`tensor "t0": every memory that it could lie in is blocklisted`)
		},
	})
}

func TestConstrainRefusesBadGraphs(t *testing.T) {
	for want, spoil := range map[string]func(*scene){
		"there is no tensor 7":         func(s *scene) { s.use(7) },
		"before it is written":         func(s *scene) { s.use(s.tensor(1)) },
		"no op writes":                 func(s *scene) { s.tensor(1) },
		"negative or overflows":        func(s *scene) { s.input(1<<40, 1<<40) },
		"does not follow":              func(s *scene) { s.slice(s.input(4), 0, 3, 2) },
		"has no axis -3":               func(s *scene) { s.op(planner.Op{Kind: planner.Cat, Inputs: []int{s.input(4)}, Axis: -3}, 4) },
		"differ in type":               func(s *scene) { s.Tensors[s.view(s.input(4), 4)].DType = "int32" },
		"there is no memory 1":         func(s *scene) { s.Tensors[s.input(4)].Pin = &planner.Pin{Memory: 1} },
		"level 3 is not":               func(s *scene) { s.Level = 3 },
		"alignment 12 is not a power ": func(s *scene) { s.Alignment = 12 },
	} {
		s := newScene(t)
		spoil(s)
		_ = s.wantError(want)
	}
}
