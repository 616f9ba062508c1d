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
	pending storeapi.Hits // only for stored codes, which bounds it
}

func newHits(writer *Writer) *Hits {
	return &Hits{writer: writer, added: make(chan struct{}, 1), pending: storeapi.Hits{}}
}

// Count adds hits to the next batch. A cluster of version 1 keeps none.
func (h *Hits) Count(_ context.Context, hits storeapi.Hits) error {
	_ = h.writer.store.View(func(v storeapi.View) error { // a store that cannot be read has no codes to count for
		h.mu.Lock()
		defer h.mu.Unlock()
		for code, count := range hits {
			if v.Version() >= storeapi.Version2 && v.HasCode(code) {
				h.pending[code] = h.pending[code].Plus(count)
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

func (h *Hits) take() storeapi.Hits {
	h.mu.Lock()
	defer h.mu.Unlock()
	batch := storeapi.Hits{}
	for code, count := range h.pending {
		if len(batch) == hitsBatch {
			h.wake()
			break
		}
		batch[code] = count
		delete(h.pending, code)
	}
	return batch
}

// Flush commits the next batch now. If it may have been committed, it is not tried again, so no hit counts twice.
func (h *Hits) Flush(ctx context.Context) {
	batch := h.take()
	if len(batch) == 0 {
		return
	}
	// Without a leader a write fails in a way that leaves its outcome open, so ask first.
	certain, err := true, h.writer.raft.Sync(ctx)
	if err == nil {
		err = h.writer.Do(ctx, &raftcmd.CountHits{Hits: batch}, nil)
		certain = errors.As(err, new(storeapi.NotAppliedError))
	}
	if err != nil && certain {
		_ = h.Count(ctx, batch) // never fails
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
