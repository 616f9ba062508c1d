package planner

import "slices"

// tieEach is one pass: from minLevel up, it tries to make each op of some kinds free.
// Whenever a tie is refused, the op keeps memory of its own and nothing else changes.
func (c *Constraints) tieEach(minLevel int, tie func(int, *Op) bool, kinds ...OpKind) {
	for i := range c.graph.Ops {
		if op := &c.graph.Ops[i]; c.rules.Level >= minLevel && slices.Contains(kinds, op.Kind) {
			c.free[i] = tie(i, op)
		}
	}
}

func (c *Constraints) tieView(i int, op *Op) bool {
	in, out := op.Inputs[0], op.Outputs[0]
	if !c.Planned(out) {
		// The output is in the caller's memory, so the input is computed there.
		if c.rootInfoOf(in).preserved {
			return false
		}
		in, out = out, in
	}
	return c.link(link{tensor: out, Tie: Tie{Parent: in, Op: i}, alias: true}) == nil
}

func (c *Constraints) tieSlice(i int, op *Op) bool {
	in, out := &c.graph.Tensors[op.Inputs[0]], &c.graph.Tensors[op.Outputs[0]]
	axis, start := c.graph.axis(op), c.graph.start(op)
	if !c.Planned(op.Inputs[0]) || !in.outermost(axis) || op.Kind == Slice && op.Step != 0 && op.Step != 1 {
		return false
	}
	stride, factor := in.bytesFrom(axis + 1)
	l := link{tensor: op.Outputs[0], Tie: Tie{Parent: op.Inputs[0], Offset: start * stride, Op: i}, misalignment: start * factor, aligned: !out.Output}
	if in.bytes() == 0 {
		l.Offset = 0 // an earlier axis may be empty, and then there are no rows to skip
	}
	if in.dynamic(axis) && op.Start != 0 {
		l.misalignment = factor // counting from the end, or clamping, can give any start
	}
	l.alias = !in.dynamic(axis) && start == 0 && (op.Kind == Select && in.Shape[axis] == 1 ||
		op.Kind == Slice && !out.dynamic(axis) && out.Shape[axis] == in.Shape[axis])
	return c.link(l) == nil
}

func (c *Constraints) tieCat(i int, op *Op) bool {
	out := &c.graph.Tensors[op.Outputs[0]]
	if !c.Planned(op.Outputs[0]) || !out.outermost(c.graph.axis(op)) {
		return false
	}
	links := make([]link, len(op.Inputs))
	var offset, dynamicMisalignment, staticBytes int64
	for piece, t := range op.Inputs {
		in := &c.graph.Tensors[t]
		links[piece] = link{
			tensor:       t,
			Tie:          Tie{Parent: op.Outputs[0], Offset: offset, Op: i, Piece: piece},
			alias:        len(op.Inputs) == 1,
			misalignment: dynamicMisalignment | staticBytes,
			aligned:      !out.Output && !in.Input,
		}
		size, factor := in.bytesFrom(0)
		offset += size
		if slices.Contains(in.Dynamic, true) {
			dynamicMisalignment |= factor
		} else {
			staticBytes += size
		}
	}
	return c.link(links...) == nil
}

// tieInPlace lets an op write over an input whose bytes nothing needs afterwards.
func (c *Constraints) tieInPlace(i int, op *Op) {
	for _, t := range op.InPlace {
		in, out := &c.graph.Tensors[t], &c.graph.Tensors[op.Outputs[0]]
		n, f := c.find(t), c.rootInfoOf(t)
		// Reusing a part would keep all of its root alive.
		if !n.alias || !f.planned || f.preserved || f.Upper > int64(i+1) || in.ElemSize != out.ElemSize || in.bytes() != out.bytes() {
			continue
		}
		// The op must not read these bytes in any other way, nor may others write the output's earlier.
		readsOtherwise := func(other int) bool {
			return c.find(other).above == n.above && (!c.find(other).alias || !slices.Contains(op.InPlace, other) ||
				c.graph.Tensors[other].ElemSize != out.ElemSize)
		}
		if slices.ContainsFunc(op.Inputs, readsOtherwise) || c.rootInfoOf(op.Outputs[0]).Lower < int64(i) {
			continue
		}
		if c.link(link{tensor: op.Outputs[0], Tie: Tie{Parent: t, Op: i}, alias: true}) == nil {
			return
		}
	}
}
