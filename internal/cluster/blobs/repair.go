package blobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	roomCheckEvery = 500 * time.Millisecond
	sweepEvery     = 10 * time.Minute
	scrubRate      = 32 << 20 // bytes a second
)

// fetchInBackground fetches whatever this replica lacks.
func (b *Replicator) fetchInBackground() {
	for wait := time.Second; ; {
		for b.store.CheckSpace(1) != nil && tasks.Sleep(b.group.Ctx, roomCheckEvery) {
			wait = time.Second
		}
		blobs, more, err := b.store.MissingBlobs()
		var retry <-chan time.Time
		if failures := b.fetchAll(b.group.Ctx, blobs); err != nil || len(failures) > 0 {
			if wait >= 8*time.Second && b.group.Ctx.Err() == nil {
				b.group.Logger.Warn("some blobs cannot be fetched", "count", len(failures), "error", append(failures, err)[0])
			}
			retry, wait = time.After(wait), min(2*wait, time.Minute)
		} else {
			wait = time.Second
		}
		select {
		case <-more:
		case <-retry:
		case <-b.group.Ctx.Done():
		}
		if !tasks.Sleep(b.group.Ctx, peer.RetryEvery) {
			return
		}
	}
}

func (b *Replicator) fetchAll(ctx context.Context, blobs []artifact.Blob) (failures []error) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(transfers)
	for _, blob := range blobs {
		group.Go(func() error {
			err := ctx.Err()
			if err == nil && !b.store.HasCopy(blob.Digest) {
				err = b.Fetch(ctx, blob)
			}
			if err != nil && !errors.Is(err, artifact.ErrNotFound) {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	return failures
}

func (b *Replicator) fill(ctx context.Context, _ peer.None) (peer.None, error) {
	if err := b.FetchMissing(ctx); err != nil {
		return peer.None{}, err
	}
	return peer.None{}, b.store.Flush()
}

// FetchMissing brings this replica up to date, and fetches every blob that still exists anywhere.
func (b *Replicator) FetchMissing(ctx context.Context) error {
	if err := cmp.Or(b.raft.Sync(ctx), b.CheckConfigured()); err != nil {
		return err
	}
	blobs, _, err := b.store.MissingBlobs()
	if err != nil {
		return err
	}
	failures := slices.DeleteFunc(b.fetchAll(ctx, blobs), func(err error) bool { return errors.Is(err, storeapi.ErrLost) })
	if len(failures) > 0 {
		return fmt.Errorf("node %s lacks %d blobs: %w", b.net.Name(), len(failures), failures[0])
	}
	return nil
}

// scrub looks for leftover files often, and for damage at the configured interval.
func (b *Replicator) scrub() {
	interval := b.scrubInterval
	// A random start spreads the nodes' scrubs out, and lets one that restarts often have some.
	due := time.Now().Add(rand.N(max(interval, 1)))
	for wait := sweepEvery; ; {
		if interval > 0 {
			wait = min(sweepEvery, time.Until(due))
		}
		if !tasks.Sleep(b.group.Ctx, wait) {
			return
		}
		if b.raft.Sync(b.group.Ctx) == nil {
			if err := b.store.Sweep(); err != nil {
				b.group.Logger.Warn("leftover files could not be deleted", "error", err)
			}
		}
		if interval == 0 || time.Now().Before(due) {
			continue
		}
		var owed int64
		report, err := b.store.Scrub(b.group.Ctx, storeapi.Scrub{Fetch: b.Fetch, Pace: func(bytes int64) {
			owed += bytes
			if owed > scrubRate/16 {
				tasks.Sleep(b.group.Ctx, time.Duration(float64(owed)/scrubRate*float64(time.Second)))
				owed = 0
			}
		}})
		if err == nil && report.Repaired+len(report.Problems) > 0 {
			b.group.Logger.Warn("the scrub found damage", "repaired", report.Repaired, "problems", report.Problems)
		}
		due = time.Now().Add(interval)
	}
}
