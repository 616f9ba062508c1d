package solver

import (
	"cmp"
	"slices"
)

// firstFit takes the items in the given order, pinned ones first, and puts each
// into the lowest gap that holds it. Its work grows with the pairs that overlap.
func (p *part) firstFit(order []int) []int64 {
	offsets := make([]int64, len(p.items))
	// reach is a tree over the items, which are sorted by lo. A node holds the
	// greatest hi among the placed items under it.
	leaves := 1
	for leaves < len(p.items) {
		leaves *= 2
	}
	reach := make([]int, 2*leaves)
	type block struct{ start, end int64 }
	var taken []block
	var collect func(it *Item, node, first, count int)
	collect = func(it *Item, node, first, count int) {
		switch {
		case reach[node] <= it.lo || p.items[first].lo >= it.hi:
		case count == 1:
			taken = append(taken, block{offsets[first], offsets[first] + p.items[first].Size})
		default:
			collect(it, 2*node, first, count/2)
			collect(it, 2*node+1, first+count/2, count/2)
		}
	}
	occupy := func(i int, offset int64) {
		offsets[i] = offset
		for node := leaves + i; node > 0 && offset < Never; node /= 2 {
			reach[node] = max(reach[node], p.items[i].hi)
		}
	}
	for i, it := range p.items {
		if it.pinned() {
			occupy(i, it.lowestFrom(0))
		}
	}
	for _, i := range order {
		it := &p.items[i]
		if it.pinned() {
			continue
		}
		taken = taken[:0]
		collect(it, 1, 0, leaves)
		slices.SortFunc(taken, func(a, b block) int { return cmp.Compare(a.start, b.start) })
		at := it.lowestFrom(0)
		for _, b := range taken {
			if at+it.Size <= b.start {
				break
			}
			if b.end > at {
				at = it.lowestFrom(b.end)
			}
		}
		occupy(i, at)
	}
	return offsets
}

// pairs counts the pairs of items that are live together.
func (p *part) pairs() (n int64) {
	for i, it := range p.items {
		later, _ := slices.BinarySearchFunc(p.items[i+1:], it.hi, func(o Item, hi int) int { return o.lo - hi })
		n += int64(later)
	}
	return n
}

func largestFirst(a, b *Item) int {
	return cmp.Or(cmp.Compare(b.padded, a.padded), (b.hi-b.lo)-(a.hi-a.lo))
}

func longestFirst(a, b *Item) int {
	return cmp.Or((b.hi-b.lo)-(a.hi-a.lo), cmp.Compare(b.padded, a.padded))
}
