package planner

import (
	"errors"
	"fmt"
)

// maxBytes limits a problem, so that no sum which the planner forms can overflow.
const maxBytes = 1 << 60

// A Lifetime is the half-open span of time from Lower up to Upper. A buffer that
// is written by step 3 and last read by step 5 has the lifetime {3, 6}.
type Lifetime struct {
	Lower, Upper int64
}

// A Buffer is a block of memory to place.
type Buffer struct {
	ID string // names the buffer in errors and pictures
	Lifetime
	Size      int64
	Alignment int64 // its offset is a multiple of this; 0 means 1
	Pinned    bool  // it must lie at Offset
	Offset    int64
}

// A Problem is a set of buffers that share an arena. Their sizes, alignments and
// highest pinned offset may add up to 2^60 at most.
type Problem struct {
	Buffers []Buffer
	// Capacity is the size of the arena. With 0 there is no limit, and [Solve]
	// looks for the smallest arena; otherwise it stops at a plan that fits.
	Capacity int64
}

// A Solution places the buffers of a [Problem].
type Solution struct {
	Offsets    []int64 // one for each buffer, in the problem's order
	Peak       int64   // the highest end of any buffer
	LowerBound int64   // the most bytes that are live at once; no plan needs fewer
	Optimal    bool    // it is proved that no plan has a lower peak
	Steps      int64   // how much of the budget the search used
}

// check reports the first thing that makes p meaningless.
func (p Problem) check() error {
	if p.Capacity < 0 {
		return fmt.Errorf("the capacity %d is negative", p.Capacity)
	}
	var total sizeTotal
	for i, b := range p.Buffers {
		if err := total.add(b); err != nil {
			return fmt.Errorf("buffer %d (%q): %w", i, b.ID, err)
		}
	}
	return nil
}

// A sizeTotal checks buffers one by one, and holds their sum to maxBytes.
type sizeTotal struct {
	bytes, highestPin int64
}

func (t *sizeTotal) add(b Buffer) error {
	switch {
	case b.Size < 0:
		return fmt.Errorf("the size %d is negative", b.Size)
	case b.Lower >= b.Upper:
		return fmt.Errorf("the lifetime [%d, %d) is empty", b.Lower, b.Upper)
	case b.Alignment < 0:
		return fmt.Errorf("the alignment %d is negative", b.Alignment)
	case b.Pinned && b.Offset < 0:
		return fmt.Errorf("the offset %d is negative", b.Offset)
	case b.Pinned && b.Offset%max(b.Alignment, 1) != 0:
		return fmt.Errorf("the offset %d is not a multiple of the alignment %d", b.Offset, b.Alignment)
	}
	if b.Pinned {
		t.highestPin = max(t.highestPin, b.Offset)
	}
	padding := max(b.Alignment-1, 0)
	if room := maxBytes - t.bytes - t.highestPin; b.Size > room || padding > room-b.Size {
		return errors.New("overflow: the buffers add up to more than 2^60 bytes")
	}
	t.bytes += b.Size + padding
	return nil
}
