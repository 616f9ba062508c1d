package cluster

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Staged is the content of an object that is yet to be written. It goes to
// either [Cluster.WriteStaged] or [Cluster.Abandon].
type Staged struct {
	artifact.Blob
	payload storeapi.Payload
}

// Stage takes in body, whose length is size or -1, in bounded memory.
func (c *Cluster) Stage(body io.Reader, size int64) (staged Staged, err error) {
	if err := c.fits(size); err != nil {
		return staged, err
	}
	if limit := c.config.MaxSize; limit > 0 {
		body = io.LimitReader(body, limit+1)
	}
	err = c.spooler.receive(body, size, func(r io.Reader) (err error) {
		staged.payload, staged.Blob, err = c.store.PackStream(r, size)
		return err
	})
	if err == nil {
		err = c.fits(staged.Size)
	}
	if err != nil {
		c.Abandon(staged)
	}
	return staged, err
}

// Abandon frees content that will not be written.
func (c *Cluster) Abandon(staged Staged) {
	if staged.payload.Upload != (storeapi.ID{}) {
		c.store.Abandon(staged.payload.Upload)
	}
}

// WriteStaged is [Cluster.Write] for a command that names staged content.
func (c *Cluster) WriteStaged(ctx context.Context, request storeapi.ID, command raftcmd.Command, staged Staged, result any) (artifact.Revision, error) {
	revision, err := c.Write(ctx, request, command, staged.payload, result)
	// After any other error the write may yet commit, and then it needs its file.
	if errors.Is(err, artifact.TooLarge) || errors.As(err, new(unproposedError)) {
		c.Abandon(staged)
	}
	return revision, err
}

// StatObjects returns the object under each key, or the zero Object, all as of
// one moment. Like [Cluster.OpenObject], it needs no quorum and counts as a use.
// With an error, the objects are those of this replica, if it can be read.
func (c *Cluster) StatObjects(ctx context.Context, keys ...storeapi.ObjectKey) ([]storeapi.Object, error) {
	objects := make([]storeapi.Object, len(keys))
	_, err := readLocal(ctx, c, func(v storeapi.View) (_ nothing, missing error) {
		now, revision := time.Now(), v.Cursor().Revision
		for i, key := range keys {
			var err error
			if objects[i], err = v.LiveObject(key, now); err != nil {
				missing = err
			} else {
				c.reads.note(storeapi.ObjectItem(key), revision)
			}
		}
		return nothing{}, missing
	})
	if errors.Is(err, artifact.ErrNotFound) {
		err = nil
	}
	return objects, err
}

// HoldsObject reports whether this replica has the blob under key, for good and
// with a copy of its own. If so, that counts as a use.
func (c *Cluster) HoldsObject(key storeapi.ObjectKey, digest artifact.Digest) bool {
	var revision artifact.Revision
	held := c.holds(func(v storeapi.View) bool {
		o, _ := v.Object(key)
		revision = v.Cursor().Revision
		return o.Blob.Digest == digest && o.Expires == 0
	}) && c.store.HasCopy(digest)
	if held {
		c.reads.note(storeapi.ObjectItem(key), revision)
	}
	return held
}
