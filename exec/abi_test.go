package exec_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/exec/internal/native"
)

// asyncKernel is a program of one kernel of async.c.
func asyncKernel(t testing.TB, symbol string, dims ...int64) *fixture {
	f := fixtureOf(t, compile(t, "async.c"))
	task := f.task(symbol, num(1), f.output(artifact.Int64, num(1)))
	for _, n := range dims {
		task.Dims = append(task.Dims, num(n))
	}
	return f
}

// expectNoLeak checks, after the test's other clean-ups, that the runtime holds nothing.
func expectNoLeak(t *testing.T) {
	t.Cleanup(func() {
		if n := native.Live(); n != 0 {
			t.Errorf("%d runtime objects or allocations are still live", n)
		}
	})
}

func TestBlockingAwaitsDoNotDeadlock(t *testing.T) {
	expectNoLeak(t)
	for _, c := range []struct {
		kernel string
		dims   []int64
		want   int64
	}{
		{"nest", []int64{1, native.MaxBlocked}, native.MaxBlocked},
		{"nest", []int64{2 * native.MaxBlocked, 3}, 6 * native.MaxBlocked}, // wide, but few are blocked at once
		{"cross", nil, 1},
		{"chain", []int64{200_000}, 1}, // too deep for continuations that recurse
	} {
		e := asyncKernel(t, c.kernel, c.dims...).load()
		for threads := 1; threads <= 2; threads++ {
			if got := artifact.Values[int64](run(t, e, newRuntime(t, threads)).Outputs[0])[0]; got != c.want {
				t.Errorf("%s%v on %d threads counted %d, want %d", c.kernel, c.dims, threads, got, c.want)
			}
		}
	}
}

func TestTooManyBlockedAwaitsFailOnlyTheCall(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 2)
	_, err := asyncKernel(t, "nest", 1, 1_000_000).load().Run(t.Context(), rt, nil, exec.RunOptions{})
	if !errors.Is(err, exec.ErrTooManyBlocked) {
		t.Fatalf("got %v", err)
	}
	run(t, asyncKernel(t, "nest", 4, 4).load(), rt)
}

func TestMisuseFailsTheCallWithItsReason(t *testing.T) {
	expectNoLeak(t)
	for kernel, want := range map[string]string{
		"stall":       "nothing is left to complete",
		"twice":       "twice",
		"overfill":    "more tokens to a group",
		"read_failed": "storage of a failed value",
		"huge_value":  "does not fit in memory",
	} {
		e := asyncKernel(t, kernel).load()
		for threads := 1; threads <= 2; threads++ {
			_, err := e.Run(t.Context(), newRuntime(t, threads), nil, exec.RunOptions{})
			wantError(t, err, want)
		}
	}
}

func TestAContextCancelsBlockedAwaits(t *testing.T) {
	expectNoLeak(t)
	e, rt := asyncKernel(t, "forever").load(), newRuntime(t, 2)
	for i := range 50 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*50*time.Microsecond)
		_, err := e.Run(ctx, rt, nil, exec.RunOptions{})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestClosingAnExecutableFreesWhatItsCodeAllocated(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 1)
	first, second := asyncKernel(t, "leak").load(), asyncKernel(t, "leak").load()
	run(t, first, rt)
	run(t, second, rt)
	must(t, first.Close())
	if n := native.Live(); n != 10000 {
		t.Errorf("the open executable owns %d blocks, want 10000", n)
	}
}
