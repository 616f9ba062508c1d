package guard

import (
	"slices"
	"sync/atomic"
)

// maxFailures caps a branch's score. A branch that always fails reaches the cap
// and is no longer written to, so checks on other cores do not contend for it.
const maxFailures = 32

// A node is one value in the frame: the guards on it, and the values inside it.
type node struct {
	accessor accessor
	leaves   []leaf
	dense    *tensorIs               // set if this is an input, and that is all there is to check
	children atomic.Pointer[[]*node] // those that fail most come first; replaced, never changed
	failures atomic.Int32
}

func (n *node) check(f *Frame, value any) (bool, error) {
	for _, l := range n.leaves {
		if ok, err := l.check(value); !ok || err != nil {
			return false, err
		}
	}
	children := n.children.Load()
	if children == nil {
		return true, nil
	}
	for i, child := range *children {
		var ok bool
		if want, at := child.dense, child.accessor.index; want != nil {
			ok = at < len(f.Inputs) && f.Inputs[at].DType == want.DType && fits(want.Sizes, f.Inputs[at].Shape)
		} else {
			inner, found, err := child.accessor.get(f, value)
			if found && err == nil {
				ok, err = child.check(f, inner)
			}
			if err != nil {
				return false, err
			}
		}
		if !ok {
			n.recordFailure(children, i)
			return false, nil
		}
	}
	return true, nil
}

// markFastPaths marks the commonest branch, one dense tensor match on an input, to be
// checked without a call.
func (n *node) markFastPaths() {
	children := n.children.Load()
	if children == nil {
		return
	}
	for _, child := range *children {
		if child.accessor.kind == byInput && len(child.leaves) == 1 && child.children.Load() == nil {
			if t, ok := child.leaves[0].(*tensorIs); ok && t.Device == "" && t.Strides == nil {
				child.dense = t
			}
		}
	}
}

// recordFailure counts a failure of child i and moves it ahead of those that fail less.
func (n *node) recordFailure(children *[]*node, i int) {
	order := *children
	failures := order[i].failures.Load()
	if failures < maxFailures {
		failures = order[i].failures.Add(1)
	} else if i > 0 && order[i-1].failures.Load() > 0 {
		order[i-1].failures.Add(-1) // old failures fade when the workload changes
	}
	to := i
	for to > 0 && order[to-1].failures.Load() < failures {
		to--
	}
	if to < i {
		n.children.CompareAndSwap(children, new(slices.Concat(order[:to], order[i:i+1], order[to:i], order[i+1:])))
	}
}

// branches indexes a tree's nodes while it is built.
type branches map[branch]*node

type branch struct {
	parent   *node
	accessor accessor
}

// insertPath returns the node at the end of chain, adding those that are missing.
func (b branches) insertPath(n *node, chain []accessor) *node {
	for _, a := range chain {
		child := b[branch{n, a}]
		if child == nil {
			child = &node{accessor: a}
			b[branch{n, a}] = child
			n.children.CompareAndSwap(nil, new([]*node))
			children := n.children.Load()
			*children = append(*children, child)
		}
		n = child
	}
	return n
}
