package precompile

import (
	"context"
	"io"
	"os"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
)

// A patcher is a [Store] that can send only the chunks of a blob that the cache lacks.
type patcher interface {
	SimilarBlobs(ctx context.Context, want, have []artifact.Blob) (map[artifact.Digest][]artifact.Blob, error)
	OpenPatched(ctx context.Context, blob artifact.Blob, bases []artifact.Blob, open func(artifact.Blob) (io.ReadSeekCloser, error)) (io.ReadCloser, error)
}

// basesOf returns a function that gives the blobs in the cache that are like one of the wanted. The store is asked once,
// when the first large blob is due, and only if the cache has a large blob too. So the worker never cuts a blob into chunks.
func (d *Dispatcher) basesOf(ctx context.Context, wanted []artifact.Blob) func(artifact.Blob) []artifact.Blob {
	store, canPatch := d.config.Store.(patcher)
	similar := sync.OnceValue(func() map[artifact.Digest][]artifact.Blob {
		have := d.cache.Blobs(chunks.MinBlob)
		if len(have) == 0 {
			return nil
		}
		var want []artifact.Blob
		for _, blob := range wanted {
			if chunks.HasList(blob.Size) {
				want = append(want, blob)
			}
		}
		bases, _ := store.SimilarBlobs(ctx, want, have) // without any, the blobs come whole
		return bases
	})
	return func(blob artifact.Blob) []artifact.Blob {
		if !canPatch || !chunks.HasList(blob.Size) {
			return nil
		}
		return similar()[blob.Digest]
	}
}

// downloadPatch puts a blob together from bases in the cache and what the store sends. The cache checks its digest.
func (d *Dispatcher) downloadPatch(ctx context.Context, blob artifact.Blob, bases []artifact.Blob, m *meter) (*os.File, error) {
	r, err := d.config.Store.(patcher).OpenPatched(ctx, blob, bases, func(base artifact.Blob) (io.ReadSeekCloser, error) { return d.cache.Open(base) })
	if err != nil {
		return nil, err
	}
	defer r.Close()
	unread := &io.LimitedReader{R: r, N: blob.Size + 1}
	file, err := d.cache.Put(ctx, blob, io.TeeReader(unread, m))
	if err != nil { // it will be counted again
		m.done.Add(unread.N - blob.Size - 1)
	}
	return file, err
}
