package tier

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	migrations = 4 // at once, which leaves most upload slots to clients
	// maxMigrationPause bounds the wait before blobs that could not be placed are tried again.
	maxMigrationPause = 10 * time.Minute
)

// migrate has the leader place the blobs that have no good placement: those from before
// the cluster had a bucket, and those whose object has been lost.
func (t *Tier) migrate() {
	var left int64 // after the last pass
	var pause time.Duration
	var due time.Time
	for tasks.Sleep(t.Group.Ctx, pollEvery) {
		state := t.Store.Bucket()
		if state.Unplaced <= 0 || state.Recovering || !t.Raft.IsLeader() || !t.holdsClaim() || t.available() != nil {
			left, pause = 0, 0
			continue
		}
		if state.Unplaced <= left && time.Now().Before(due) {
			continue
		}
		began := time.Now()
		err := t.whileLeading(t.placeAll)
		left, pause = t.Store.Bucket().Unplaced, min(max(2*pause, retryEvery), maxMigrationPause)
		due = time.Now().Add(pause)
		if err != nil && !errors.Is(err, context.Canceled) {
			t.Group.Logger.Warn("some blobs are not in the bucket", "count", left, "error", err)
		}
		tasks.Sleep(t.Group.Ctx, min(time.Since(began), maxMigrationPause)) // a pass reads the record of every blob
	}
}

// placeAll tries every blob, and returns the first failure.
func (t *Tier) placeAll(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(migrations)
	err := t.Store.EachFile(func(blob artifact.Blob, p storeapi.Placement) error {
		if !p.Good() {
			group.Go(func() error { return t.place(ctx, blob, p) })
		}
		return errors.Join(ctx.Err(), t.available())
	})
	return errors.Join(err, group.Wait())
}

// place gives a blob a good placement: its old one, if the fault has passed, or else a new one from any node's copy.
func (t *Tier) place(ctx context.Context, blob artifact.Blob, old storeapi.Placement) error {
	if old.Exists() && t.checkObject(ctx, old) == nil {
		return t.Writer.Do(ctx, &raftcmd.SetSuspect{BucketKey: old.BucketKey}, nil)
	}
	err := t.readCopy(blob)
	if errors.Is(err, storeapi.ErrNoCopy) {
		err = t.Fetch(ctx, blob)
	}
	if err == nil {
		_, err = t.Writer.Write(ctx, storeapi.NewID(), &raftcmd.Place{}, storeapi.Payload{Files: []artifact.Blob{blob}}, nil)
	}
	if errors.Is(err, artifact.ErrNotFound) { // collected since it was listed
		return nil
	}
	return err
}

// readCopy reads this node's copy of a blob, which sets it aside if it is damaged.
func (t *Tier) readCopy(blob artifact.Blob) error { return discard(t.Store.OpenBlob(blob.Digest)) }

// checkObject reads a whole object.
func (t *Tier) checkObject(ctx context.Context, p storeapi.Placement) error {
	return discard(t.Stream(ctx, p))
}

func discard(content io.ReadSeekCloser, err error) error {
	if err == nil {
		defer content.Close()
		_, err = io.Copy(io.Discard, content)
	}
	return err
}
