package planner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

const maxBytes = 1 << 60

func buffer(id string, lower, upper, size int64) planner.Buffer {
	return planner.Buffer{ID: id, Lifetime: planner.Lifetime{Lower: lower, Upper: upper}, Size: size}
}

// fitsByBruteForce tries every offset for every buffer.
func fitsByBruteForce(buffers []planner.Buffer, capacity int64, offsets []int64) bool {
	if len(offsets) == len(buffers) {
		return true
	}
	b := buffers[len(offsets)]
next:
	for at := int64(0); at+b.Size <= capacity; at += max(b.Alignment, 1) {
		if b.Pinned && at != b.Offset {
			continue
		}
		for i, other := range offsets {
			if a := buffers[i]; together(a.Lifetime, b.Lifetime) && at < other+a.Size && other < at+b.Size {
				continue next
			}
		}
		if fitsByBruteForce(buffers, capacity, append(offsets, at)) {
			return true
		}
	}
	return false
}

// packed returns buffers that keep about height bytes live at every time. Such
// problems defeat the heuristics, and some cannot be placed without gaps.
func packed(r *rand.Rand, times, height, largest int64) (p planner.Problem) {
	live := make([]int64, times)
	for now := range times {
		for live[now] < height {
			b := buffer(fmt.Sprint("b", len(p.Buffers)), now, min(now+1+r.Int64N(4), times), min(1+r.Int64N(largest), height-live[now]))
			for t := b.Lower; t < b.Upper; t++ {
				live[t] += b.Size
			}
			p.Buffers = append(p.Buffers, b)
		}
	}
	return p
}

// planted cuts a full arena into buffers, so that its height is known to suffice.
func planted(r *rand.Rand, times, height, largest int64) (p planner.Problem) {
	top := make([]int64, times)
	for floor := int64(0); floor < height; floor = slices.Min(top) {
		lower := int64(slices.Index(top, floor))
		b := buffer(fmt.Sprint("b", len(p.Buffers)), lower, lower, min(1+r.Int64N(largest), height-floor))
		for b.Upper < times && top[b.Upper] == floor && (b.Upper == lower || r.IntN(5) > 0) {
			top[b.Upper] += b.Size
			b.Upper++
		}
		if r.IntN(12) > 0 {
			p.Buffers = append(p.Buffers, b)
		}
	}
	return p
}

func drawRandom(t *rapid.T) *rand.Rand {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
}

func TestTheSearchAgreesWithBruteForce(t *testing.T) {
	var searched, gapped int
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		for range 30 {
			p := packed(r, 4+r.Int64N(6), 5+r.Int64N(3), 4)
			style := r.IntN(5)
			for i := range p.Buffers {
				switch b := &p.Buffers[i]; {
				case style == 0:
					b.Alignment = 2
				case style == 1 && r.IntN(3) == 0:
					b.Alignment = 2 + r.Int64N(2)
				case style == 2 && i == len(p.Buffers)/2:
					b.Pinned, b.Offset = true, r.Int64N(4)
				}
			}
			s, err := planner.Solve(t.Context(), p, planner.Options{})
			if err != nil || !s.Optimal || s.LowerBound > s.Peak || collides(p.Buffers, s.Offsets) {
				t.Fatalf("Solve(%v) = %+v, %v", p, s, err)
			}
			if fitsByBruteForce(p.Buffers, s.Peak-1, nil) {
				t.Fatalf("%v fits in less than %d bytes", p, s.Peak)
			}
			p.Capacity = s.Peak
			if _, err := planner.Solve(t.Context(), p, planner.Options{}); err != nil {
				t.Fatalf("Solve(%v): %v", p, err)
			}
			p.Capacity--
			if _, err := planner.Solve(t.Context(), p, planner.Options{}); !errors.Is(err, planner.ErrInfeasible) {
				t.Fatalf("Solve(%v): %v", p, err)
			}
			if s.Steps > 0 {
				searched++
			}
			if s.Peak > s.LowerBound {
				gapped++
			}
		}
	})
	if searched < 100 || gapped < 20 {
		t.Errorf("only %d problems needed the search, and only %d a gap", searched, gapped)
	}
}

// Brute force cannot reach the depths at which the search jumps back.
func TestTheSearchFindsAPlantedPlan(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		for range 5 {
			p := planted(r, 16, 24, 9)
			p.Capacity = 24
			if _, err := planner.Solve(t.Context(), p, planner.Options{}); err != nil {
				t.Fatalf("Solve(%v): %v", p, err)
			}
		}
	})
}

// disguise returns p with time reversed, or not, and its rows shuffled.
func disguise(r *rand.Rand, p planner.Problem, reverse bool) planner.Problem {
	p.Buffers = slices.Clone(p.Buffers)
	for i, b := range p.Buffers {
		if reverse {
			p.Buffers[i].Lifetime = planner.Lifetime{Lower: -b.Upper, Upper: -b.Lower}
		}
	}
	r.Shuffle(len(p.Buffers), func(i, j int) { p.Buffers[i], p.Buffers[j] = p.Buffers[j], p.Buffers[i] })
	return p
}

func offsetsByID(p planner.Problem, s planner.Solution) map[string]int64 {
	offsets := map[string]int64{}
	for i, b := range p.Buffers {
		offsets[b.ID] = s.Offsets[i]
	}
	return offsets
}

func TestThePlanDependsOnNeitherRowOrderNorTheDirectionOfTime(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		p := packed(r, 1+r.Int64N(40), 1+r.Int64N(30), 9)
		o := planner.Options{Budget: 1 + r.Int64N(200_000)}
		want, err := planner.Solve(t.Context(), p, o)
		if err != nil {
			t.Fatal(err)
		}
		for _, reverse := range []bool{false, true} {
			q := disguise(r, p, reverse)
			got, err := planner.Solve(t.Context(), q, o)
			if err != nil || got.Steps != want.Steps || !maps.Equal(offsetsByID(q, got), offsetsByID(p, want)) {
				t.Fatalf("reverse %v: got %+v, %v; want %+v", reverse, got, err, want)
			}
		}
	})
}

func TestMiniMallocProblemsFitTheirCapacity(t *testing.T) {
	dir := os.Getenv("ARTIFACT_MINIMALLOC")
	if dir == "" {
		t.Skip("set ARTIFACT_MINIMALLOC to the folder of MiniMalloc's challenging problems")
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*.*.csv"))
	if len(files) < 11 {
		t.Fatalf("%s holds %d problems, want at least 11", dir, len(files))
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			data, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			p, err := planner.ReadCSV(bytes.NewReader(data))
			if err != nil {
				t.Fatal(err)
			}
			if p.Capacity, err = strconv.ParseInt(strings.Split(filepath.Base(file), ".")[1], 10, 64); err != nil {
				t.Fatal(err)
			}
			want, err := planner.Solve(t.Context(), p, planner.Options{})
			if err != nil || want.Peak > p.Capacity || collides(p.Buffers, want.Offsets) {
				t.Fatalf("peak %d, %v", want.Peak, err)
			}
			q := disguise(rand.New(rand.NewPCG(1, 2)), p, true)
			got, err := planner.Solve(t.Context(), q, planner.Options{})
			if err != nil || !maps.Equal(offsetsByID(q, got), offsetsByID(p, want)) {
				t.Errorf("shuffled and reversed, the plan differs: %v", err)
			}
			t.Logf("%d steps", want.Steps)
		})
	}
}

func TestWhatCannotFitSaysByHowMuchAndWhere(t *testing.T) {
	p := planner.Problem{Capacity: 10, Buffers: []planner.Buffer{buffer("a", 0, 4, 6), buffer("b", 3, 5, 7), buffer("c", 4, 9, 2)}}
	s, err := planner.Solve(t.Context(), p, planner.Options{})
	const want = `the buffers cannot fit: they need at least 13 bytes, 3 more than the capacity of 10; 13 bytes are live at time 3: "b" (7), "a" (6)`
	if !errors.Is(err, planner.ErrInfeasible) || errors.Is(err, planner.ErrBudget) || err.Error() != want || s.Peak != 13 {
		t.Errorf("got peak %d and %v\nwant peak 13 and %s", s.Peak, err, want)
	}
}

func hardProblem() planner.Problem {
	p := packed(rand.New(rand.NewPCG(1, 1)), 60, 1000, 200)
	p.Capacity = 1000
	return p
}

func TestRunningOutOfBudgetIsNotCannotFit(t *testing.T) {
	p := hardProblem()
	const budget = 500_000
	s, err := planner.Solve(t.Context(), p, planner.Options{Budget: budget})
	if !errors.Is(err, planner.ErrBudget) || errors.Is(err, planner.ErrInfeasible) {
		t.Fatalf("got %v", err)
	}
	if s.Optimal || s.Peak <= p.Capacity || s.Steps < budget || s.Steps > budget*11/10 || collides(p.Buffers, s.Offsets) {
		t.Errorf("got peak %d after %d steps, optimal %v", s.Peak, s.Steps, s.Optimal)
	}
}

func TestACancelledContextEndsTheSearch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := planner.Solve(ctx, hardProblem(), planner.Options{Budget: math.MaxInt64}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSolveRefusesBadProblems(t *testing.T) {
	pinned := func(b planner.Buffer, offset, alignment int64) planner.Buffer {
		b.Pinned, b.Offset, b.Alignment = true, offset, alignment
		return b
	}
	for want, buffers := range map[string][]planner.Buffer{
		`buffer 0 ("a"): the size -1 is negative`: {buffer("a", 0, 1, -1)},
		"the lifetime [2, 2) is empty":            {buffer("a", 2, 2, 1)},
		`buffer 1 ("b"): overflow`:                {buffer("a", 0, 1, maxBytes), buffer("b", 0, 1, math.MaxInt64)},
		`buffer 0 ("a"): overflow`:                {pinned(buffer("a", 0, 1, 1), math.MaxInt64, 1)},
		"not a multiple of the alignment 4":       {pinned(buffer("a", 0, 1, 1), 2, 4)},
		`"a" and "b" share the byte at 3`:         {pinned(buffer("a", 0, 2, 4), 0, 1), pinned(buffer("b", 1, 3, 4), 3, 1)},
	} {
		_, err := planner.Solve(t.Context(), planner.Problem{Buffers: buffers}, planner.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheLargestProblemDoesNotOverflow(t *testing.T) {
	p := planted(rand.New(rand.NewPCG(3, 1)), 16, 24, 9)
	var total int64
	for _, b := range p.Buffers {
		total += b.Size
	}
	small, err := planner.Solve(t.Context(), p, planner.Options{})
	if err != nil || small.Steps == 0 {
		t.Fatalf("got %+v, %v; want a problem that needs the search", small, err)
	}
	scale := maxBytes / total
	for i := range p.Buffers {
		p.Buffers[i].Size *= scale
	}
	p.Buffers = append(p.Buffers, buffer("always", math.MinInt64, math.MaxInt64, 0))
	if large, err := planner.Solve(t.Context(), p, planner.Options{}); err != nil || large.Peak != small.Peak*scale {
		t.Errorf("got peak %d, %v; want %d", large.Peak, err, small.Peak*scale)
	}
}
