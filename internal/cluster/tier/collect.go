package tier

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	maxTombstones = 1 << 20 // that one save lets go
	deleteBatch   = 1024
	// saveRest keeps a large index from being saved without pause: the next save waits this many times as long as the last took.
	saveRest = 4

	firstSweep = time.Hour // after a node has started
	sweepEvery = 24 * time.Hour
)

// collectOnSchedule has the leader rebuild the store if that is needed, and then save, delete and sweep.
func (t *Tier) collectOnSchedule() {
	var due time.Time
	var savedIndex uint64
	sweepDue := time.Now().Add(firstSweep)
	failed := warning{message: "the upkeep of the bucket failed"}
	for tasks.Sleep(t.Group.Ctx, pollEvery) {
		if !t.Raft.IsLeader() || !t.holdsClaim() {
			t.saved.Store(0)
			continue
		}
		began, index := time.Now(), t.Store.Index()
		t.saved.CompareAndSwap(0, began.UnixMilli())
		if index == savedIndex {
			t.saved.Store(began.UnixMilli())
		}
		sweep := began.After(sweepDue)
		if began.Before(due) || index == savedIndex && !sweep || t.available() != nil {
			continue
		}
		var took time.Duration
		err := t.whileLeading(func(ctx context.Context) (err error) {
			if t.Store.Bucket().Recovering {
				return t.rebuild(ctx)
			}
			took, err = t.collect(ctx, sweep)
			return err
		})
		failed.log(t.Group.Logger, t.noteFailure(err))
		due = began.Add(max(t.config.SaveInterval, (1+saveRest)*took))
		if err != nil && took == 0 { // nothing was saved
			due = time.Now().Add(min(t.config.SaveInterval, max(retryEvery, saveRest*time.Since(began))))
		} else if err == nil {
			savedIndex = index
		}
		if sweep && took > 0 {
			sweepDue = began.Add(sweepEvery)
		}
	}
}

// Collect saves the index, and deletes from the bucket all that is no longer needed.
func (t *Tier) Collect(ctx context.Context) error {
	if !t.Attached() {
		return nil
	}
	if err := t.available(); err != nil {
		return err
	}
	_, err := t.collect(ctx, true)
	return t.noteFailure(err)
}

// collect saves the index, and deletes the objects that it has no need of. It returns how long the save took, if that succeeded.
// The order matters: what is listed before the replica is brought up to date is no newer than the index that it then saves.
func (t *Tier) collect(ctx context.Context, sweep bool) (took time.Duration, _ error) {
	t.collecting.Lock()
	defer t.collecting.Unlock()
	began := time.Now()
	if err := errors.Join(t.Raft.Sync(ctx), t.confirmClaim(ctx)); err != nil {
		return 0, err
	}
	tombstones, errTombstones := t.Store.Tombstones(maxTombstones)
	earlier, errEarlier := t.savedIndexes(ctx)
	if err := errors.Join(errTombstones, errEarlier, t.Raft.Sync(ctx)); err != nil {
		return 0, err
	}
	key, err := t.saveIndex(ctx, earlier)
	if err != nil {
		return 0, err
	}
	took = time.Since(began)
	t.saved.Store(began.UnixMilli())
	if err := t.awaitSoleUse(ctx); err != nil {
		return took, err
	}
	if err := t.client.Delete(ctx, outdated(earlier, key)...); err != nil { // one of them may still pass for the newest
		return took, err
	}
	err = t.deleteDropped(ctx, tombstones)
	if sweep {
		err = errors.Join(err, t.sweep(ctx))
	}
	return took, err
}

// outdated returns the saved indexes that the one under key replaces. It spares the one before, in case the newest
// is damaged. Any with a higher key is from a history that has been lost, as when every node's disk was rolled back.
func outdated(saved []string, key string) []string {
	i, found := slices.BinarySearch(saved, key)
	later := saved[i:]
	if found {
		later = later[1:]
	}
	return slices.Concat(saved[:max(i-1, 0)], later)
}

func (t *Tier) deleteDropped(ctx context.Context, tombstones []storeapi.BucketKey) error {
	if len(tombstones) == 0 {
		return nil
	}
	if _, backups := t.clusterActivity(ctx); backups > 0 {
		return artifact.Refuse(artifact.Conflict, "%d objects stay in the bucket until the backup in progress has ended", len(tombstones))
	}
	for batch := range slices.Chunk(tombstones, deleteBatch) {
		if err := t.deleteObjects(ctx, batch); err != nil {
			return err
		}
		if err := t.Writer.Do(ctx, &raftcmd.DropTombstones{Keys: batch}, nil); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tier) deleteObjects(ctx context.Context, objects []storeapi.BucketKey) error {
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = blobKey(object)
	}
	return disk.Step("bucket.delete", func() error { return t.client.Delete(ctx, keys...) })
}
