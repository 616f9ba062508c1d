package planner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/planner/internal/solver"
)

// A Layout places the tensors of a graph.
type Layout struct {
	Locations []Location // one for each tensor
	Peaks     []int64    // the bytes used of each memory
}

// A Location is where a tensor lies. If it is not planned, Memory is -1 and Offset
// counts from the start of its root.
type Location struct {
	Memory int
	Offset int64
}

// Solve places every planned tensor, honouring sizes, pins and blocklists. No
// buffer is left in a memory while one that comes earlier has a gap for it. If
// there is no layout, the error wraps [ErrInfeasible] or [ErrBudget].
func (c *Constraints) Solve(ctx context.Context, o Options) (Layout, error) {
	p, roots := c.Problem()
	for i, t := range roots {
		if pin := c.nodes[t].pin; pin >= 0 {
			b := &p.Buffers[i]
			b.Pinned, b.Offset, b.Alignment = true, pin, c.rules.Alignment
		}
	}
	banks, err := c.banks(p)
	if err != nil {
		return Layout{}, err
	}
	windows, err := c.allowedWindows(p, roots, banks)
	if err != nil {
		return Layout{}, err
	}
	if last := len(banks) - 1; c.rules.Memories[last].Size > 0 {
		p.Capacity = banks[last].End
	}
	s, r, err := solve(ctx, p, windows, o)
	switch {
	case err != nil:
		return Layout{}, err
	case r.Outcome == solver.Undecided:
		return Layout{}, fmt.Errorf("%w after %d steps, but a layout that fits the memories may exist", ErrBudget, s.Steps)
	case r.Outcome == solver.Impossible:
		time, bytes, _ := p.fullest()
		return Layout{}, fmt.Errorf("%w: no way to share them among the memories works; %d bytes are live at time %d", ErrInfeasible, bytes, time)
	}

	l := Layout{Locations: make([]Location, len(c.nodes)), Peaks: make([]int64, len(banks))}
	for t := range l.Locations {
		l.Locations[t].Memory = -1
	}
	for i, t := range roots {
		at, size := s.Offsets[i], p.Buffers[i].Size
		m := slices.IndexFunc(banks, func(b solver.Window) bool { return b.Start <= at && at+size <= b.End })
		if m < 0 || !c.nodes[t].allows(m) {
			return Layout{}, invalid("%q lies in no memory that it may use", p.Buffers[i].ID)
		}
		l.Locations[t] = Location{Memory: m, Offset: at - banks[m].Start}
		l.Peaks[m] = max(l.Peaks[m], at+size-banks[m].Start)
	}
	for t := range l.Locations {
		if root, offset := c.Root(t); root != t {
			l.Locations[t] = Location{Memory: l.Locations[root].Memory, Offset: l.Locations[root].Offset + offset}
		}
	}
	return l, nil
}

func (f *rootInfo) allows(memory int) bool {
	return (f.memory < 0 || f.memory == memory) && !slices.Contains(f.blocked, memory)
}

// banks lays the memories end to end, the preferred ones lowest. One search then
// chooses both memories and offsets, and misses no way to share out the buffers.
func (c *Constraints) banks(p Problem) ([]solver.Window, error) {
	var total sizeTotal
	for _, b := range p.Buffers {
		if err := total.add(b); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", b.ID, err)
		}
	}
	var banks []solver.Window
	var start int64
	for _, m := range c.rules.Memories {
		size := total.bytes + total.highestPin + c.rules.BufferAlignment // always enough
		if m.Size > 0 {
			size = min(size, m.Size)
		}
		if size > maxBytes-start {
			return nil, errors.New("overflow: the memories add up to more than 2^60 bytes")
		}
		banks = append(banks, solver.Window{Start: start, End: start + size})
		// A gap keeps even an empty buffer from lying in two memories.
		start = (start + size + c.rules.BufferAlignment) &^ (c.rules.BufferAlignment - 1)
	}
	return banks, nil
}

// allowedWindows returns where in the banks each buffer may lie, and moves p's pins
// there. It refuses what plainly cannot fit.
func (c *Constraints) allowedWindows(p Problem, roots []int, banks []solver.Window) ([][]solver.Window, error) {
	windows := make([][]solver.Window, len(roots))
	bound := make([]Problem, len(banks)) // the buffers that have no other memory
	var room int64
	for m, bank := range banks {
		bound[m].Capacity = bank.End - bank.Start
		room += bound[m].Capacity
	}
	for i, t := range roots {
		b, only := &p.Buffers[i], 0
		for m, bank := range banks {
			if c.nodes[t].allows(m) {
				windows[i], only = append(windows[i], bank), m
			}
		}
		if len(windows[i]) == 1 {
			bound[only].Buffers = append(bound[only].Buffers, *b)
			b.Offset += banks[only].Start
		}
		if !slices.ContainsFunc(windows[i], func(w solver.Window) bool { return b.Size <= w.End-w.Start }) && len(windows[i]) > 1 {
			return nil, fmt.Errorf("%w: %q has %d bytes, more than any memory that it may use", ErrInfeasible, b.ID, b.Size)
		}
	}
	for m, own := range bound {
		err := own.checkPins()
		if _, bytes, _ := own.fullest(); err == nil && bytes > own.Capacity {
			err = own.capacityError(bytes)
		}
		if err != nil {
			return nil, fmt.Errorf("memory %d (%q): %w", m, c.rules.Memories[m].Name, err)
		}
	}
	p.Capacity = room
	if _, bytes, _ := p.fullest(); bytes > room {
		return nil, fmt.Errorf("all memories together: %w", p.capacityError(bytes))
	}
	if len(banks) == 1 {
		return nil, nil // the capacity is the only window
	}
	return windows, nil
}
