package planner_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/planner"
)

func wantRefusal(t *testing.T, r io.Reader, bytes uint64, want string) {
	t.Helper()
	capped.Run(t, bytes, func() {
		if _, err := planner.ReadCSV(r); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	})
}

func TestAnEndlessCSVIsRefused(t *testing.T) {
	wantRefusal(t, capped.Endless(','), 1024*capped.MiB, "the CSV is larger than 256 MiB")
}

func TestALongRowIsRefused(t *testing.T) {
	const header = "id,lower,upper,size\n"
	for text, line := range map[string]int{
		strings.Repeat("a,", 8<<20):                           1,
		header + "a,0,1,1\n" + strings.Repeat(",", 16<<20):    3,
		header + "a,0,1,1" + strings.Repeat(",\"\n\"", 4<<20): 2,
	} {
		wantRefusal(t, strings.NewReader(text), 256*capped.MiB, fmt.Sprintf("line %d: the row is longer than 1 MiB", line))
	}
}

func TestAWideHeaderDoesNotSlowItsRows(t *testing.T) {
	const rows = 100_000
	text := []byte("id,lower,upper,size" + strings.Repeat(",", 1<<20-20) + "\n")
	for i := range rows {
		text = fmt.Appendf(text, "%d,0,1,1\n", i)
	}
	capped.Run(t, 512*capped.MiB, func() {
		if p, err := planner.ReadCSV(bytes.NewReader(text)); err != nil || len(p.Buffers) != rows {
			t.Errorf("got %d buffers, %v", len(p.Buffers), err)
		}
	})
}

// The same cap on each buffer holds for a small file and, with -large, for the largest.
func TestACSVIsPlannedInMemoryThatGrowsWithItsBuffers(t *testing.T) {
	buffers := 1 << 13
	if *capped.Large {
		buffers = 1 << 20
	}
	random, text := rand.New(rand.NewPCG(1, 1)), []byte("id,lower,upper,size\n")
	for i := range buffers {
		text = fmt.Appendf(text, "%0230d,%d,%d,%d\n", i, i, i+1+random.IntN(80), 1+random.IntN(1<<20))
	}
	capped.Run(t, uint64(buffers)*4096, func() {
		p, err := planner.ReadCSV(bytes.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		s, err := planner.Solve(t.Context(), p, planner.Options{Budget: -1})
		if err != nil || len(s.Offsets) != buffers {
			t.Errorf("got %d offsets, %v", len(s.Offsets), err)
		}
		t.Logf("%d bytes of CSV; peak %d over a lower bound of %d", len(text), s.Peak, s.LowerBound)
	})
	if *capped.Large {
		wantRefusal(t, bytes.NewReader(append(text, "last,0,1,1"...)), uint64(buffers)*4096, "line 1048578: the CSV has more than 1048576 buffers")
	}
}

func TestSizesMayAddUpTo2To60(t *testing.T) {
	p := planner.Problem{Buffers: []planner.Buffer{buffer("a", 0, 2, maxBytes-1), buffer("b", 1, 3, 1)}}
	capped.Run(t, capped.MiB, func() {
		if s, err := planner.Solve(t.Context(), p, planner.Options{}); err != nil || s.Peak != maxBytes {
			t.Errorf("got peak %d, %v", s.Peak, err)
		}
		p.Buffers[1].Size++
		if _, err := planner.Solve(t.Context(), p, planner.Options{}); err == nil || !strings.Contains(err.Error(), "more than 2^60 bytes") {
			t.Errorf("got %v", err)
		}
	})
}
