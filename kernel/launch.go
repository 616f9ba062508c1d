package kernel

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
)

// A Partition says that a kernel reads an input as equal pieces along one axis,
// as it does after a Split. An input that is read whole has one piece.
type Partition struct{ Pieces, Axis int }

// Chunks returns the partition of each tensor input.
func (s *Spec) Chunks() []Partition {
	users := map[*Node][]*Node{}
	for _, n := range Order(s.root) {
		for _, arg := range n.Args {
			users[arg] = append(users[arg], n)
		}
	}
	chunks := make([]Partition, len(s.inputs))
	for i, input := range s.inputs {
		chunks[i] = Partition{Pieces: 1}
		for axis := range input.Shape {
			if pieces := piecesAlong(input, axis, users[input]); pieces > 1 {
				chunks[i] = Partition{pieces, axis}
			}
		}
	}
	return chunks
}

// piecesAlong returns n if the users are views that take all n pieces of the input, one each.
func piecesAlong(input *Node, axis int, users []*Node) (pieces int) {
	starts := map[string]bool{}
	for _, view := range users {
		at := slices.Index(view.Axes, axis)
		if view.Op != View || at < 0 || view.Steps[at] != 1 {
			return 0
		}
		size := view.Shape[at]
		n := divisorOf(input.Shape[axis], size)
		if _, aligned := view.Dims[axis].DivExact(size); n == 0 || !aligned || pieces != 0 && n != pieces {
			return 0
		}
		pieces, starts[view.Dims[axis].String()] = n, true
	}
	if len(starts) != pieces {
		return 0
	}
	return pieces
}

// divisorOf returns n if piece is whole/n, rounded either way, and otherwise 0.
func divisorOf(whole, piece dim.Expr) int {
	if quotient, exact := whole.DivExact(piece); exact {
		if n, static := quotient.Int(); static {
			return int(n)
		}
	}
	const maxPieces = 64
	for n := int64(2); n <= maxPieces && len(whole.Symbols()) > 0; n++ {
		if by := dim.Const(n); piece.Equal(whole.Div(by)) || piece.Equal(whole.Add(dim.Const(n-1)).Div(by)) {
			return int(n)
		}
	}
	return 0
}

// BroadcastGroups lists, for each elementwise result of the group, the tensor
// inputs that are broadcast together into it. The parts of a concatenation are
// separate results.
func (s *Spec) BroadcastGroups() [][]int {
	results := []*Node{s.root}
	if s.root.Op == Concat {
		results = s.root.Args
	}
	var groups [][]int
	for _, result := range results {
		var group []int
		for _, n := range OrderUntil(func(n *Node) bool { return n.Op.Arity() == 0 && n.Op != View && n.Op != Reshape }, result) {
			if n.Op == Input {
				group = append(group, n.Index)
			}
		}
		slices.Sort(group)
		if len(group) > 0 && !slices.ContainsFunc(groups, func(g []int) bool { return slices.Equal(g, group) }) {
			groups = append(groups, group)
		}
	}
	return groups
}

// MapSize returns how many elements a kernel computes when the symbols have these
// values; if that is 0, it is not launched. An error says why no kernel applies:
// a chunk does not divide evenly, the inputs of a group do not broadcast to one size,
// or random numbers would be broadcast.
func (s *Spec) MapSize(symbols []int64) (int64, error) {
	for i, chunk := range s.Chunks() {
		if chunk.Pieces == 1 {
			continue
		}
		if size, _ := s.inputs[i].Shape[chunk.Axis].Eval(symbols); size%int64(chunk.Pieces) != 0 {
			return 0, fmt.Errorf("axis %d of input %d has size %d, which does not divide into %d chunks", chunk.Axis, i, size, chunk.Pieces)
		}
	}
	if err := Check(symbols, s.root); err != nil {
		return 0, err
	}
	random := map[*Node]bool{}
	for _, n := range Order(s.root) {
		random[n] = n.Op == Random || slices.ContainsFunc(n.Args, func(arg *Node) bool { return random[arg] })
		for i := 0; random[n] && n.Op == View && i < len(n.Axes); i++ {
			if size, _ := n.Shape[i].Eval(symbols); n.Axes[i] < 0 && size > 1 {
				return 0, errors.New("a kernel that draws random numbers does not broadcast them")
			}
		}
	}
	size, _ := s.root.Count().Eval(symbols)
	return size, nil
}

// Run computes the group by launch where a kernel applies, and otherwise by
// [Spec.Fallback]. An empty result needs neither a kernel nor a launch.
func (s *Spec) Run(ctx context.Context, with Bindings, launch func() (artifact.Tensor, error)) (artifact.Tensor, error) {
	if size, err := s.MapSize(with.Symbols); err != nil || size == 0 {
		return s.Fallback(ctx, with)
	}
	return launch()
}
