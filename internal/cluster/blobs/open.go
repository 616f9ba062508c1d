package blobs

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// OpenDigest is [Replicator.Open] for a blob that has yet to be looked up.
func (b *Replicator) OpenDigest(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error) {
	var blob artifact.Blob
	err := b.raft.ViewLocal(ctx, func(v storeapi.View) (err error) {
		blob, err = v.Blob(digest)
		return err
	})
	if err != nil {
		return nil, err
	}
	content, err := b.Open(ctx, blob)
	if errors.Is(err, storeapi.ErrLost) { // a worker then misses, and publishes it again
		err = artifact.Refuse(artifact.NotFound, "%v", err)
	}
	return content, err
}

// Open opens a blob, and fetches it from the bucket or a peer if the copy here is missing or damaged.
func (b *Replicator) Open(ctx context.Context, blob artifact.Blob) (io.ReadSeekCloser, error) {
	content, err := b.store.OpenBlob(blob.Digest)
	if errors.Is(err, storeapi.ErrNoCopy) {
		content, err = b.openElsewhere(ctx, blob)
	}
	if err != nil {
		return nil, err
	}
	return &repairingReader{ReadSeekCloser: content, reopen: func() (io.ReadSeekCloser, error) {
		return b.Open(ctx, blob)
	}}, nil
}

func (b *Replicator) openElsewhere(ctx context.Context, blob artifact.Blob) (content io.ReadSeekCloser, err error) {
	if list := b.composite(blob); list != nil {
		return list.Open(func(source artifact.Blob) (io.ReadSeekCloser, error) { return b.Open(ctx, source) })
	}
	var bucketErr error
	if p := b.store.Placement(blob.Digest); p.Good() {
		content, bucketErr = b.Bucket.Open(ctx, p)
		if bucketErr == nil || ctx.Err() != nil {
			return content, bucketErr
		}
	}
	switch err = b.Fetch(ctx, blob); {
	case err == nil:
		return b.store.OpenBlob(blob.Digest)
	case errors.Is(err, artifact.NoSpace):
		content, err = b.relay(blob)
	}
	if err != nil && bucketErr != nil && !errors.Is(bucketErr, storeapi.ErrNoCopy) && !errors.Is(err, artifact.ErrNotFound) {
		return nil, bucketErr // the blob is not lost, but out of reach
	}
	return content, err
}

// composite returns the list of a blob that has sources in place of a file, and otherwise nil.
func (b *Replicator) composite(blob artifact.Blob) *chunks.List {
	list, _ := storeapi.Read(b.store, func(v storeapi.View) (*chunks.List, error) { // a store that cannot be read has none
		if len(v.Sources(blob)) == 0 {
			return nil, nil
		}
		return v.Chunks(blob.Digest), nil
	})
	return list
}

// Readable is the bucket's answer for a blob's file, or for all its sources.
func (b *Replicator) Readable(blob artifact.Blob) bool {
	var sources []artifact.Blob
	if chunks.HasList(blob.Size) {
		sources, _ = storeapi.Read(b.store, func(v storeapi.View) ([]artifact.Blob, error) { return v.Sources(blob), nil })
	}
	return !slices.ContainsFunc(append(sources, blob), func(file artifact.Blob) bool { return !b.Bucket.Readable(file) })
}

// A repairingReader continues from another copy when it finds damage.
type repairingReader struct {
	io.ReadSeekCloser
	reopen func() (io.ReadSeekCloser, error)
}

func (r *repairingReader) Read(p []byte) (int, error) {
	n, err := r.ReadSeekCloser.Read(p)
	if !errors.Is(err, storeapi.ErrNoCopy) {
		return n, err
	}
	offset, _ := r.Seek(0, io.SeekCurrent)
	repaired, err := r.reopen()
	if err != nil {
		return 0, err
	}
	_ = r.Close()
	r.ReadSeekCloser = repaired.(*repairingReader).ReadSeekCloser
	if _, err := r.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return r.ReadSeekCloser.Read(p)
}

// ReadFrame implements [storeapi.FrameReader].
func (r *repairingReader) ReadFrame(p []byte) (length, size int) {
	if frames, ok := r.ReadSeekCloser.(storeapi.FrameReader); ok {
		return frames.ReadFrame(p)
	}
	return 0, 0
}

// serveCopy gives a peer this node's own copy of a blob.
func (b *Replicator) serveCopy(w http.ResponseWriter, r *http.Request) error {
	digest, err := wire.PathDigest(r, "digest")
	if err != nil {
		return err
	}
	content, err := b.store.OpenBlob(digest)
	if index, _ := strconv.ParseUint(r.FormValue("index"), 10, 64); err != nil && b.store.Index() < index {
		ctx, cancel := context.WithTimeout(r.Context(), peer.ElectionTimeout)
		defer cancel()
		if err := b.store.WaitFor(ctx, index); err != nil {
			return err
		}
	}
	if err != nil {
		content, err = b.store.OpenBlob(digest)
	}
	if errors.Is(err, storeapi.ErrNoCopy) {
		return artifact.Refuse(artifact.NotFound, "%v", err)
	} else if err == nil {
		wire.ServeBlob(w, r, digest, content)
	}
	return err
}
