package remote

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

// A dispatcher has one function for each code, until each open is closed.
type dispatcher struct {
	mu        sync.Mutex
	functions map[string]*openCode
}

type openCode struct {
	*dispatcher
	ref    string
	users  int
	closed atomic.Bool
}

func (d *dispatcher) open(_ context.Context, ref string) (*openCode, error) {
	defer runtime.Gosched()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.functions[ref] == nil {
		d.functions[ref] = &openCode{dispatcher: d, ref: ref}
	}
	d.functions[ref].users++
	return d.functions[ref], nil
}

func (f *openCode) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.users--
	if f.users == 0 {
		f.closed.Store(true)
		delete(f.functions, f.ref)
	}
}

func TestNoFunctionIsClosedUnderItsCallAndOnlyTheLatestStay(t *testing.T) {
	var calls atomic.Uint64
	d := &dispatcher{functions: map[string]*openCode{}}
	h := &hydrated[*openCode]{index: func() uint64 { return calls.Add(1) / 100 }, hydrate: d.open}
	var callers sync.WaitGroup
	for seed := range uint64(32) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				ref := strconv.Itoa(random.IntN(2 * maxHydrated))
				f, release, err := h.open(t.Context(), ref)
				runtime.Gosched()
				if err != nil || f.ref != ref || f.closed.Load() {
					t.Errorf("for %s: got %s, closed %v, %v", ref, f.ref, f.closed.Load(), err)
					return
				}
				release()
			}
		})
	}
	if callers.Wait(); len(d.functions) != maxHydrated {
		t.Errorf("%d functions are open", len(d.functions))
	}
}
