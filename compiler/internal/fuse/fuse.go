// Package fuse decides which values of a graph are stored. Each stored value is
// the root of one kernel, which computes everything between it and the stored
// values before it.
//
// A value is left unstored when that costs no repeated work: when one kernel
// reads it, and reads each element once.
package fuse

import (
	"slices"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/codegen"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/kernel"
)

// Limits on one kernel, which keep the C compiler quick.
const (
	maxNodes      = 1500
	maxReductions = 4
	// Each view, pad or other change of index on the way to a value may double the text of its address.
	maxMoves = 6
)

// A Graph is a model as primitives.
type Graph struct {
	Outputs []ir.Value
	Labels  map[ir.Value]string
	// Low and High bound each symbol.
	Low, High []int64
}

// A group gathers the nodes of one kernel.
type group struct {
	root       ir.Value
	nodes      int
	product    bool
	reductions int
	row        dim.Expr // the length of a row, if its reductions are over rows
}

// A use is one way in which a kernel reaches a node.
type use struct {
	group *group
	how   access
	via   ir.Value // the last node that changed the position
	moves int      // how many nodes changed it
	// strided says that one of them moved the last axis, so the kernel's innermost loop does not run along memory.
	strided bool
}

type access int

const (
	aligned     access = iota // each element at the root's own position
	perRow                    // one element for each row of the root
	once                      // each element at most once
	inReduction               // likewise, but inside a reduction
	repeated                  // elements many times over
)

// stored returns the nodes whose values lie in memory, inputs and constants included.
func stored(order, outputs []ir.Value) map[ir.Value]bool {
	isStored := map[ir.Value]bool{}
	for _, n := range order {
		switch n.Op {
		case kernel.Input, kernel.Concat, kernel.Scatter, kernel.Scan:
			isStored[n] = true
		case kernel.Const:
			isStored[n] = !n.Count().Is(1)
		case kernel.BlockMatMul:
			for _, arg := range n.Args {
				isStored[arg] = arg.Op != kernel.Const || len(arg.Shape) > 0
			}
		case kernel.TopK, kernel.Append:
			isStored[n], isStored[n.Args[0]] = true, true
		case kernel.Recur:
			for _, inMemory := range slices.Concat([]ir.Value{n, n.Args[0]}, n.Args[2:]) {
				isStored[inMemory] = true
			}
		}
	}
	for _, n := range outputs {
		isStored[n] = true
	}
	afterProduct, decoded := epilogues(order, isStored), decodedWeights(order)
	type reach struct {
		ir.Value
		use
	}
	uses, reached := map[ir.Value][]use{}, map[reach]bool{}
	for _, n := range slices.Backward(order) {
		switch {
		case isStored[n], afterProduct[n], decoded[n] && !isFree(n):
		case !isFree(n):
			isStored[n] = len(uses[n]) > 1 || !tryFuse(n, uses[n][0])
		case n.Op == kernel.Reshape, n.Op == kernel.Pad:
			isStored[n] = slices.ContainsFunc(uses[n], func(u use) bool { return u.moves >= maxMoves })
		}
		if isStored[n] {
			uses[n] = []use{{group: &group{root: n, product: afterProduct[n]}}}
			if n.Op == kernel.Reduce {
				uses[n][0].group.reductions++
			}
		}
		if n.Op == kernel.MatMul {
			storeLeft(n.Args[0], isStored, decoded)
		}
		for _, u := range uses[n] {
			for i, arg := range n.Args {
				if next := useOfArg(n, i, u); !isStored[arg] && !reached[reach{arg, next}] {
					uses[arg], reached[reach{arg, next}] = append(uses[arg], next), true
				}
			}
		}
		delete(uses, n)
	}
	return isStored
}

// isFree reports whether n costs so little that every kernel may redo it.
func isFree(n ir.Value) bool {
	switch n.Op {
	case kernel.Const, kernel.Sizes, kernel.Iota, kernel.Reshape, kernel.View, kernel.Pad:
		return true
	}
	return false
}

// constants returns the nodes that are known at compile time. In order, a node follows its arguments.
func constants(order []ir.Value) map[ir.Value]bool {
	constant := map[ir.Value]bool{}
	for _, n := range order {
		constant[n] = ir.IsConstant(n, func(arg ir.Value) bool { return constant[arg] })
	}
	return constant
}

// decodedWeights returns the constants that are computed element by element from quantised
// weights. Each kernel computes those that it reads, so that they never lie in memory.
func decodedWeights(order []ir.Value) map[ir.Value]bool {
	constant, decoded := constants(order), map[ir.Value]bool{}
	for _, n := range order {
		if constant[n] && (n.Op.Arity() > 0 || isFree(n)) {
			decoded[n] = ir.WidensWeights(n) || slices.ContainsFunc(n.Args, func(arg ir.Value) bool { return decoded[arg] })
		}
	}
	return decoded
}

// storeLeft stores a product's left operand if it cannot be read where its elements are.
func storeLeft(left ir.Value, isStored, decoded map[ir.Value]bool) {
	inMemory := func(n ir.Value) bool { return isStored[n] || !isFree(n) && !decoded[n] }
	moves := 0
	for n := left; !inMemory(n) && len(n.Args) > 0 && moves < maxMoves; n = n.Args[0] {
		if n.Op != kernel.Reshape {
			moves++
		}
	}
	if moves == maxMoves || !codegen.Addressable(left, inMemory) {
		isStored[left] = true
	}
}

// tryFuse adds n to the kernel of its only use, if it fits there.
func tryFuse(n ir.Value, u use) bool {
	g := u.group
	if u.how == repeated || g.nodes >= maxNodes {
		return false
	}
	// Within a kernel, random numbers may be neither broadcast nor reduced by rows.
	if n.Op == kernel.Random && (u.how == perRow || !g.row.IsZero()) {
		return false
	}
	// Quantising is quick only in vectors, and its result is the smaller to move.
	if u.strided && n.Op == kernel.Cast && ir.IsCodes(n) && n.Args[0].DType.IsFloat() {
		return false
	}
	if n.Op == kernel.Reduce {
		// The code generator knows a reduction over rows by its size alone.
		row := codegen.IsRow(n, g.root.Count())
		switch {
		case u.strided && !codegen.Trailing(n): // it would not vectorise
			return false
		case g.product || g.reductions >= maxReductions || row != (u.how == perRow):
			return false
		case row && (g.reductions == 0 || g.row.Equal(codegen.Extent(n))):
			g.row = codegen.Extent(n)
		case row || !g.row.IsZero() || u.how == inReduction || u.how == once && !codegen.Unrolls(n):
			return false
		}
		g.reductions++
	}
	g.nodes++
	return true
}

// useOfArg returns how a kernel reaches argument i of n, given how it reaches n.
func useOfArg(n ir.Value, i int, u use) use {
	moved := func(how access) use {
		if u.how == perRow {
			how = repeated
		}
		return use{u.group, max(how, u.how), n, u.moves + 1, u.strided || n.Op == kernel.View && movesLastAxis(n)}
	}
	switch n.Op {
	case kernel.View:
		if u.how == aligned && broadcastsRows(n) {
			return use{group: u.group, how: perRow}
		}
		if !injective(n) {
			return moved(repeated)
		}
		return moved(once)
	case kernel.Reduce:
		if u.how == perRow {
			return use{group: u.group}
		}
		return moved(inReduction)
	case kernel.Gather:
		if i == 0 {
			return moved(repeated)
		}
	case kernel.Pad:
		return moved([]access{once, repeated}[i])
	case kernel.Append:
		return moved([]access{once, inReduction, repeated}[i])
	case kernel.Concat:
		// Parts of one shape are computed together, so they count as one use.
		first := slices.IndexFunc(n.Args, func(part ir.Value) bool { return ir.SameShape(part.Shape, n.Args[i].Shape) })
		return use{group: u.group, how: inReduction, via: n.Args[first]}
	case kernel.MatMul, kernel.Scatter, kernel.Scan, kernel.Recur, kernel.TopK:
		return moved(repeated)
	}
	return u
}

// movesLastAxis reports whether a view's last axis steps over more than one element of its argument.
func movesLastAxis(view ir.Value) bool {
	for i, axis := range slices.Backward(view.Axes) {
		if !view.Shape[i].Is(1) {
			return axis >= 0 && !dim.Product(view.Args[0].Shape[axis+1:]...).Is(1)
		}
	}
	return false
}

// injective reports whether a view reads no element twice.
func injective(view ir.Value) bool {
	for i, axis := range view.Axes {
		if axis < 0 && !view.Shape[i].Is(1) || axis >= 0 && slices.Contains(view.Axes[:i], axis) {
			return false
		}
	}
	return true
}

// broadcastsRows reports whether a view repeats each element of its argument, in
// order, along its own last axes.
func broadcastsRows(view ir.Value) bool {
	source := view.Args[0]
	last, count := -1, dim.Const(1)
	for i, axis := range view.Axes {
		if axis < 0 {
			continue
		}
		count = count.Mul(view.Shape[i])
		if axis <= last || view.Steps[i] != 1 || !count.Equal(dim.Product(view.Shape[:i+1]...)) {
			return false
		}
		last = axis
	}
	return count.Equal(source.Count()) && !count.Equal(view.Count())
}
