package solver

import (
	"cmp"
	"context"
	"slices"
)

// A Result describes the best plan that was found.
type Result struct {
	Peak    int64 // at least Never if some item has no place
	Bound   int64 // from the bytes that are live at once
	Proved  int64 // no plan has a lower peak than this
	Steps   int64
	Outcome Outcome
}

// maxPairs bounds the work of first fit, over all parts.
const maxPairs = 1 << 22

// A meter counts the steps of a search.
type meter struct {
	ctx          context.Context
	steps, limit int64
}

func (m *meter) spent() bool { return m.steps >= m.limit || m.ctx.Err() != nil }

// A layout is a part with the best offsets known for it.
type layout struct {
	*part
	offsets []int64
	height  int64
	search  *search
}

func (l *layout) offer(offsets []int64) {
	if height := l.peak(offsets); l.offsets == nil || height < l.height {
		l.offsets, l.height = offsets, height
	}
}

type solver struct {
	layouts []*layout
	meter   meter
	budget  int64
	unit    int64 // divides every peak worth trying
	Result
}

// Solve writes each item's offset to offsets[Index]. With a capacity it stops at a
// plan that fits; with 0 it makes the peak as low as the budget of steps allows.
// It reorders items.
func Solve(ctx context.Context, items []Item, capacity, budget int64, offsets []int64) Result {
	s := &solver{meter: meter{ctx: ctx}, budget: budget}
	var pairs int64
	for _, p := range split(items) {
		s.layouts = append(s.layouts, &layout{part: p})
		s.Bound = max(s.Bound, p.lowerBound())
		pairs += p.pairs()
		s.unit = gcd(s.unit, p.granularity)
		for _, it := range p.items {
			s.unit = gcd(s.unit, it.Size)
		}
	}
	s.Proved = s.Bound
	for _, l := range s.layouts {
		s.runHeuristics(l, pairs <= maxPairs)
	}
	if capacity > 0 {
		s.Outcome = s.fit(min(capacity, Never/2), budget)
	} else {
		s.Outcome = s.fit(Never/2, budget)
		if s.Outcome == Fits {
			s.minimise()
		}
	}
	for _, l := range s.layouts {
		if l.hasWindows && s.Outcome == Fits && l.search != nil {
			l.compact()
		}
		for i, it := range l.items {
			offsets[it.Index] = l.offsets[i]
		}
	}
	s.measure()
	s.Steps = s.meter.steps
	return s.Result
}

// runHeuristics tries each heuristic in turn, until one reaches the lower bound.
func (s *solver) runHeuristics(l *layout, sparse bool) {
	for _, h := range []struct {
		usable bool
		place  func(order []int) []int64
		order  func(a, b *Item) int
	}{
		{sparse || l.hasWindows, l.firstFit, largestFirst},
		{!l.hasWindows, l.skyline, longestFirst},
		{!l.hasWindows, l.skyline, largestFirst},
		{sparse, l.firstFit, longestFirst},
	} {
		if h.usable && (l.offsets == nil || l.height > s.Bound && s.meter.ctx.Err() == nil) {
			l.offer(h.place(l.sorted(h.order)))
		}
	}
}

// compact moves each item, the lowest first, to the lowest gap that holds it. That
// raises none, and leaves none in a high window while a lower one has room.
func (l *layout) compact() {
	order := make([]int, len(l.items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(l.offsets[a], l.offsets[b]) })
	l.offsets = l.firstFit(order)
	l.height = l.peak(l.offsets)
}

func (s *solver) measure() {
	s.Peak = 0
	for _, l := range s.layouts {
		s.Peak = max(s.Peak, l.height)
	}
}

// fit spends at most the given steps on bringing every part within capacity.
func (s *solver) fit(capacity, steps int64) Outcome {
	if capacity < s.Proved {
		return Impossible
	}
	defer s.measure()
	s.meter.limit = s.meter.steps + min(steps, s.budget-s.meter.steps)
	for _, l := range s.layouts {
		if l.height <= capacity {
			continue
		}
		if l.descentCost()/4 > s.budget {
			return Undecided
		}
		if l.search == nil {
			l.search = newSearch(l.part, &s.meter)
		}
		offsets, outcome := l.search.fit(capacity)
		if outcome == Impossible {
			s.Proved = roundUp(capacity+1, s.unit)
		}
		if outcome != Fits {
			return outcome
		}
		l.offer(offsets)
	}
	return Fits
}

// descentCost estimates the steps that it takes the search to place each item once.
func (p *part) descentCost() int64 {
	var node int64
	for _, it := range p.items {
		node += int64(itemCost + it.hi - it.lo)
	}
	n := int64(len(p.items))
	return min(node/2, Never/n) * n
}

// minimise works in rounds of rising effort. Each tries the lowest peak that may be
// possible, which is often easy, and then bisects until a few tries have run out.
func (s *solver) minimise() {
	effort := s.budget / 64
	for _, l := range s.layouts {
		if l.height > s.Proved {
			effort = max(effort, min(l.descentCost(), s.budget/4)*4)
		}
	}
	for ; s.Peak > s.Proved; effort += min(effort, s.budget-effort) {
		before := s.meter.steps
		target, hard := s.Proved, s.Proved
		for misses := 0; misses < 4 && hard < s.Peak; {
			switch s.fit(target, effort) {
			case Undecided:
				misses++
				hard = target + s.unit
			case Impossible:
				hard = s.Proved
			}
			target = hard + (s.Peak-hard)/2/s.unit*s.unit
		}
		if s.meter.steps == before {
			return
		}
	}
}
