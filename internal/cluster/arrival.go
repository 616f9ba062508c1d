package cluster

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The store refuses a write that arrived too many periods ago (store/requests.go), so a node
// must never date one later than it arrived. But a write can wait in a socket while the node is
// frozen, and be read after the node has caught up. Nor need the node's clocks have run meanwhile.
// So a write is dated by the period that the replica had reached some seconds of running earlier,
// counted in ticks: a freeze of any length is one tick.

const (
	arrivalTick  = 200 * time.Millisecond
	arrivalTicks = 25
)

// arrivals dates the writes that this node takes in.
type arrivals struct {
	started time.Time
	oldest  atomic.Int64 // the first of samples

	mu      sync.Mutex
	samples []storeapi.Period // one for each of the last ticks
}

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
func (a *arrivals) caughtUp(now storeapi.Period) {
	const justStarted = arrivalTicks * arrivalTick
	// The monotonic clock stands still while a machine is suspended, and the wall clock does not.
	if time.Since(a.started) < justStarted && time.Since(a.started.Round(0)) < justStarted {
		a.reset(now)
	}
}

func (c *Cluster) dateArrivals() {
	for pause(c.ctx, arrivalTick) {
		c.peers.arrivals.tick(c.store.Period())
	}
}

// takesWrites returns an error for the few seconds after a long absence in which the store would refuse this node's writes.
func (c *Cluster) takesWrites() error {
	if c.peers.arrivals.period() < c.store.Period()-1 {
		return artifact.Refuse(artifact.Unavailable, "node %s is back after minutes, and is turning away the writes that waited for it", c.ID())
	}
	return nil
}

// replicateDated is replicate for a request that arrived in a period. It keeps
// renewing that period, since copying large blobs can take longer than one.
func (c *Cluster) replicateDated(ctx context.Context, request storeapi.ID, arrived *storeapi.Period, payload storeapi.Payload) ([]string, error) {
	if len(payload.Files) > 0 {
		var renewing sync.WaitGroup
		defer renewing.Wait()
		copying, done := context.WithCancel(ctx)
		defer done()
		renewing.Go(func() {
			for pause(copying, time.Second) {
				*arrived = c.store.Renew(request, *arrived)
			}
		})
	}
	return c.replicate(ctx, payload)
}
