package solver

import (
	"cmp"
	"slices"
)

// itemCost is how many steps a look at an item costs beside those at its sections.
const itemCost = 16

// propagate works out how low each waiting item can lie, and finds dead ends.
func (s *search) propagate(first, last int) (why zone, ok bool) {
	s.waiting = s.waiting[:0]
	s.meter.steps += int64(last - first)
	for i := first; i < last; i++ {
		if s.offsets[i] >= 0 {
			continue
		}
		it := &s.items[i]
		s.meter.steps += int64(itemCost + it.hi - it.lo)
		var floor, top int64
		for k := it.lo; k < it.hi; k++ {
			floor, top = max(floor, s.floor[k]), max(top, s.top[k])
			s.scratch[k] = 0
		}
		s.rest[i], s.earliest[i] = it.lowestFrom(top), it.lowestFrom(floor)
		s.waiting = append(s.waiting, i)
	}

	// The items of a section that cannot lie below some offset must fit above it.
	s.byEarliest = append(s.byEarliest[:0], s.waiting...)
	slices.SortFunc(s.byEarliest, func(a, b int) int {
		if s.earliest[a] == s.earliest[b] {
			return a - b
		}
		return cmp.Compare(s.earliest[b], s.earliest[a])
	})
	for _, i := range s.byEarliest {
		it, at := &s.items[i], s.earliest[i]
		for k := it.lo; k < it.hi; k++ {
			s.level[k] = at
			s.scratch[k] += it.padded
			if at+s.scratch[k] > s.ceiling {
				s.activity[k] += activityUnit
				return s.explain(first, last, zone{k, k + 1}, at), false
			}
		}
		if at+it.Size > s.capacity {
			return it.zone, false
		}
	}

	// An item that fits into a spot that will stay empty could move down.
	for _, i := range s.waiting {
		it := &s.items[i]
		if end := s.rest[i] + it.padded; end <= s.earliest[i] && end <= slices.Min(s.level[it.lo:it.hi]) {
			return s.explain(first, last, it.zone, end), false
		}
	}
	return zone{}, true
}

// explain widens core until, for each waiting item in core that cannot lie below
// height, it holds a section whose floor shows that.
func (s *search) explain(first, last int, core zone, height int64) zone {
	why := core
	s.meter.steps += int64(last - first)
	for i := first; i < last && s.items[i].lo < core.hi; i++ {
		it := &s.items[i]
		if s.offsets[i] >= 0 || !core.meets(it.zone) || why.contains(it.zone) {
			continue
		}
		s.meter.steps += int64(it.hi - it.lo)
		shows := func(floor int64) bool { return it.lowestFrom(floor) >= height }
		if shows(slices.Max(s.floor[max(it.lo, why.lo):min(it.hi, why.hi)])) {
			continue
		}
		for left, right := why.lo-1, why.hi; left >= it.lo || right < it.hi; left, right = left-1, right+1 {
			if left >= it.lo && shows(s.floor[left]) {
				why.lo = left
				break
			}
			if right < it.hi && shows(s.floor[right]) {
				why.hi = right + 1
				break
			}
		}
	}
	return why
}
