package exec_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/exec/internal/native"
)

var errCause = errors.New("the cause")

func wantCause(t *testing.T, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Fatalf("got error %v, want %v", err, cause)
	}
}

func wantPanic(t *testing.T, misuse func()) {
	t.Helper()
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	misuse()
}

func TestATokenStartsWithTwoReferencesAndCompletingDropsOne(t *testing.T) {
	expectNoLeak(t)
	token := newRuntime(t, 1).NewToken()
	token.AddRef(2)
	token.Complete(errCause)
	wantPanic(t, func() { token.Complete(nil) })
	token.DropRef(2)
	wantCause(t, token.Err(), errCause)
	if native.Live() != 1 {
		t.Errorf("%d objects are live", native.Live())
	}
	token.DropRef(1)
	wantPanic(t, func() { _ = token.Err() })
	wantPanic(t, func() { token.DropRef(1) })
}

func TestAContinuationRunsWhetherItComesBeforeOrAfterCompletion(t *testing.T) {
	expectNoLeak(t)
	token, seen := newRuntime(t, 1).NewToken(), make(chan error)
	defer token.DropRef(1)
	token.AndThen(func(err error) { seen <- err })
	token.Complete(errCause)
	token.AndThen(func(err error) { seen <- err })
	wantCause(t, <-seen, errCause)
	wantCause(t, <-seen, errCause)
}

func TestAValueIsAlignedAndExtractedOnlyIfReady(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 1)
	for cause, want := range map[error]string{nil: "new", errCause: "old"} {
		value, err := rt.NewValue(3)
		must(t, err)
		storage, err := value.Storage()
		if must(t, err); uintptr(unsafe.Pointer(&storage[0]))%16 != 0 {
			t.Error("the storage is misaligned")
		}
		copy(storage, "new")
		value.AddRef(1)
		dst := []byte("old")
		done := value.Extract(dst)
		value.Complete(cause)
		if wantCause(t, <-done, cause); string(dst) != want {
			t.Errorf("extracted %q, want %q", dst, want)
		}
		_, err = value.Storage()
		wantCause(t, err, cause)
		if <-value.Extract(nil) == nil {
			t.Error("three bytes fit in none")
		}
	}
	for _, size := range []int{-1, 1 << 60} {
		_, err := rt.NewValue(size)
		wantError(t, err, "cannot be allocated")
	}
}

func TestAnEmptyGroupIsReadyAtOnce(t *testing.T) {
	expectNoLeak(t)
	group := newRuntime(t, 1).NewGroup(0)
	must(t, group.Await(t.Context()))
	group.DropRef(1)
}

func TestAGroupRanksItsTokensAndWaitsForAllAfterOneFails(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 1)
	group, tokens := rt.NewGroup(3), []*exec.Token{rt.NewToken(), rt.NewToken(), rt.NewToken()}
	tokens[0].Complete(nil)
	for want, token := range tokens {
		if rank := group.Add(token); rank != want {
			t.Errorf("rank %d, want %d", rank, want)
		}
		token.DropRef(1)
	}
	wantPanic(t, func() { group.Add(tokens[2]) })
	tokens[1].Complete(errCause)
	wantCause(t, group.Err(), errCause)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	wantCause(t, group.Await(ctx), context.DeadlineExceeded)

	done := make(chan error)
	group.AndThen(func(err error) { done <- err })
	group.DropRef(1) // its pending token holds it
	tokens[2].Complete(errors.New("a later failure"))
	wantCause(t, <-done, errCause)
}

func TestAnErrorReachesEveryDependentWithItsCause(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 2)
	never := func(context.Context) error { return errors.New("a dependent ran") }
	root := rt.Execute(t.Context(), func(context.Context) error { return errCause })
	left, right := rt.Execute(t.Context(), never, root), rt.Execute(t.Context(), never, root)
	last := rt.Execute(t.Context(), never, left, right)
	for _, token := range []*exec.Token{root, left, right, last} {
		wantCause(t, <-token.Completion(), errCause)
	}
}

func TestAContextFailsATaskThatHasNotStarted(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 1)
	ctx, cancel := context.WithCancelCause(t.Context())
	gate := rt.NewToken()
	task := rt.Execute(ctx, func(context.Context) error { panic("ran") }, gate)
	cancel(errCause)
	wantCause(t, <-task.Completion(), errCause)
	gate.DropRef(1)
	gate.Complete(nil)
}

func TestNestedAwaitsRunOnOneThreadUpToTheLimit(t *testing.T) {
	expectNoLeak(t)
	rt := newRuntime(t, 1)
	var nest func(ctx context.Context, depth int) error
	nest = func(ctx context.Context, depth int) error {
		if depth == 0 {
			return nil
		}
		child := rt.Execute(ctx, func(ctx context.Context) error { return nest(ctx, depth-1) })
		defer child.DropRef(1)
		return child.Await(ctx)
	}
	must(t, nest(t.Context(), 100))

	gate, results := rt.NewToken(), make(chan error, native.MaxBlocked+1)
	for range cap(results) {
		rt.Execute(t.Context(), func(ctx context.Context) error { results <- gate.Await(ctx); return nil }).DropRef(1)
	}
	wantCause(t, <-results, exec.ErrTooManyBlocked)
	gate.Complete(nil)
	for range native.MaxBlocked {
		must(t, <-results)
	}
	gate.DropRef(1)
}

func TestNoMoreTasksComputeThanThereAreThreads(t *testing.T) {
	for threads := int32(1); threads <= 3; threads++ {
		rt := exec.NewRuntime(int(threads))
		var running atomic.Int32
		seen := make([]int32, 30)
		for i := range seen {
			rt.Execute(t.Context(), func(context.Context) error {
				seen[i] = running.Add(1)
				time.Sleep(100 * time.Microsecond)
				running.Add(-1)
				return nil
			}).DropRef(1)
		}
		rt.Close()
		if slices.Max(seen) > threads || slices.Min(seen) == 0 {
			t.Errorf("with %d threads, the tasks saw %v running", threads, seen)
		}
	}
}
