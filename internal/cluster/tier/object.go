package tier

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/bucket"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An objectReader reads the checked chunks of one object. It is for one goroutine.
type objectReader struct {
	tier      *Tier
	ctx       context.Context
	placement storeapi.Placement
	header    *blobfile.Header

	body io.ReadCloser
	next int // the chunk at which body stands
}

// openObject reads an object's header. With whole, the same request goes on to the chunks.
func (t *Tier) openObject(ctx context.Context, p storeapi.Placement, whole bool) (*objectReader, error) {
	r := &objectReader{tier: t, ctx: ctx, placement: p}
	raw := make([]byte, blobfile.HeaderSize(p.Blob()))
	length := int64(len(raw))
	if whole {
		length = -1
	}
	err := r.readAt(raw, 0, length)
	if err == nil {
		r.header, err = blobfile.ParseHeader(raw, p.Blob(), p.Header)
	}
	if err != nil || !whole {
		r.close()
	}
	return r, r.failed(err)
}

// readChunk reads chunk i into buffer, and returns its stored bytes. If it needs a new request, that ends before chunk end.
func (r *objectReader) readChunk(i, end int, buffer []byte) ([]byte, error) {
	if i != r.next {
		r.close()
	}
	start := r.header.Offset(i)
	stored := buffer[:r.header.Offset(i+1)-start]
	err := r.readAt(stored, blobfile.HeaderSize(r.placement.Blob())+start, r.header.Offset(end)-start)
	if err == nil {
		err = r.header.Check(i, stored)
	}
	r.next = i + 1
	if err != nil || r.next == end {
		r.close()
	}
	return stored, r.failed(err)
}

// readAt fills p from the open body, or from a new request for length bytes at offset.
// A connection that breaks is made again once, unless the bucket has been found to be down.
func (r *objectReader) readAt(p []byte, offset, length int64) (err error) {
	for range 2 {
		if r.body == nil {
			if err := r.tier.available(); err != nil {
				return err
			}
			r.body, err = r.tier.client.Get(r.ctx, blobKey(r.placement.BucketKey), offset, length)
			if err != nil {
				return err
			}
		}
		var n int
		n, err = io.ReadFull(r.body, p)
		r.tier.counters.downloaded.Add(int64(n))
		if err == nil {
			return nil
		}
		r.close()
		if !errors.Is(r.tier.noteFailure(err), artifact.Unavailable) { // the answer was whole, and too short
			return fmt.Errorf("%w: it is cut short", blobfile.ErrDamaged)
		}
	}
	return err
}

func (r *objectReader) close() {
	if r.body != nil {
		_ = r.body.Close()
		r.body = nil
	}
}

// failed marks the placement as suspect if err shows that its object is lost or changed. The error then matches [storeapi.ErrNoCopy].
func (r *objectReader) failed(err error) error {
	if !errors.Is(err, bucket.ErrAbsent) && !errors.Is(err, blobfile.ErrDamaged) {
		return r.tier.noteFailure(err)
	}
	t, p := r.tier, r.placement
	if now := t.Store.Placement(p.Digest); now.ID == p.ID && now.Good() {
		t.Group.Logger.Warn("an object in the bucket is lost or changed", "key", blobKey(p.BucketKey), "error", err)
		ctx, cancel := context.WithTimeout(t.Group.Ctx, peer.MissWait)
		defer cancel()
		_ = t.Writer.Do(ctx, &raftcmd.SetSuspect{BucketKey: p.BucketKey, Suspect: true}, nil) // or else the next reader does it
	}
	return badObjectError{p, err}
}

type badObjectError struct {
	placement storeapi.Placement
	cause     error
}

func (e badObjectError) Error() string {
	return fmt.Sprintf("object %s: %v", blobKey(e.placement.BucketKey), e.cause)
}

func (badObjectError) Is(target error) bool { return target == storeapi.ErrNoCopy }

// Stream reads a blob from the bucket, and keeps no copy. Like [Tier.Open], it checks the first chunk before it returns.
func (t *Tier) Stream(ctx context.Context, p storeapi.Placement) (io.ReadSeekCloser, error) {
	object, err := t.openObject(ctx, p, true)
	if err != nil {
		return nil, err
	}
	return newReader(object.header, &stream{object: object, buffer: make([]byte, min(p.Size, blobfile.ChunkSize)), chunk: -1})
}

// newReader waits for the first chunk, so that a small object that is bad is a miss rather than a broken answer.
func newReader(header *blobfile.Header, source blobfile.Source) (io.ReadSeekCloser, error) {
	if err := source.Await(0); err != nil {
		_ = source.Close()
		return nil, err
	}
	return header.NewReader(source), nil
}

// A stream is a [blobfile.Source] that holds one chunk at a time.
type stream struct {
	object *objectReader
	buffer []byte
	chunk  int // in buffer, or -1
}

func (s *stream) Await(i int) error {
	if i == s.chunk {
		return nil
	}
	s.chunk = -1
	_, err := s.object.readChunk(i, s.object.header.Chunks(), s.buffer)
	if err == nil {
		s.chunk = i
	}
	return err
}

func (s *stream) ReadAt(p []byte, _ int64) (int, error) { return copy(p, s.buffer), nil }

func (s *stream) Close() error {
	s.object.close()
	return nil
}
