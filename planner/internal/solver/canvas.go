package solver

import (
	"math/bits"
	"slices"
)

// A Canvas is a row of cells, each showing the last colour painted on it. It
// keeps runs of equal colour, so a stroke costs only as much as the runs it hides.
type Canvas struct {
	starts bitset // the first cell of each run
	colour []int  // of the run that starts at a cell; -1 if blank
}

// NewCanvas returns a blank canvas of n cells.
func NewCanvas(n int) *Canvas {
	c := &Canvas{starts: newBitset(n + 1), colour: make([]int, n+1)}
	c.starts.add(0)
	c.colour[0] = -1
	return c
}

// Paint colours the cells from lo up to hi, and returns the colours that it has
// covered, sorted and without repeats.
func (c *Canvas) Paint(lo, hi, colour int) (covered []int) {
	c.colour[hi] = c.colour[c.starts.atOrBefore(hi)]
	c.starts.add(hi)
	for end := hi; end > lo; {
		end = c.starts.atOrBefore(end - 1)
		if c.colour[end] >= 0 {
			covered = append(covered, c.colour[end])
		}
		if end > lo {
			c.starts.remove(end)
		}
	}
	c.starts.add(lo)
	c.colour[lo] = colour
	slices.Sort(covered)
	return slices.Compact(covered)
}

// A bitset has levels: each bit of one says that a word of the one before is not 0.
type bitset [][]uint64

func newBitset(n int) (b bitset) {
	for {
		n = (n + 63) / 64
		b = append(b, make([]uint64, n))
		if n <= 1 {
			return b
		}
	}
}

func (b bitset) add(i int) {
	for _, level := range b {
		level[i/64] |= 1 << (i % 64)
		i /= 64
	}
}

func (b bitset) remove(i int) {
	for _, level := range b {
		level[i/64] &^= 1 << (i % 64)
		if level[i/64] != 0 {
			return
		}
		i /= 64
	}
}

// atOrBefore returns the greatest member that is at most i. There must be one.
func (b bitset) atOrBefore(i int) int {
	w := i / 64
	word := b[0][w] & (2<<(i%64) - 1)
	if word == 0 {
		w = b[1:].atOrBefore(w - 1)
		word = b[0][w]
	}
	return w*64 + bits.Len64(word) - 1
}
