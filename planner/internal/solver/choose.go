package solver

import (
	"cmp"
	"math"
	"slices"
)

// A choice lists the ways to fill the spot at height in some sections of a valley:
// a level stretch whose neighbours are higher.
type choice struct {
	valley       zone
	height       int64
	sections     []int // one, or all those of the valley that no item can fill
	items        []int // the most promising first
	mayStayEmpty bool
	next         int64 // if the spot stays empty, nothing lies there below this
}

// choose returns the choice that has the fewest alternatives, the least room and the most activity.
func (s *search) choose(g group) choice {
	var best choice
	var section int
	bestCost := int64(math.MaxInt64)
	waiting := s.waiting
	for lo, hi := g.lo, 0; lo < g.hi; lo = hi {
		c := choice{height: s.level[lo], next: Never}
		for hi = lo; hi < g.hi && s.level[hi] == c.height; hi++ {
			s.scratch[hi] = 0
		}
		c.valley = zone{lo, hi}
		if lo > g.lo {
			c.next = s.level[lo-1]
		}
		if hi < g.hi {
			c.next = min(c.next, s.level[hi])
		}
		if c.next < c.height {
			continue
		}
		for ; len(waiting) > 0 && s.items[waiting[0]].lo < hi; waiting = waiting[1:] {
			s.consider(&c, waiting[0])
		}
		for k := lo; k < hi; k++ {
			if s.scratch[k] == 0 {
				c.sections = append(c.sections, k)
			}
		}
		if c.sections != nil {
			c.items, c.mayStayEmpty = nil, c.next < Never
			return c
		}
		for k := lo; k < hi; k++ {
			alternatives := s.scratch[k] - 1
			if c.next+s.left[k] <= s.ceiling {
				alternatives++
			}
			room := (s.ceiling-s.left[k])/(s.ceiling/1024+1) + 10
			if cost := alternatives * room << 20 / (activityUnit + s.activity[k]); cost < bestCost {
				best, section, bestCost = c, k, cost
			}
		}
	}
	best.sections = []int{section}
	best.mayStayEmpty = best.next+s.left[section] <= s.ceiling
	best.items = slices.DeleteFunc(best.items, func(i int) bool { return section < s.items[i].lo || section >= s.items[i].hi })
	slices.SortStableFunc(best.items, func(a, b int) int { return cmp.Compare(s.priority(g, &best, b), s.priority(g, &best, a)) })
	return best
}

// consider adds item i to c if it may lie on the valley's floor, and counts it in scratch.
func (s *search) consider(c *choice, i int) {
	it := &s.items[i]
	switch {
	case !c.valley.contains(it.zone):
	case s.earliest[i] > c.height: // by its alignment, its windows or a floor in the valley
		c.next = min(c.next, s.earliest[i])
	case s.rest[i] == c.height && !s.outOfOrder(i):
		c.items = append(c.items, i)
		c.next = min(c.next, c.height+it.padded)
		for k := it.lo; k < it.hi; k++ {
			s.scratch[k]++
		}
	}
}

// outOfOrder reports whether dropping item i now would give a plan that is also
// reached with two items swapped: two identical ones, or two of one span that lie one on the other.
func (s *search) outOfOrder(i int) bool {
	if s.sameAsPrevious[i] && s.offsets[i-1] < 0 {
		return true
	}
	it := &s.items[i]
	under := s.owner[it.lo]
	if under < 0 || s.score[under] >= s.score[i] {
		return false
	}
	other := &s.items[under]
	loose := func(it *Item) bool { return it.Windows == nil && s.granularity%it.Align == 0 }
	return other.zone == it.zone && loose(it) && loose(other) && other.padded-other.Size == it.padded-it.Size
}

// priority adds to an item's score for keeping the outline simple: for each end of
// the valley that it reaches, and again if its top is then flush with the wall.
func (s *search) priority(g group, c *choice, i int) int64 {
	const bonus = 3 * doubling
	it, score := &s.items[i], s.score[i]
	if it.lo == c.valley.lo {
		score += bonus
		if it.lo > g.lo && s.level[it.lo-1] == c.height+it.padded {
			score += bonus
		}
	}
	if it.hi == c.valley.hi {
		score += bonus
		if it.hi < g.hi && s.level[it.hi] == c.height+it.padded {
			score += bonus
		}
	}
	return score
}
