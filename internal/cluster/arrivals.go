package cluster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The store refuses a write that arrived too many periods ago (store/requests.go), so a node
// must never date one later than it arrived. But a write can wait in a socket while the node is
// frozen, and be read after the node has caught up. The node's clocks may have stopped too.
// So a write is dated by the period that the replica had reached some seconds of running earlier,
// counted in ticks: a freeze of any length is one tick.

const (
	arrivalTick  = 200 * time.Millisecond
	arrivalTicks = 25
)

// arrivals dates the writes that this node takes in.
type arrivals struct {
	store   storeapi.Store
	started time.Time
	oldest  atomic.Int64 // the first of samples

	mu      sync.Mutex
	samples []storeapi.Period // one for each of the last ticks
}

func newArrivals(store storeapi.Store) *arrivals {
	a := &arrivals{store: store, started: time.Now()}
	a.reset(store.Period())
	return a
}

func (a *arrivals) run(ctx context.Context) {
	for tasks.Sleep(ctx, arrivalTick) {
		a.tick(a.store.Period())
	}
}

// outdated reports whether the store would refuse this node's writes, as it does for some seconds after a long absence.
func (a *arrivals) outdated() bool { return a.period() < a.store.Period()-1 }

func (a *arrivals) period() storeapi.Period { return storeapi.Period(a.oldest.Load()) }

func (a *arrivals) reset(now storeapi.Period) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.samples = slices.Repeat([]storeapi.Period{now}, arrivalTicks)
	a.oldest.Store(int64(now))
}

func (a *arrivals) tick(now storeapi.Period) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.samples = append(a.samples[1:], now)
	a.oldest.Store(int64(a.samples[0]))
}

// caughtUp spares a node that has just started the wait for its ticks, since nothing that it holds can be old.
func (a *arrivals) caughtUp() {
	const justStarted = arrivalTicks * arrivalTick
	// The monotonic clock stands still while a machine is suspended, and the wall clock does not.
	if time.Since(a.started) < justStarted && time.Since(a.started.Round(0)) < justStarted {
		a.reset(a.store.Period())
	}
}
