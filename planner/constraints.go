package planner

import (
	"errors"
	"fmt"
	"slices"
)

// Constraints say which tensors of a graph lie inside others. A tensor that is
// tied to no other is a root, and only roots are given buffers.
type Constraints struct {
	graph Graph
	rules Rules
	nodes []node // one for each tensor
	free  []bool // one for each op
}

// A Tie puts a tensor inside its parent. A caller whose sizes are symbolic works
// out the offset from Op and Piece, and follows the ties up to the root.
type Tie struct {
	Parent int
	Offset int64 // in bytes from the parent's start, for the example sizes
	// Op made the tie, or is -1 for one of the caller's. A view, or an op that works
	// in place, ties at 0; a slice or select at its start; a cat at the start of its
	// input number Piece, which is this tensor or an alias of it.
	Op, Piece int
}

type node struct {
	tie *Tie
	// The ties form a union-find forest. above is an ancestor, and find compresses the path.
	above        int
	offset       int64 // in above
	alias        bool  // it is all of above, for all sizes
	misalignment int64 // the low bits of offset that are, or for other sizes may be, set
	rootInfo           // meaningful only in a root
}

// A rootInfo is what a root and the tensors inside it need together.
type rootInfo struct {
	Lifetime
	planned   bool
	preserved bool  // it holds an input or output, which no op may overwrite
	aligned   bool  // it holds a slice or a piece that was promised alignment
	memory    int   // or -1
	pin       int64 // or -1
	blocked   []int // sorted
}

// Constrain checks g and runs the passes that r asks for. The result keeps g,
// which must not change afterwards.
func Constrain(g Graph, r Rules) (*Constraints, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	r.Alignment = max(r.Alignment, 1)
	r.BufferAlignment = max(r.BufferAlignment, r.Alignment)
	if len(r.Memories) == 0 {
		r.Memories = []Memory{{}}
	}
	lifetimes, err := g.lifetimes()
	if err != nil {
		return nil, err
	}
	c := &Constraints{graph: g, rules: r, nodes: make([]node, len(g.Tensors)), free: make([]bool, len(g.Ops))}
	for i, t := range g.Tensors {
		c.nodes[i] = node{above: i, alias: true, rootInfo: rootInfo{
			Lifetime:  lifetimes[i],
			planned:   !t.Constant && (!t.Input || r.AllocateInputs) && (!t.Output || r.AllocateOutputs),
			preserved: t.Input || t.Output || t.Constant,
			memory:    -1,
			pin:       -1,
		}}
		err := c.Block(i, t.Blocklist...)
		if err == nil && t.Pin != nil {
			err = c.Pin(i, *t.Pin)
		}
		if err != nil {
			return nil, err
		}
	}
	c.tieEach(0, c.tieView, View)
	c.tieEach(2, c.tieSlice, Slice, Select)
	c.tieEach(2, c.tieCat, Cat)
	for i, pass := range r.Passes {
		if err := pass(c); err != nil {
			return nil, fmt.Errorf("pass %d: %w", i, err)
		}
	}
	for i := range g.Ops {
		if r.Level >= 1 && !c.free[i] {
			c.tieInPlace(i, &g.Ops[i])
		}
	}
	return c, nil
}

// Tie returns what holds tensor t inside another; ok is false for a root.
func (c *Constraints) Tie(t int) (tie Tie, ok bool) {
	if p := c.nodes[t].tie; p != nil {
		return *p, true
	}
	return Tie{}, false
}

// Root returns the root that tensor t lies in, which may be t, and its byte offset there.
func (c *Constraints) Root(t int) (root int, offset int64) {
	n := c.find(t)
	return n.above, n.offset
}

// Planned reports whether tensor t lies in a buffer of the plan. If not, its root
// is a constant, or an input or output in the caller's memory.
func (c *Constraints) Planned(t int) bool { return c.rootInfoOf(t).planned }

// Free reports whether an op has nothing to do, because its output's bytes are
// already in place. Any other view, slice, select or cat must copy.
func (c *Constraints) Free(op int) bool { return c.free[op] }

// Elide marks an op as free. It is for a pass that has tied the op's tensors itself.
func (c *Constraints) Elide(op int) { c.free[op] = true }

// Place ties tensor t, with all that lies in it, to offset bytes inside parent. If
// t is already tied it must be an alias of its root, and that root moves with it.
// The caller must make sure that neither then overwrites what the other needs.
func (c *Constraints) Place(t, parent int, offset int64) error {
	if min(t, parent) < 0 || max(t, parent) >= len(c.nodes) {
		return fmt.Errorf("placing tensor %d in %d: there are %d tensors", t, parent, len(c.nodes))
	}
	inner, outer := &c.graph.Tensors[t], &c.graph.Tensors[parent]
	err := fmt.Errorf("%d bytes at offset %d do not lie within %d", inner.bytes(), offset, outer.bytes())
	if offset >= 0 && offset <= outer.bytes()-inner.bytes() {
		static := !slices.Contains(inner.Dynamic, true) && !slices.Contains(outer.Dynamic, true)
		alias := static && inner.bytes() == outer.bytes() && inner.DType == outer.DType && inner.ElemSize == outer.ElemSize
		err = c.link(link{tensor: t, Tie: Tie{Parent: parent, Offset: offset, Op: -1}, alias: alias, misalignment: offset})
	}
	if err != nil {
		return fmt.Errorf("placing %q in %q: %w", inner.Name, outer.Name, err)
	}
	return nil
}

// Block keeps tensor t, and so its root, out of the given memories.
func (c *Constraints) Block(t int, memories ...int) error {
	if len(memories) == 0 {
		return nil
	}
	return c.restrict(t, rootInfo{memory: -1, pin: -1, blocked: memories}, memories...)
}

// Pin holds tensor t, and so its root, to a memory or to an offset in it.
func (c *Constraints) Pin(t int, pin Pin) error {
	f := rootInfo{memory: pin.Memory, pin: -1}
	if pin.Fixed {
		f.pin = pin.Offset
		if f.pin < 0 {
			return fmt.Errorf("tensor %d is pinned to the negative offset %d", t, f.pin)
		}
	}
	return c.restrict(t, f, pin.Memory)
}

func (c *Constraints) restrict(t int, need rootInfo, memories ...int) error {
	if t < 0 || t >= len(c.nodes) {
		return fmt.Errorf("there is no tensor %d", t)
	}
	for _, m := range memories {
		if m < 0 || m >= len(c.rules.Memories) {
			return fmt.Errorf("tensor %q: there is no memory %d", c.graph.Tensors[t].Name, m)
		}
	}
	f := c.rootInfoOf(t)
	need.Lifetime = f.Lifetime
	merged, err := c.merge(*f, need, c.find(t).offset)
	if err != nil {
		return fmt.Errorf("tensor %q: %w", c.graph.Tensors[t].Name, err)
	}
	*f = merged
	return nil
}

// find returns t's node, with above set to its root.
func (c *Constraints) find(t int) *node {
	n := &c.nodes[t]
	if c.nodes[n.above].above != n.above {
		up := c.find(n.above)
		n.above, n.offset, n.alias, n.misalignment = up.above, n.offset+up.offset, n.alias && up.alias, n.misalignment|up.misalignment
	}
	return n
}

func (c *Constraints) rootInfoOf(t int) *rootInfo { return &c.nodes[c.find(t).above].rootInfo }

// A link is a request for a tie.
type link struct {
	tensor int
	Tie
	alias        bool
	misalignment int64
	aligned      bool // the tensor is promised alignment
}

// link makes all of the links, which have one parent, or none.
func (c *Constraints) link(links ...link) error {
	parent := c.find(links[0].Parent)
	outer := c.nodes[parent.above].rootInfo
	seen := map[int]bool{parent.above: true}
	for _, l := range links {
		n := c.find(l.tensor)
		inner := c.nodes[n.above].rootInfo
		inner.aligned = inner.aligned || l.aligned
		switch {
		case !n.alias:
			return errors.New("it is already a part of another tensor; only an alias may be constrained twice")
		case seen[n.above]:
			return errors.New("they already share memory")
		case !inner.planned:
			return errors.New("it is not planned, so it cannot move")
		case c.graph.Tensors[n.above].Input && !outer.planned:
			return errors.New("an input cannot move out of the plan")
		case inner.aligned && (parent.misalignment|l.misalignment)%c.rules.Alignment != 0:
			return fmt.Errorf("it must stay aligned to %d bytes", c.rules.Alignment)
		}
		seen[n.above] = true
		merged, err := c.merge(outer, inner, parent.offset+l.Offset)
		if err != nil {
			return err
		}
		outer = merged
	}
	c.nodes[parent.above].rootInfo = outer
	for _, l := range links {
		c.nodes[c.find(l.tensor).above] = node{tie: &l.Tie, above: l.Parent, offset: l.Offset, alias: l.alias, misalignment: l.misalignment}
	}
	return nil
}

// merge returns what outer needs once inner lies offset bytes inside it.
func (c *Constraints) merge(outer, inner rootInfo, offset int64) (rootInfo, error) {
	outer.Lifetime = Lifetime{Lower: min(outer.Lower, inner.Lower), Upper: max(outer.Upper, inner.Upper)}
	outer.preserved = outer.preserved || inner.preserved
	outer.aligned = outer.aligned || inner.aligned
	if inner.memory >= 0 {
		if !outer.planned {
			return outer, errors.New("it is pinned, but its root is not planned")
		}
		if outer.memory >= 0 && outer.memory != inner.memory {
			return outer, fmt.Errorf("pinned to both memory %d and memory %d", outer.memory, inner.memory)
		}
		outer.memory = inner.memory
	}
	if inner.pin >= 0 {
		pin := inner.pin - offset
		if pin < 0 || pin%c.rules.Alignment != 0 {
			return outer, fmt.Errorf("its pin puts its root at %d, which is negative or not a multiple of %d", pin, c.rules.Alignment)
		}
		if outer.pin >= 0 && outer.pin != pin {
			return outer, fmt.Errorf("its root is pinned to both offset %d and offset %d", outer.pin, pin)
		}
		outer.pin = pin
	}
	outer.blocked = slices.Compact(slices.Sorted(slices.Values(slices.Concat(outer.blocked, inner.blocked))))
	if outer.planned && (len(outer.blocked) == len(c.rules.Memories) || slices.Contains(outer.blocked, outer.memory)) {
		return outer, errors.New("every memory that it could lie in is blocklisted")
	}
	return outer, nil
}

// Problem returns a buffer for each planned root, and that root's index in the
// graph. Time counts ops. It ignores memories and pins: see [Constraints.Solve].
func (c *Constraints) Problem() (p Problem, roots []int) {
	for t, n := range c.nodes {
		if tensor := &c.graph.Tensors[t]; n.tie == nil && n.planned {
			roots = append(roots, t)
			p.Buffers = append(p.Buffers, Buffer{ID: tensor.Name, Lifetime: n.Lifetime, Size: tensor.bytes(), Alignment: c.rules.BufferAlignment})
		}
	}
	return p, roots
}
