// Package solver finds offsets for items: first by heuristics, then by an exact
// search. It trusts its input, which package planner has checked.
package solver

import (
	"cmp"
	"slices"
)

// An Item is a buffer that is not empty.
type Item struct {
	Index        int // in the caller's list
	ID           string
	Lower, Upper int64
	Size, Align  int64
	Windows      []Window // if any, in rising order: it must lie within one

	zone         // the sections in which it is live
	padded int64 // Size, rounded up to its part's granularity
}

// A Window is the addresses from Start up to End. Start suits the item's alignment.
type Window struct {
	Start, End int64
}

// Never is the offset of an item that has no place. It is above all real offsets,
// and adding a real one to it does not overflow.
const Never = 1 << 62

// lowestFrom returns the lowest offset from at upwards that the item may have, or Never.
func (it *Item) lowestFrom(at int64) int64 {
	at = roundUp(at, it.Align)
	if it.Windows == nil {
		return at
	}
	for _, w := range it.Windows {
		at = max(at, w.Start)
		if at+it.Size <= w.End {
			return at
		}
	}
	return Never
}

func (it *Item) pinned() bool {
	return len(it.Windows) == 1 && it.Windows[0].End-it.Windows[0].Start == it.Size
}

// A part is an independent subproblem: items connected by overlapping lifetimes, in a canonical
// order. Its time is cut into sections, one for each largest set of items that
// are live together.
type part struct {
	items       []Item
	sections    int
	granularity int64   // divides every offset worth trying
	hasWindows  bool    // some item has windows
	load        []int64 // the padded bytes that are live in each section
}

// split sorts items into parts, which are in a canonical order too.
func split(items []Item) (parts []*part) {
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(a.Lower, b.Lower) })
	for len(items) > 0 {
		n, end := 1, items[0].Upper
		for ; n < len(items) && items[n].Lower < end; n++ {
			end = max(end, items[n].Upper)
		}
		parts = append(parts, newPart(items[:n]))
		items = items[n:]
	}
	slices.SortStableFunc(parts, func(a, b *part) int { return compareLists(a.items, b.items) })
	return parts
}

func newPart(items []Item) *part {
	p := &part{items: items}
	p.cutSections()
	p.canonicalise()
	p.findGranularity()
	p.load = make([]int64, p.sections+1)
	for i := range p.items {
		it := &p.items[i]
		it.padded = roundUp(it.Size, p.granularity)
		p.load[it.lo] += it.padded
		p.load[it.hi] -= it.padded
	}
	p.load = p.load[:p.sections]
	for s := 1; s < p.sections; s++ {
		p.load[s] += p.load[s-1]
	}
	return p
}

// findGranularity takes the GCD of the alignments or, if they are all equal, of the aligned sizes and the windows' starts.
func (p *part) findGranularity() {
	var coarse int64
	for _, it := range p.items {
		p.granularity = gcd(p.granularity, it.Align)
		coarse = gcd(coarse, roundUp(it.Size, it.Align))
		for _, w := range it.Windows {
			p.hasWindows = true
			coarse = gcd(coarse, w.Start)
		}
	}
	if !slices.ContainsFunc(p.items, func(it Item) bool { return it.Align != p.granularity }) {
		p.granularity = coarse
	}
}

// cutSections ends a section wherever an item ends after another has begun.
// The items are sorted by Lower.
func (p *part) cutSections() {
	ending := p.sorted(func(a, b *Item) int { return cmp.Compare(a.Upper, b.Upper) })
	next := 0
	for _, i := range ending {
		before := next
		for ; next < len(p.items) && p.items[next].Lower < p.items[i].Upper; next++ {
			p.items[next].lo = p.sections
		}
		if next > before {
			p.sections++
		}
		p.items[i].hi = p.sections
	}
}

// canonicalise sorts the items, and mirrors time if they then sort lower. Nothing that
// follows can depend on the caller's order of rows or direction of time.
func (p *part) canonicalise() {
	mirror := slices.Clone(p.items)
	for i, it := range p.items {
		mirror[i].lo, mirror[i].hi = p.sections-it.hi, p.sections-it.lo
	}
	for _, items := range [][]Item{p.items, mirror} {
		slices.SortFunc(items, func(a, b Item) int {
			if c := compareShapes(a, b); c != 0 {
				return c
			}
			return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Index, b.Index))
		})
	}
	if compareLists(mirror, p.items) < 0 {
		p.items = mirror
	}
}

func compareLists(a, b []Item) int {
	if c := slices.CompareFunc(a, b, compareShapes); c != 0 {
		return c
	}
	return slices.CompareFunc(a, b, func(a, b Item) int { return cmp.Compare(a.ID, b.ID) })
}

// compareShapes returns 0 for items that can swap places in any plan.
func compareShapes(a, b Item) int {
	if c := cmp.Or(a.lo-b.lo, b.hi-a.hi, cmp.Compare(b.Size, a.Size), cmp.Compare(b.Align, a.Align)); c != 0 {
		return c
	}
	return slices.CompareFunc(a.Windows, b.Windows, func(a, b Window) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End))
	})
}

// sorted returns the indexes of the items in the given order, and otherwise in their own.
func (p *part) sorted(compare func(a, b *Item) int) []int {
	order := make([]int, len(p.items))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(compare(&p.items[a], &p.items[b]), a-b) })
	return order
}

// peak returns the highest end of the items at the given offsets.
func (p *part) peak(offsets []int64) (peak int64) {
	for i, it := range p.items {
		peak = max(peak, offsets[i]+it.Size)
	}
	return peak
}

// lowerBound returns the most bytes that a section needs, or the highest pinned end.
func (p *part) lowerBound() (bound int64) {
	// The topmost item of a section needs no padding; suppose it has the most.
	padding := func(it *Item) int64 { return it.padded - it.Size }
	most := NewCanvas(p.sections)
	for _, i := range p.sorted(func(a, b *Item) int { return cmp.Compare(padding(a), padding(b)) }) {
		it := &p.items[i]
		most.Paint(it.lo, it.hi, i)
		bound = max(bound, it.lowestFrom(0)+it.Size)
	}
	for s, load := range p.load {
		bound = max(bound, load-padding(&p.items[most.colour[most.starts.atOrBefore(s)]]))
	}
	return bound
}

func roundUp(n, unit int64) int64 {
	if unit == 1 {
		return n
	}
	return n + (unit-n%unit)%unit
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
