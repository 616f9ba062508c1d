package tier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// savedIndexes lists the keys of the saved indexes, oldest first.
func (t *Tier) savedIndexes(ctx context.Context) ([]string, error) {
	keys, err := t.keys(ctx, indexFolder)
	return slices.DeleteFunc(keys, func(key string) bool { return !isIndexKey(key) }), err
}

// saveIndex puts this replica's state in the bucket, unless it is among those saved, and returns its key.
func (t *Tier) saveIndex(ctx context.Context, saved []string) (key string, _ error) {
	generation := t.Store.Bucket().Generation
	if key := indexKey(generation, t.Store.Index()); slices.Contains(saved, key) {
		return key, nil
	}
	file, err := t.Store.Scratch()
	if err != nil {
		return "", err
	}
	defer file.Close()
	w := &countingWriter{ctx: ctx, Writer: file}
	index, err := t.Store.SaveIndex(w)
	if err != nil {
		return "", err
	}
	key = indexKey(generation, index)
	defer t.beginUpload(key)()
	return key, disk.Step("bucket.save", func() error { return t.client.Put(ctx, key, io.NewSectionReader(file, 0, w.size)) })
}

// A countingWriter also stops when its context ends.
type countingWriter struct {
	ctx context.Context
	io.Writer
	size int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.Writer.Write(p)
	w.size += int64(n)
	return n, err
}

// SaveAtStop saves the index, so that a cluster that was stopped loses nothing with its disks. That takes as long as
// the index is large, so it has no deadline: a request that stalls fails by itself, and killing the node meanwhile is safe.
func (t *Tier) SaveAtStop(ctx context.Context) {
	if t.client == nil || !t.holdsClaim() || t.available() != nil {
		return
	}
	saved, err := t.savedIndexes(ctx)
	if own := indexKey(t.Store.Bucket().Generation, t.Store.Index()); err == nil && (len(saved) == 0 || saved[len(saved)-1] < own) {
		t.Group.Logger.Info("saving the index in the bucket before stopping; a second signal skips that")
		_, err = t.saveIndex(ctx, saved)
	}
	if err != nil {
		t.Group.Logger.Warn("the index was not saved in the bucket before stopping", "error", err)
	}
}

// rebuild restores the newest saved index into a store that is recovering. It stops the node if that index is unusable.
func (t *Tier) rebuild(ctx context.Context) error {
	saved, err := t.savedIndexes(ctx)
	if err != nil {
		return err
	} else if len(saved) == 0 {
		return fmt.Errorf("%s has no saved index any more; to start empty, start the nodes with empty folders", t.client)
	}
	key := saved[len(saved)-1]
	t.Group.Logger.Info("rebuilding the cluster from its bucket", "index", key)
	file, err := t.Store.Scratch()
	if err != nil {
		return err
	}
	defer file.Close()
	w := &countingWriter{ctx: ctx, Writer: file}
	if err := t.read(ctx, key, w); err != nil {
		return err
	}
	var writeErr error
	err = t.Store.RestoreIndex(io.NewSectionReader(file, 0, w.size), func(step storeapi.RestoreStep, _ storeapi.Payload) (more bool, _ error) {
		writeErr = disk.Step("bucket.rebuild", func() error { return t.Writer.Do(ctx, &raftcmd.Restore{RestoreStep: step}, &more) })
		return more, writeErr
	})
	if err == nil {
		t.Group.Logger.Info("rebuilt the cluster from its bucket", "index", key)
	} else if writeErr == nil && !errors.Is(err, artifact.NoSpace) {
		t.Group.Stop(fmt.Errorf("the saved index %s/%s cannot be used: %w; delete it to start from the one before", t.client, key, err))
	}
	return err
}
