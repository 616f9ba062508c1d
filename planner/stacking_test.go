package planner_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

func drawProblem(t *rapid.T, most int, alignments ...int64) planner.Problem {
	var p planner.Problem
	for i := range rapid.IntRange(0, most).Draw(t, "buffers") {
		lower := rapid.Int64Range(-3, int64(most)).Draw(t, "lower")
		p.Buffers = append(p.Buffers, planner.Buffer{
			ID:        fmt.Sprint("b", i),
			Lifetime:  planner.Lifetime{Lower: lower, Upper: lower + rapid.Int64Range(1, int64(most)).Draw(t, "length")},
			Size:      rapid.Int64Range(0, 12).Draw(t, "size"),
			Alignment: rapid.SampledFrom(alignments).Draw(t, "alignment"),
		})
	}
	return p
}

func together(a, b planner.Lifetime) bool { return a.Lower < b.Upper && b.Lower < a.Upper }

// collides is the definition of a bad plan, pair by pair.
func collides(buffers []planner.Buffer, offsets []int64) bool {
	for i, a := range buffers {
		for j, b := range buffers[:i] {
			if together(a.Lifetime, b.Lifetime) && max(offsets[i], offsets[j]) < min(offsets[i]+a.Size, offsets[j]+b.Size) {
				return true
			}
		}
	}
	return false
}

func TestValidateAgreesWithComparingEveryPair(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		p := drawProblem(t, 12, 1)
		s, err := planner.Solve(t.Context(), p, planner.Options{Budget: -1})
		if err != nil || collides(p.Buffers, s.Offsets) {
			t.Fatalf("Solve = %v, %v", s, err)
		}
		for i := range s.Offsets {
			moved := slices.Clone(s.Offsets)
			moved[i] = rapid.Int64Range(0, s.Peak).Draw(t, "offset")
			if err := planner.Validate(p, moved); errors.Is(err, planner.ErrInvalidPlan) != collides(p.Buffers, moved) {
				t.Fatalf("Validate(%v) = %v", moved, err)
			}
		}
	})
}

func TestAStackingIsValidForEverySizeAndNoHigherForItsOwn(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		p := drawProblem(t, 90, 4)
		s, err := planner.Solve(t.Context(), p, planner.Options{Budget: -1})
		if err != nil {
			t.Fatal(err)
		}
		order, stacking := planner.Stack(p, s.Offsets)
		var stacked []planner.Buffer
		var lifetimes []planner.Lifetime
		var sizes []int64
		for _, i := range order {
			stacked = append(stacked, p.Buffers[i])
			lifetimes = append(lifetimes, p.Buffers[i].Lifetime)
			sizes = append(sizes, p.Buffers[i].Size)
		}
		if err := planner.ValidateLifetimes(stacking, lifetimes); err != nil {
			t.Fatal(err)
		}
		if links := len(slices.Concat(stacking...)); links > 3*len(order) {
			t.Fatalf("%d links for %d buffers", links, len(order))
		}
		offsets, _, err := stacking.Resolve(sizes, 4)
		if err != nil {
			t.Fatal(err)
		}
		for rank, i := range order {
			if offsets[rank] > s.Offsets[i] {
				t.Fatalf("buffer %d rose from %d to %d", i, s.Offsets[i], offsets[rank])
			}
			sizes[rank] = rapid.Int64Range(0, 100).Draw(t, "other size")
			stacked[rank].Size = sizes[rank]
		}
		if offsets, _, err = stacking.Resolve(sizes, 4); err != nil || collides(stacked, offsets) {
			t.Fatalf("Resolve = %v, %v", offsets, err)
		}
	})
}

func TestAStackingIsRefusedExactlyWhenTwoLiveBuffersAreUnordered(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		p := drawProblem(t, 7, 1)
		stacking := make(planner.Stacking, len(p.Buffers))
		above := make([]uint, len(p.Buffers))
		var lifetimes []planner.Lifetime
		safe := true
		for i, b := range p.Buffers {
			for j := range i {
				if rapid.Bool().Draw(t, "link") {
					stacking[i] = append(stacking[i], j)
					above[i] |= above[j] | 1<<j
				}
			}
			for j, l := range lifetimes {
				safe = safe && (!together(l, b.Lifetime) || above[i]&(1<<j) != 0)
			}
			lifetimes = append(lifetimes, b.Lifetime)
		}
		if err := planner.ValidateLifetimes(stacking, lifetimes); (err == nil) != safe {
			t.Fatalf("Validate = %v, but safe = %v", err, safe)
		}
	})
}

func TestResolveRefusesBadInput(t *testing.T) {
	for name, c := range map[string]struct {
		stacking planner.Stacking
		sizes    []int64
	}{
		"a negative size":         {planner.Stacking{nil}, []int64{-1}},
		"an overflow by size":     {planner.Stacking{nil, {0}}, []int64{64, math.MaxInt64 - 63}},
		"an overflow by rounding": {planner.Stacking{nil, {0}}, []int64{math.MaxInt64 - 1, 0}},
		"a link upwards":          {planner.Stacking{{1}, nil}, []int64{1, 1}},
		"too few sizes":           {planner.Stacking{nil}, nil},
	} {
		if offsets, _, err := c.stacking.Resolve(c.sizes, 64); err == nil {
			t.Errorf("%s gave the offsets %v", name, offsets)
		}
	}
}
