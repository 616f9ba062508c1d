package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/planner/internal/solver"
)

// The default budgets. Missing a capacity is worse than missing the smallest
// arena, so that search may take longer.
const (
	minimiseBudget = 1 << 28
	fitBudget      = 1 << 32
)

// Options tune [Solve]. The zero value is the default.
type Options struct {
	// Budget is how many steps the exact search may take; a step is a few
	// nanoseconds. With 0 it is 2^28, or 2^32 if there is a capacity to meet. A
	// negative budget leaves only the heuristics.
	Budget int64
}

// The two reasons why a plan may not fit its capacity.
var (
	ErrInfeasible = errors.New("the buffers cannot fit")
	ErrBudget     = errors.New("the search ran out of budget")
)

// bytesPerBuffer is about what the solver needs at its peak, as measured on a million buffers.
const bytesPerBuffer = 800

// Solve places the buffers of p: by heuristics, and if those fall short, by an
// exact search. The plan has passed [Validate]. It is the same on every machine,
// for every order of buffers with distinct IDs, and with time reversed.
//
// If the plan does not fit p.Capacity, the error wraps [ErrInfeasible] or
// [ErrBudget], and the solution is the best one found.
func Solve(ctx context.Context, p Problem, o Options) (Solution, error) {
	if err := p.check(); err != nil {
		return Solution{}, err
	}
	if err := p.checkPins(); err != nil {
		return Solution{}, err
	}
	if err := memory.Check(bytesPerBuffer * int64(len(p.Buffers))); err != nil {
		return Solution{}, fmt.Errorf("planning %d buffers: %w", len(p.Buffers), err)
	}
	s, r, err := solve(ctx, p, nil, o)
	if err != nil {
		return Solution{}, err
	}
	switch r.Outcome {
	case solver.Undecided:
		return s, fmt.Errorf("%w after %d steps: the best plan needs %d bytes, %d more than the capacity of %d, but one that fits may exist",
			ErrBudget, s.Steps, s.Peak, s.Peak-p.Capacity, p.Capacity)
	case solver.Impossible:
		return s, p.capacityError(r.Proved)
	}
	return s, nil
}

// solve takes a checked problem and, if not nil, the windows of each buffer.
func solve(ctx context.Context, p Problem, windows [][]solver.Window, o Options) (Solution, solver.Result, error) {
	offsets := make([]int64, len(p.Buffers))
	var items []solver.Item
	for i, b := range p.Buffers {
		it := solver.Item{Index: i, ID: b.ID, Lower: b.Lower, Upper: b.Upper, Size: b.Size, Align: max(b.Alignment, 1)}
		if b.Pinned {
			it.Windows = []solver.Window{{Start: b.Offset, End: b.Offset + b.Size}}
		} else if windows != nil {
			it.Windows = windows[i]
		}
		if b.Size > 0 {
			items = append(items, it)
		} else if it.Windows != nil {
			offsets[i] = it.Windows[0].Start
		}
	}
	budget := cmp.Or(o.Budget, minimiseBudget)
	if p.Capacity > 0 {
		budget = cmp.Or(o.Budget, fitBudget)
	}
	r := solver.Solve(ctx, items, p.Capacity, max(budget, 0), offsets)
	err := ctx.Err()
	if err == nil && r.Peak < solver.Never {
		if r.Outcome != solver.Fits {
			p.Capacity = 0
		}
		err = Validate(p, offsets)
	}
	return Solution{Offsets: offsets, Peak: r.Peak, LowerBound: r.Bound, Optimal: r.Peak <= r.Proved, Steps: r.Steps}, r, err
}

// checkPins refuses pins that collide or lie past the capacity.
func (p Problem) checkPins() error {
	pins := Problem{Capacity: p.Capacity}
	var offsets []int64
	for _, b := range p.Buffers {
		if b.Pinned {
			pins.Buffers, offsets = append(pins.Buffers, b), append(offsets, b.Offset)
		}
	}
	if err := Validate(pins, offsets); err != nil {
		return fmt.Errorf("%w where they are pinned: %w", ErrInfeasible, err)
	}
	return nil
}

// capacityError says by how much and where p misses its capacity, given that it needs at least need bytes.
func (p Problem) capacityError(need int64) error {
	time, bytes, live := p.fullest()
	const named = 3
	var largest []string
	for _, i := range live[:min(len(live), named)] {
		largest = append(largest, fmt.Sprintf("%q (%d)", p.Buffers[i].ID, p.Buffers[i].Size))
	}
	if len(live) > named {
		largest = append(largest, strconv.Itoa(len(live)-named)+" more")
	}
	where := fmt.Sprintf("%d bytes are live at time %d: %s", bytes, time, strings.Join(largest, ", "))
	if bytes < need {
		where = "every placement leaves gaps; " + where
	}
	return fmt.Errorf("%w: they need at least %d bytes, %d more than the capacity of %d; %s", ErrInfeasible, need, need-p.Capacity, p.Capacity, where)
}

// A load is how many bytes are live from a time until the next load's.
type load struct{ time, bytes int64 }

func (p Problem) loads() (loads []load) {
	changes := make([]load, 0, 2*len(p.Buffers))
	for _, b := range p.Buffers {
		changes = append(changes, load{b.Lower, b.Size}, load{b.Upper, -b.Size})
	}
	slices.SortFunc(changes, func(a, b load) int { return cmp.Compare(a.time, b.time) })
	var bytes int64
	for i, c := range changes {
		bytes += c.bytes
		if i+1 == len(changes) || changes[i+1].time != c.time {
			loads = append(loads, load{c.time, bytes})
		}
	}
	return loads
}

// fullest returns the first time at which the most bytes are live, and the
// buffers that hold them, the largest first.
func (p Problem) fullest() (time, bytes int64, live []int) {
	for _, l := range p.loads() {
		if l.bytes > bytes {
			time, bytes = l.time, l.bytes
		}
	}
	for i, b := range p.Buffers {
		if b.Size > 0 && b.Lower <= time && time < b.Upper {
			live = append(live, i)
		}
	}
	slices.SortStableFunc(live, func(a, b int) int {
		return cmp.Or(cmp.Compare(p.Buffers[b].Size, p.Buffers[a].Size), cmp.Compare(p.Buffers[a].ID, p.Buffers[b].ID))
	})
	return time, bytes, live
}
