package planner_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

func count(shape []int64) int64 {
	n := int64(1)
	for _, d := range shape {
		n *= d
	}
	return n
}

func randomGraph(r *rand.Rand) planner.Graph {
	var b builder
	b.input(4, 2)
	b.input(3)
	b.constant(1, 4)
	// like picks a tensor, most often a recent one, for which ok holds.
	like := func(ok func(shape []int64) bool) int {
		for {
			if t := max(r.IntN(len(b.Tensors)), r.IntN(len(b.Tensors))); ok(b.Tensors[t].Shape) {
				return t
			}
		}
	}
	for range r.IntN(25) {
		x := like(func(shape []int64) bool { return len(shape) > 0 && count(shape) < 100 })
		shape := b.shape(x)
		axis := r.IntN(len(shape))
		switch start := r.Int64N(shape[axis] + 1); r.IntN(7) {
		case 0:
			b.op(planner.Op{Inputs: []int{x, r.IntN(len(b.Tensors))}}, 1+r.Int64N(3), 1+r.Int64N(4))
		case 1:
			b.elementwise(x, like(func(other []int64) bool { return count(other) == count(shape) }))
		case 2:
			b.op(planner.Op{Inputs: []int{x, r.IntN(len(b.Tensors))}, InPlace: []int{x}}, shape...)
		case 3:
			b.view(x, [][]int64{{count(shape)}, {1, count(shape)}, {count(shape), 1}}[r.IntN(3)]...)
		case 4:
			b.slice(x, axis, start, r.Int64N(shape[axis]-start+1))
		case 5:
			if start < shape[axis] {
				b.pick(x, axis, start-shape[axis]*r.Int64N(2))
			}
		default:
			b.cat(axis, x, like(func(other []int64) bool {
				return len(other) == len(shape) && slices.Equal(other[:axis], shape[:axis]) && slices.Equal(other[axis+1:], shape[axis+1:])
			}))
		}
		if last := &b.Tensors[len(b.Tensors)-1]; !last.Constant {
			last.Output = last.Output || r.IntN(6) == 0
			switch r.IntN(12) {
			case 0:
				last.Blocklist = []int{0}
			case 1:
				last.Output = true
			}
		}
	}
	b.output(len(b.Tensors) - 1)
	return b.Graph
}

// execute runs g on the given memory for each tensor, and returns its outputs.
// Like a real kernel, an op reads while it writes, so a bad overlap shows.
func execute(g planner.Graph, data [][]uint32, free func(op int) bool) (outputs [][]uint32) {
	for t, tensor := range g.Tensors {
		if tensor.Input || tensor.Constant {
			for i := range data[t] {
				data[t][i] = uint32(1000*t + i)
			}
		}
	}
	for n, op := range g.Ops {
		if free(n) {
			continue
		}
		out := data[op.Outputs[0]]
		if op.Kind != planner.Compute {
			move(g, op, data)
			continue
		}
		for i := range out {
			value := uint32(n + i)
			for _, t := range op.Inputs {
				read := data[t]
				if slices.Contains(op.InPlace, t) {
					read = read[i : i+1]
				}
				for _, x := range read {
					value = value*16777619 ^ x
				}
			}
			out[i] = value
		}
	}
	for t, tensor := range g.Tensors {
		if tensor.Output {
			outputs = append(outputs, data[t])
		}
	}
	return outputs
}

// move does a view, slice, select or cat by copying.
func move(g planner.Graph, op planner.Op, data [][]uint32) {
	out := data[op.Outputs[0]]
	shape := g.Tensors[op.Inputs[0]].Shape
	rows := count(shape[:op.Axis])
	rowLength := int64(len(out)) / max(rows, 1)
	for row := range rows {
		for _, t := range op.Inputs {
			length := int64(len(data[t])) / rows
			from := data[t][row*length:][:length]
			if op.Kind == planner.Slice || op.Kind == planner.Select {
				start := op.Start
				if start < 0 {
					start += shape[op.Axis]
				}
				from = from[start*count(shape[op.Axis+1:]):][:rowLength]
			}
			out = out[copy(out, from):]
		}
	}
}

func ownMemory(g planner.Graph) (data [][]uint32) {
	for _, t := range g.Tensors {
		data = append(data, make([]uint32, count(t.Shape)))
	}
	return data
}

func TestRandomGraphsGiveTheSameOutputsAtEveryLevel(t *testing.T) {
	tied := map[planner.OpKind]int{}
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		for range 20 {
			g := randomGraph(r)
			want := execute(g, ownMemory(g), func(int) bool { return false })
			rules := planner.Rules{
				AllocateInputs: r.IntN(2) == 0, AllocateOutputs: r.IntN(2) == 0,
				Alignment: 4 << r.IntN(2), BufferAlignment: 4 << r.IntN(3),
				Memories: []planner.Memory{{Size: 1 + r.Int64N(100)}, {}},
			}
			for rules.Level = range 3 {
				c, err := planner.Constrain(g, rules)
				if err != nil {
					t.Fatal(err)
				}
				l, err := c.Solve(t.Context(), planner.Options{Budget: 20_000})
				if err != nil || l.Peaks[0] > rules.Memories[0].Size {
					t.Fatalf("got %+v, %v", l, err)
				}
				memories := [][]uint32{make([]uint32, l.Peaks[0]/4), make([]uint32, l.Peaks[1]/4)}
				own, data := ownMemory(g), ownMemory(g)
				for i, place := range l.Locations {
					root, _ := c.Root(i)
					memory := own[root]
					if c.Planned(i) {
						memory = memories[place.Memory]
					}
					data[i] = memory[place.Offset/4:][:len(data[i])]
					if slices.Contains(g.Tensors[i].Blocklist, place.Memory) {
						t.Fatalf("t%d lies in a memory that it blocklists", i)
					}
					if tensor := g.Tensors[i]; tensor.Output && !rules.AllocateOutputs && root != i {
						t.Fatalf("the unallocated output t%d lies in t%d", i, root)
					}
					if tie, ok := c.Tie(i); ok {
						tied[g.Ops[tie.Op].Kind]++
					}
				}
				if got := execute(g, data, c.Free); !slices.EqualFunc(got, want, slices.Equal) {
					t.Fatalf("with %+v\n%+v\ngives %v, want %v", rules, g, got, want)
				}
			}
		}
	})
	for kind := planner.Compute; kind <= planner.Cat; kind++ {
		if tied[kind] < 50 {
			t.Errorf("ops of kind %d made only %d ties", kind, tied[kind])
		}
	}
}

func TestMemoriesAreSharedWheneverBruteForceCan(t *testing.T) {
	verdicts := map[bool]int{}
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		for range 10 {
			var b builder
			for i := range 7 {
				b.op(planner.Op{Inputs: r.Perm(i)[:min(i, 1)]}, 1+r.Int64N(4))
				if b.Tensors[i].ElemSize = 1; r.IntN(4) == 0 {
					b.Tensors[i].Blocklist = []int{r.IntN(2)}
				}
			}
			sizes := []int64{2 + r.Int64N(6), 2 + r.Int64N(6)}
			c, err := planner.Constrain(b.Graph, planner.Rules{Memories: []planner.Memory{{Size: sizes[0]}, {Size: sizes[1]}}})
			if err != nil {
				t.Fatal(err)
			}
			p, _ := c.Problem()
			var possible bool
			for choice := range 1 << len(p.Buffers) {
				var held [2][]planner.Buffer
				allowed := true
				for i, buffer := range p.Buffers {
					m := choice >> i & 1
					held[m], allowed = append(held[m], buffer), allowed && !slices.Contains(b.Tensors[i].Blocklist, m)
				}
				possible = possible || allowed && fitsByBruteForce(held[0], sizes[0], nil) && fitsByBruteForce(held[1], sizes[1], nil)
			}
			if _, err := c.Solve(t.Context(), planner.Options{}); possible && err != nil || !possible && !errors.Is(err, planner.ErrInfeasible) {
				t.Fatalf("%+v in %v: got %v, but possible is %v", b.Graph, sizes, err, possible)
			}
			verdicts[possible]++
		}
	})
	if verdicts[true] < 50 || verdicts[false] < 50 {
		t.Errorf("the verdicts are one-sided: %v", verdicts)
	}
}
