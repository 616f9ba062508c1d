package planner

// The validators use nothing of the solver's, so that one mistake cannot both
// make a bad plan and pass it.

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/google/btree"
)

// ErrInvalidPlan is wrapped by every error of the validators.
var ErrInvalidPlan = errors.New("invalid memory plan")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidPlan, fmt.Sprintf(format, args...))
}

// Validate checks that offsets keep every buffer aligned, at its pin, within the
// capacity and clear of every buffer that is live at the same time.
func Validate(p Problem, offsets []int64) error {
	if len(offsets) != len(p.Buffers) {
		return invalid("%d offsets for %d buffers", len(offsets), len(p.Buffers))
	}
	var nonEmpty []int // an empty buffer collides with nothing
	for i, b := range p.Buffers {
		switch at := offsets[i]; {
		case b.Lower >= b.Upper:
			return invalid("%q has the empty lifetime [%d, %d)", b.ID, b.Lower, b.Upper)
		case at < 0 || b.Size < 0 || b.Size > math.MaxInt64-at:
			return invalid("%q has %d bytes at offset %d", b.ID, b.Size, at)
		case b.Alignment > 1 && at%b.Alignment != 0:
			return invalid("%q lies at %d, which is not a multiple of %d", b.ID, at, b.Alignment)
		case b.Pinned && at != b.Offset:
			return invalid("%q lies at %d but is pinned to %d", b.ID, at, b.Offset)
		case p.Capacity != 0 && at+b.Size > p.Capacity:
			return invalid("%q ends at %d, past the capacity of %d", b.ID, at+b.Size, p.Capacity)
		case b.Size > 0:
			nonEmpty = append(nonEmpty, i)
		}
	}
	slices.SortStableFunc(nonEmpty, func(a, b int) int { return cmp.Compare(offsets[a], offsets[b]) })
	lifetimes := make([]Lifetime, len(nonEmpty))
	for rank, i := range nonEmpty {
		lifetimes[rank] = p.Buffers[i].Lifetime
	}
	return eachNeighbour(lifetimes, func(low, high int, time int64) error {
		a, b := nonEmpty[low], nonEmpty[high]
		if offsets[a]+p.Buffers[a].Size > offsets[b] {
			return invalid("%q and %q share the byte at %d at time %d", p.Buffers[a].ID, p.Buffers[b].ID, offsets[b], time)
		}
		return nil
	})
}

// validate checks that s is safe whatever the sizes are: of any two buffers that
// are live at once, one lies above the other. lifetimes is in the order of s.
func (s Stacking) validate(lifetimes []Lifetime) error {
	direct := map[[2]int]bool{}
	for i, below := range s {
		for _, j := range below {
			if j < 0 || j >= i {
				return invalid("buffer %d rests on %d, which is not an earlier buffer", i, j)
			}
			direct[[2]int{j, i}] = true
		}
	}
	visited := make([]int, len(s))
	walk := 0
	return eachNeighbour(lifetimes, func(low, high int, time int64) error {
		if direct[[2]int{low, high}] {
			return nil
		}
		walk++
		for queue := []int{high}; len(queue) > 0; queue = queue[1:] {
			for _, j := range s[queue[0]] {
				if j == low {
					return nil
				}
				if j > low && visited[j] != walk {
					visited[j] = walk
					queue = append(queue, j)
				}
			}
		}
		return invalid("buffers %d and %d are both live at time %d, and neither lies above the other", low, high, time)
	})
}

// eachNeighbour sweeps through time and visits every two buffers that are live
// together with no live buffer between them in index. "Lies above" is transitive,
// so what holds for these few pairs holds for all.
func eachNeighbour(lifetimes []Lifetime, visit func(low, high int, time int64) error) error {
	type event struct {
		time   int64
		buffer int
	}
	events := make([]event, 0, 2*len(lifetimes))
	for i, l := range lifetimes {
		events = append(events, event{l.Lower, i}, event{l.Upper, i})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.time, b.time) })

	live := btree.NewOrderedG[int](8)
	for len(events) > 0 {
		now, n := events[0].time, 0
		for ; n < len(events) && events[n].time == now; n++ {
			if i := events[n].buffer; lifetimes[i].Lower == now {
				live.ReplaceOrInsert(i)
			} else {
				live.Delete(i)
			}
		}
		for _, e := range events[:n] {
			// A buffer that has ended makes one new pair of neighbours, and one that has begun makes two.
			run := make([]int, 0, 3)
			upToNeighbour := func(i int) bool {
				run = append(run, i)
				return i == e.buffer
			}
			live.DescendLessOrEqual(e.buffer-1, upToNeighbour)
			live.AscendGreaterOrEqual(e.buffer, upToNeighbour)
			for k := 1; k < len(run); k++ {
				if err := visit(run[k-1], run[k], now); err != nil {
					return err
				}
			}
		}
		events = events[n:]
	}
	return nil
}
