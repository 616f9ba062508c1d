package solver

import (
	"cmp"
	"math"
	"slices"

	"github.com/google/btree"
)

// skyline fills the arena from the bottom. It takes the lowest level stretch of
// the outline so far, and puts on it the first item in order that fits between its
// ends; if none does, the stretch rises to its lower neighbour. Its work does not
// depend on how many items overlap. It knows nothing of windows.
func (p *part) skyline(order []int) []int64 {
	offsets := make([]int64, len(p.items))
	waiting := newSpanTree(p.items, order)
	outline := btree.NewG(8, (*stretch).lowerThan)
	// Each stretch is found from both of its ends.
	starting, ending := make([]*stretch, p.sections+1), make([]*stretch, p.sections+1)
	remove := func(s *stretch) {
		starting[s.lo], ending[s.hi] = nil, nil
		outline.Delete(s)
	}
	add := func(s stretch) {
		if s.lo == s.hi {
			return
		}
		if left := ending[s.lo]; left != nil && left.height == s.height {
			remove(left)
			s.lo = left.lo
		}
		if right := starting[s.hi]; right != nil && right.height == s.height {
			remove(right)
			s.hi = right.hi
		}
		starting[s.lo], ending[s.hi] = &s, &s
		outline.ReplaceOrInsert(&s)
	}
	add(stretch{hi: p.sections})
	for left := len(order); left > 0; {
		s, _ := outline.Min()
		remove(s)
		rank := waiting.take(s.lo, s.hi)
		if rank == len(order) {
			wall := int64(Never)
			for _, neighbour := range []*stretch{ending[s.lo], starting[s.hi]} {
				if neighbour != nil {
					wall = min(wall, neighbour.height)
				}
			}
			add(stretch{s.lo, s.hi, wall})
			continue
		}
		i := order[rank]
		it := &p.items[i]
		offsets[i] = it.lowestFrom(s.height)
		add(stretch{s.lo, it.lo, s.height})
		add(stretch{it.hi, s.hi, s.height})
		add(stretch{it.lo, it.hi, offsets[i] + it.padded})
		left--
	}
	return offsets
}

type stretch struct {
	lo, hi int
	height int64
}

func (s *stretch) lowerThan(o *stretch) bool {
	return s.height < o.height || s.height == o.height && s.lo < o.lo
}

// A spanTree finds the best-ranked span within a range. It is a k-d tree over the
// spans' two ends; node n has the children 2n and 2n+1.
type spanTree struct {
	nodes []spanNode
	leaf  []int // by rank
}

// A spanNode sums up the spans under it that have not been taken.
type spanNode struct {
	rank         int // the best
	maxLo, minHi int
}

func newSpanTree(items []Item, order []int) *spanTree {
	t := &spanTree{nodes: make([]spanNode, 4*len(order)), leaf: make([]int, len(order))}
	spans := make([]spanNode, len(order))
	for rank, i := range order {
		spans[rank] = spanNode{rank, items[i].lo, items[i].hi}
	}
	t.build(1, spans, true)
	return t
}

func (t *spanTree) build(n int, spans []spanNode, byLo bool) {
	if len(spans) == 1 {
		t.nodes[n], t.leaf[spans[0].rank] = spans[0], n
		return
	}
	slices.SortFunc(spans, func(a, b spanNode) int {
		if byLo {
			return cmp.Compare(a.maxLo, b.maxLo)
		}
		return cmp.Compare(a.minHi, b.minHi)
	})
	t.build(2*n, spans[:len(spans)/2], !byLo)
	t.build(2*n+1, spans[len(spans)/2:], !byLo)
	t.sum(n)
}

func (t *spanTree) sum(n int) {
	a, b := t.nodes[2*n], t.nodes[2*n+1]
	t.nodes[n] = spanNode{min(a.rank, b.rank), max(a.maxLo, b.maxLo), min(a.minHi, b.minHi)}
}

// take removes and returns the best rank among the spans from lo up to hi, or the
// number of ranks if there is none.
func (t *spanTree) take(lo, hi int) int {
	rank := t.best(1, lo, hi, len(t.leaf))
	if rank < len(t.leaf) {
		n := t.leaf[rank]
		t.nodes[n] = spanNode{rank: len(t.leaf), maxLo: -1, minHi: math.MaxInt}
		for n /= 2; n > 0; n /= 2 {
			t.sum(n)
		}
	}
	return rank
}

func (t *spanTree) best(n, lo, hi, rank int) int {
	node := t.nodes[n]
	if node.rank >= rank || node.maxLo < lo || node.minHi > hi {
		return rank
	}
	if own := t.nodes[t.leaf[node.rank]]; own.maxLo >= lo && own.minHi <= hi {
		return node.rank
	}
	return t.best(2*n+1, lo, hi, t.best(2*n, lo, hi, rank))
}
