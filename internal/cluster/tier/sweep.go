package tier

import (
	"context"
	"slices"

	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// sweep deletes what crashes and refused writes have left in the bucket: objects that nothing names, and unfinished uploads.
func (t *Tier) sweep(ctx context.Context) error {
	var unknown []storeapi.BucketKey
	err := t.client.List(ctx, blobsFolder, func(keys []string) error {
		var objects []storeapi.BucketKey
		for _, key := range keys {
			if object, ok := parseBlobKey(key); ok {
				objects = append(objects, object)
			}
		}
		objects, err := t.Store.Unknown(objects)
		unknown = append(unknown, objects...)
		return err
	})
	if err != nil {
		return err
	}
	unfinished, errUnfinished := t.client.Uploads(ctx)
	busy, _ := t.clusterActivity(ctx)
	if err := t.deleteUnknown(ctx, slices.DeleteFunc(unknown, func(object storeapi.BucketKey) bool { return busy[blobKey(object)] })); err != nil {
		return err
	}
	for _, upload := range unfinished {
		if _, isBlob := parseBlobKey(upload.Key); (isBlob || isIndexKey(upload.Key)) && !busy[upload.Key] {
			if err := t.client.Abort(ctx, upload); err != nil {
				return err
			}
		}
	}
	return errUnfinished
}

// deleteUnknown deletes those of some listed objects that no change has named, or now can.
func (t *Tier) deleteUnknown(ctx context.Context, objects []storeapi.BucketKey) error {
	objects, err := t.stillUnknown(ctx, objects) // most were only on their way, and need no new epoch
	if err != nil || len(objects) == 0 {
		return err
	}
	if !failpoint.Disabled("bucket-epoch") {
		if err := t.Writer.Do(ctx, &raftcmd.NextEpoch{}, nil); err != nil {
			return err
		}
	}
	objects, err = t.stillUnknown(ctx, objects)
	if err == nil {
		err = t.awaitSoleUse(ctx) // a listing can take minutes
	}
	if err != nil {
		return err
	}
	t.Group.Logger.Info("deleting leftover objects from the bucket", "count", len(objects))
	return t.deleteObjects(ctx, objects)
}

func (t *Tier) stillUnknown(ctx context.Context, objects []storeapi.BucketKey) ([]storeapi.BucketKey, error) {
	if err := t.Raft.Sync(ctx); err != nil {
		return nil, err
	}
	return t.Store.Unknown(objects)
}
