package codegen

import (
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/index"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/kernel"
)

// tileWork is about how many elements one tile reads: a microsecond or two.
const tileWork = 4096

// A tiling says how a nest of loops may be cut into pieces for the threads.
type tiling struct {
	cost    int64    // elements read for each one written
	row     dim.Expr // if not zero, this many elements at a time stay together
	columns bool     // the innermost loop is at most columnWidth long
}

// loops writes a kernel whose root is elementwise, a movement or a reduction.
func (e *emitter) loops(nodes []*kernel.Node) {
	count, t := e.root.Count(), tiling{cost: 1}
	var rowReductions []*kernel.Node
	for _, n := range nodes {
		switch {
		case n.Op != kernel.Reduce:
		case IsRow(n, count):
			t.row, rowReductions = Extent(n), append(rowReductions, n)
		default:
			length, static := Extent(n).Int()
			if !static {
				length = 128
			}
			t.cost, t.columns = max(t.cost, length), t.columns || !Unrolls(n) && !Trailing(n)
		}
	}
	extents := []dim.Expr{count}
	if rows, _ := count.DivExact(t.row); rowReductions != nil {
		extents = []dim.Expr{rows, t.row}
	}
	e.tiles = ir.CeilDiv(count.Mul(dim.Const(t.cost)), tileWork)
	if e.band > 0 {
		e.tiles, t.cost = extents[0], tileWork // a cost so high that each unit is one row
	}
	e.overwritable = true
	e.entry(func() {
		variables := e.space("root", extents...)
		e.tiled(variables, t, func() {
			here := flat(variables)
			for _, n := range rowReductions {
				row, _ := here.DivMod(t.row)
				e.given[n] = e.rowReduction(n, row, nodes)
			}
			e.here = here
			e.store(here, e.valueAt(e.root, here))
		})
	})
}

// tiled writes the loops over variables, for the tiles from begin to end. The outer
// variables, and chunks of the next one, are flattened into one loop over units, which
// is divided among the tiles. The inner variables are plain loops.
func (e *emitter) tiled(variables []*index.Atom, t tiling, body func()) {
	cut, work := len(variables)-1, t.cost
	for ; cut > 0; cut-- {
		size, static := variables[cut].Extent.Int()
		_, wholeRows := extent(variables[cut+1:]).DivExact(t.row)
		if !static {
			size = 128
		}
		inRow := !t.row.IsZero() && !wholeRows
		if !inRow && (!static || work*size > tileWork || t.columns && cut == len(variables)-1 && size > columnWidth) {
			break
		}
		work *= size
	}
	v, piece := variables[cut], max(tileWork/work, 1)
	if cut == len(variables)-1 && t.columns {
		piece = columnWidth
	} else if cut == len(variables)-1 {
		piece = (piece + 63) / 64 * 64 // whole vectors
	}
	pieces := ir.CeilDiv(v.Extent, piece)
	unit, units := &index.Atom{Text: e.name("unit")}, extent(variables[:cut]).Mul(pieces)
	share := func(tile string) string { return fmt.Sprintf("share(%s, %v, %v)", tile, e.tiles, units) }
	last := e.name("last")
	e.line("const int64_t %s = %s;", last, share("end"))
	e.loop(unit, share("begin"), last, false, func() {
		e.decode(variables[:cut], unit.Text+" / "+index.Operand(pieces))
		from, to := "0", index.Operand(v.Extent)
		if !pieces.Is(1) {
			from, to = e.name("from"), e.name("to")
			e.line("const int64_t %s = %s %% %s * %d, %s = MIN(%[1]s + %[4]d, %[6]v);", from, unit.Text, index.Operand(pieces), piece, to, index.Operand(v.Extent))
		}
		e.column = &columns{variables, "0", index.Operand(variables[len(variables)-1].Extent)}
		if cut == len(variables)-1 {
			e.column.from, e.column.to = from, to
		}
		e.loop(v, from, to, cut == len(variables)-1, func() { e.nest(variables[cut+1:], true, body) })
	})
}

// concat writes one nest for all the parts that have one shape, so that they
// share the work that they have in common.
func (e *emitter) concat() {
	parts, axis := e.root.Args, e.root.Axes[0]
	starts := make([]dim.Expr, len(parts))
	for i := range parts[1:] {
		starts[i+1] = starts[i].Add(parts[i].Shape[axis])
	}
	e.tiles = ir.CeilDiv(e.root.Count(), tileWork)
	e.entry(func() {
		for first, part := range parts {
			alike := func(other *kernel.Node) bool { return ir.SameShape(other.Shape, part.Shape) }
			if slices.IndexFunc(parts, alike) < first {
				continue
			}
			members := slices.DeleteFunc(ir.Axes(0, len(parts)), func(i int) bool { return !alike(parts[i]) })
			variables := e.space(first, part.Count())
			e.tiled(variables, tiling{cost: int64(len(members))}, func() {
				at := index.Unflatten(flat(variables), part.Shape)
				for _, i := range members {
					placed := ir.With(at, axis, at[axis].Add(index.Const(starts[i])))
					e.store(index.Flatten(placed, e.root.Shape), e.value(parts[i], at))
				}
			})
		}
	})
}
