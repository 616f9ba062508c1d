package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	// hitsEvery is the least time between two writes of one node's hits.
	hitsEvery = time.Second
	// hitsBatch bounds the codes in one write.
	hitsBatch = 4096
)

// Hits collects the hits that clients report to this node, and commits them in batches.
// A crash loses the batch that is being collected.
type Hits struct {
	writer *Writer
	added  chan struct{} // has an item if there may be something to write

	mu      sync.Mutex
	pending map[storeapi.Scope]storeapi.Hits // only for stored codes, which bounds it
}

func newHits(writer *Writer) *Hits {
	return &Hits{writer: writer, added: make(chan struct{}, 1), pending: map[storeapi.Scope]storeapi.Hits{}}
}

// Count adds hits to the next batch. A cluster of version 1 keeps none.
func (h *Hits) Count(_ context.Context, scope storeapi.Scope, hits storeapi.Hits) error {
	_ = h.writer.store.View(func(v storeapi.View) error { // a store that cannot be read has no codes to count for
		h.mu.Lock()
		defer h.mu.Unlock()
		for code, count := range hits {
			if v.Version() >= storeapi.Version2 && v.Through(storeapi.Scopes{scope}).HasCode(code) {
				if h.pending[scope] == nil {
					h.pending[scope] = storeapi.Hits{}
				}
				h.pending[scope][code] = h.pending[scope][code].Plus(count)
			}
		}
		return nil
	})
	h.wake()
	return nil
}

func (h *Hits) wake() {
	select {
	case h.added <- struct{}{}:
	default:
	}
}

// take returns the next batch of each scope.
func (h *Hits) take() map[storeapi.Scope]storeapi.Hits {
	h.mu.Lock()
	defer h.mu.Unlock()
	batches := map[storeapi.Scope]storeapi.Hits{}
	for scope, pending := range h.pending {
		batches[scope] = storeapi.Hits{}
		for code, count := range pending {
			if len(batches[scope]) == hitsBatch {
				h.wake()
				break
			}
			batches[scope][code] = count
			delete(pending, code)
		}
		if len(pending) == 0 {
			delete(h.pending, scope)
		}
	}
	return batches
}

// Flush commits the next batches now.
func (h *Hits) Flush(ctx context.Context) {
	var writes sync.WaitGroup
	for scope, batch := range h.take() {
		writes.Go(func() { h.commit(ctx, scope, batch) })
	}
	writes.Wait()
}

// commit does not try a batch again that may have been committed, so no hit counts twice.
func (h *Hits) commit(ctx context.Context, scope storeapi.Scope, batch storeapi.Hits) {
	// Without a leader a write fails in a way that leaves its outcome open, so ask first.
	certain, err := true, h.writer.raft.Sync(ctx)
	if err == nil {
		err = h.writer.Do(storeapi.WithScopes(ctx, storeapi.Scopes{scope}), &raftcmd.CountHits{Hits: batch}, nil)
		certain = errors.As(err, new(storeapi.NotAppliedError))
	}
	if err != nil && certain {
		_ = h.Count(ctx, scope, batch) // never fails
	}
}

func (h *Hits) run(ctx context.Context) {
	for {
		select {
		case <-h.added:
			h.Flush(ctx)
			tasks.Sleep(ctx, hitsEvery)
		case <-ctx.Done():
			return
		}
	}
}
