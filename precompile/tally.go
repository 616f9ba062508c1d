package precompile

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	reportEvery = time.Second
	// reportWait is how long a store that does not answer may delay [Dispatcher.Close].
	reportWait = 250 * time.Millisecond
	// maxUsed is how many codes fit in the 4 KiB of a report.
	maxUsed = 48
)

// A reporter is a [Store] that keeps metrics.
type reporter interface {
	Report(ctx context.Context, tally artifact.Tally) error
}

// tally gathers hits, misses and the codes in use, and reports them in the background: the first
// at once, and later ones in batches.
type tally struct {
	mu       sync.Mutex
	pending  *artifact.Tally
	used     []*Function   // whose jit entries have run; the oldest go into the next report
	flushing chan struct{} // closed to make the sender report without pausing
	done     chan struct{} // closed when the sender has ended; nil while there is none
}

// count records how a call went. It runs after the call, so that a first result never waits for it.
func (c *call) count(chosen choice) {
	first := chosen.program != nil && !chosen.program.counted.Load() && !chosen.program.counted.Swap(true)
	missed := c.missCause != "" && chosen.origin != Precompiled && chosen.origin != Cached
	used := chosen.origin == Cached && !c.used.Load()
	if !first && !missed && !used {
		return
	}
	store, reports := c.d.config.Store.(reporter)
	if !reports || c.offline() != nil {
		return
	}
	c.d.tally.add(store, func(t *artifact.Tally) {
		if used && !c.used.Swap(true) {
			c.d.tally.used = append(c.d.tally.used, c.Function)
		}
		if missed {
			t.Misses[c.missCause]++
		} else if first {
			t.Hits++
			t.SecondsSaved += chosen.program.entry.CompileSeconds
		}
	})
}

// whyMissed names the furthest check that any stored entry passed.
func (c *call) whyMissed() artifact.MissCause {
	world := c.lastState()
	if len(world.Entries) == 0 && world.Invalidated != 0 {
		return artifact.MissInvalidated
	} else if len(world.Entries) == 0 {
		return artifact.MissAbsent
	}
	cause := artifact.MissTarget
	for i := range world.Entries {
		switch e := &world.Entries[i]; {
		case e.Target.Fits(c.d.host) != nil:
		case e.Kind == artifact.JIT && !c.runOnly && e.Backend != c.d.backend:
			cause = artifact.MissBackend
		default:
			return artifact.MissGuards
		}
	}
	return cause
}

func newTally() *artifact.Tally {
	return &artifact.Tally{Client: "worker", Misses: map[artifact.MissCause]int64{}}
}

// add calls change with t.mu held.
func (t *tally) add(store reporter, change func(*artifact.Tally)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pending == nil {
		t.pending = newTally()
	}
	change(t.pending)
	if t.done == nil {
		t.flushing, t.done = make(chan struct{}), make(chan struct{})
		go t.send(store, t.flushing, t.done)
	}
}

// send reports a batch at each interval, and ends when there is none.
func (t *tally) send(store reporter, flushing, done chan struct{}) {
	defer close(done)
	for batch := t.take(); batch != nil; batch = t.take() {
		ctx, cancel := context.WithTimeout(context.Background(), reportEvery)
		_ = store.Report(ctx, *batch) // counts are not worth a retry or a message
		cancel()
		select {
		case <-time.After(reportEvery):
		case <-flushing:
		}
	}
}

func (t *tally) take() (batch *artifact.Tally) {
	t.mu.Lock()
	defer t.mu.Unlock()
	batch, t.pending = t.pending, nil
	if batch == nil {
		t.flushing, t.done = nil, nil
		return nil
	}
	for _, f := range t.used[:min(len(t.used), maxUsed)] {
		batch.Used = append(batch.Used, f.hash)
		f.used.Store(false)
	}
	t.used = slices.Delete(t.used, 0, len(batch.Used))
	if len(t.used) > 0 {
		t.pending = newTally()
	}
	return batch
}

// flush has the sender report what is left, and waits a moment for it.
func (t *tally) flush() {
	t.mu.Lock()
	flushing, done := t.flushing, t.done
	t.flushing = nil
	t.mu.Unlock()
	if flushing == nil {
		return
	}
	close(flushing)
	select {
	case <-done:
	case <-time.After(reportWait):
	}
}
