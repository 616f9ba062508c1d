package solver

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// A search decides whether a part fits a capacity.
//
// If any plan fits, then so does one in which no item can move down. The search
// builds only such plans, from the bottom: it picks a section in a valley of the
// outline, and tries each item that could lie there, then leaving the spot empty.
//
// It borrows from SAT solvers. Backjumping: a dead end comes with a zone, a range of
// sections whose state is enough to cause it, and choices that changed nothing in the
// zone are not retried. Restarts: it starts again often, with randomised scores.
// Activity: it turns first to the sections where it has failed lately.
//
// All arithmetic is on integers, so every machine makes the same choices.
type search struct {
	*part
	meter    *meter
	capacity int64
	ceiling  int64 // the most that a padded end can be

	// The state, which trail can undo.
	offsets []int64 // by item; -1 while it waits
	floor   []int64 // by section: no waiting item may lie lower
	top     []int64 // by section: the end of the highest placed item
	owner   []int   // by section: that item, or -1
	left    []int64 // by section: the bytes not yet placed
	trail   []change

	// What propagate works out from the state.
	rest       []int64 // by item: where it would come to rest if dropped now
	earliest   []int64 // by item: the lowest offset that it can still get
	level      []int64 // by section: the lowest of its items' earliest
	waiting    []int   // the items of this descent that are not placed
	byEarliest []int   // the same, highest earliest first
	scratch    []int64 // by section

	// What guides the choices.
	activity       []int64 // by section: recent dead ends
	score          []int64 // by item: higher is tried first
	sameAsPrevious []bool  // by item: it can swap places with the one before
	random         *rand.PCG
	restarts       int
	nodes          int // that this descent may still visit
}

// A zone is the sections from lo up to hi.
type zone struct{ lo, hi int }

func (z zone) meets(o zone) bool    { return z.lo < o.hi && o.lo < z.hi }
func (z zone) contains(o zone) bool { return z.lo <= o.lo && o.hi <= z.hi }
func (z zone) join(o zone) zone     { return zone{min(z.lo, o.lo), max(z.hi, o.hi)} }

// A change records what a section held before.
type change struct {
	section, owner   int
	floor, top, left int64
}

// An Outcome says how a search ended.
type Outcome int

// The outcomes of a search.
const (
	Fits Outcome = iota
	Impossible
	Undecided
)

func newSearch(p *part, m *meter) *search {
	byItem := func() []int64 { return make([]int64, len(p.items)) }
	bySection := func() []int64 { return make([]int64, p.sections) }
	s := &search{
		part: p, meter: m, random: rand.NewPCG(0, 0),
		offsets: slices.Repeat([]int64{-1}, len(p.items)), owner: slices.Repeat([]int{-1}, p.sections),
		floor: bySection(), top: bySection(), left: slices.Clone(p.load),
		rest: byItem(), earliest: byItem(), level: bySection(), scratch: bySection(),
		activity: bySection(), score: byItem(), sameAsPrevious: make([]bool, len(p.items)),
	}
	for i := 1; i < len(p.items); i++ {
		s.sameAsPrevious[i] = compareShapes(p.items[i-1], p.items[i]) == 0
	}
	return s
}

// fit looks for offsets within capacity until the meter runs out.
func (s *search) fit(capacity int64) ([]int64, Outcome) {
	var padding int64
	for _, it := range s.items {
		padding = max(padding, it.padded-it.Size)
	}
	s.capacity, s.ceiling = capacity, (capacity+padding)/s.granularity*s.granularity
	defer s.undo(0)
	for !s.meter.spent() {
		s.restart()
		if _, ok := s.descend(0, len(s.items)); ok {
			return slices.Clone(s.offsets), Fits
		}
		if !s.stopped() {
			return nil, Impossible
		}
	}
	return nil, Undecided
}

func (s *search) stopped() bool { return s.nodes < 0 || s.meter.spent() }

// doubling is the score of being twice as long or large, and activityUnit the activity added by one dead end.
const (
	doubling     = 1 << 10
	activityUnit = 16
)

// restart prefers long items and large areas by turns. Its limits follow Luby's
// sequence, which has no bound, so some descent can always finish.
func (s *search) restart() {
	s.restarts++
	s.nodes = 2 * len(s.items) * luby(s.restarts)
	for i, it := range s.items {
		if s.sameAsPrevious[i] {
			s.score[i] = s.score[i-1]
			continue
		}
		s.score[i] = log2(int64(it.hi-it.lo)) + int64(s.random.Uint64()%doubling)
		if s.restarts%2 == 0 {
			s.score[i] += log2(it.padded / s.granularity)
		}
	}
	for k := range s.activity {
		s.activity[k] /= 2
	}
}

// luby returns term i, counted from 1, of 1 1 2 1 1 2 4 1 1 2 1 1 2 4 8 ...
func luby(i int) int {
	half := 1 << (bits.Len(uint(i)) - 1)
	if i == 2*half-1 {
		return half
	}
	return luby(i - half + 1)
}

// log2 returns about doubling times the logarithm of n.
func log2(n int64) int64 {
	whole := bits.Len64(uint64(n)) - 1
	return int64(whole)*doubling + int64(uint64(n)<<(64-whole)/(1<<64/doubling))
}

// descend places the waiting items among those from first up to last, which
// overlap no other waiting item. If it cannot, it leaves the state as it was.
func (s *search) descend(first, last int) (why zone, ok bool) {
	s.nodes--
	if s.stopped() {
		return zone{}, false
	}
	if why, ok := s.propagate(first, last); !ok {
		return why, false
	}
	groups := s.groups()
	if len(groups) == 1 {
		return s.branch(groups[0])
	}
	// The likeliest to fail goes first.
	slices.SortStableFunc(groups, func(a, b group) int {
		return cmp.Compare(slices.Max(s.activity[b.lo:b.hi]), slices.Max(s.activity[a.lo:a.hi]))
	})
	mark := len(s.trail)
	for _, g := range groups {
		if why, ok := s.descend(g.first, g.last); !ok {
			s.undo(mark)
			return why, false
		}
	}
	return zone{}, true
}

// A group is the waiting items from first up to last, which overlap no others.
type group struct {
	first, last int
	zone
}

func (s *search) groups() (groups []group) {
	for _, i := range s.waiting {
		it := &s.items[i]
		if len(groups) == 0 || it.lo >= groups[len(groups)-1].hi {
			groups = append(groups, group{first: i, zone: it.zone})
		}
		g := &groups[len(groups)-1]
		g.last, g.hi = i+1, max(g.hi, it.hi)
	}
	return groups
}

// branch tries every way to fill one spot.
func (s *search) branch(g group) (why zone, ok bool) {
	c := s.choose(g)
	mark := len(s.trail)
	why = c.valley
	// try goes on from a change to the given sections, and reports whether to stop trying others.
	try := func(changed zone) bool {
		var cause zone
		cause, ok = s.descend(g.first, g.last)
		if ok {
			return true
		}
		s.undo(mark)
		if !cause.meets(changed) {
			why = cause
			return true
		}
		why = why.join(cause)
		return s.stopped()
	}
	for _, i := range c.items {
		s.place(i, c.height)
		if try(s.items[i].zone) {
			return why, ok
		}
	}
	if c.mayStayEmpty {
		for _, k := range c.sections {
			s.record(k)
			s.floor[k] = c.next
		}
		if try(zone{c.sections[0], c.sections[len(c.sections)-1] + 1}) {
			return why, ok
		}
	}
	// There were no other ways because the items that leave the valley lie higher.
	return why.join(s.explain(g.first, g.last, c.valley, c.next)), false
}

func (s *search) record(k int) {
	s.trail = append(s.trail, change{k, s.owner[k], s.floor[k], s.top[k], s.left[k]})
}

func (s *search) place(i int, offset int64) {
	it := &s.items[i]
	s.offsets[i] = offset
	for k := it.lo; k < it.hi; k++ {
		s.record(k)
		s.owner[k], s.floor[k], s.top[k] = i, offset+it.padded, offset+it.padded
		s.left[k] -= it.padded
	}
}

func (s *search) undo(mark int) {
	for _, c := range slices.Backward(s.trail[mark:]) {
		k := c.section
		if s.owner[k] != c.owner {
			s.offsets[s.owner[k]] = -1
		}
		s.owner[k], s.floor[k], s.top[k], s.left[k] = c.owner, c.floor, c.top, c.left
	}
	s.trail = s.trail[:mark]
}
