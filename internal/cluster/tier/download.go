package tier

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	rangeChunks       = 32 // that one request fetches: 8 MiB, the least that Amazon advises
	rangesPerDownload = 4  // at once
	maxRanges         = 64 // of a node, at once
)

var chunkBuffers = sync.Pool{New: func() any { return new([blobfile.ChunkSize]byte) }}

type downloads struct {
	mu      sync.Mutex
	running map[storeapi.BucketKey]*download
	slots   chan struct{} // a semaphore on the requests
}

// A download copies one object into the node's cache, in ranges that are fetched side by side.
// Its readers read the file as it fills. It outlives them, and the last to finish closes the file.
type download struct {
	placement storeapi.Placement
	file      storeapi.CacheFile

	mu      sync.Mutex
	changed sync.Cond
	users   int
	header  *blobfile.Header // nil until it has arrived
	written []bool           // by chunk
	begun   []bool           // by range
	wanted  int              // the range that a reader last had to wait for
	err     error
}

// Open opens a blob that is in the bucket, and keeps a copy if there is room. Concurrent readers share
// one download. If the object is lost or changed, an error of Open or of a read matches [storeapi.ErrNoCopy].
func (t *Tier) Open(ctx context.Context, p storeapi.Placement) (io.ReadSeekCloser, error) {
	if err := t.available(); err != nil {
		return nil, err
	}
	d, err := t.joinDownload(p)
	switch {
	case errors.Is(err, artifact.NoSpace):
		return t.Stream(ctx, p)
	case err != nil:
		return nil, err
	case d == nil:
		if content, err := t.Store.OpenBlob(p.Digest); !errors.Is(err, storeapi.ErrNoCopy) {
			return content, err
		}
		return t.Stream(ctx, p) // the copy has been evicted already
	}
	source := &downloadReader{d, ctx, context.AfterFunc(ctx, func() { d.update(func() {}) }), sync.OnceFunc(d.leave)}
	if err := source.await(func() bool { return d.header != nil }); err != nil {
		_ = source.Close()
		return nil, err
	}
	return newReader(d.header, source)
}

// joinDownload counts the caller as a user of a blob's download. It returns nil if that has just finished.
func (t *Tier) joinDownload(p storeapi.Placement) (*download, error) {
	t.downloads.mu.Lock()
	defer t.downloads.mu.Unlock()
	if t.Group.Ctx.Err() != nil {
		return nil, artifact.Refuse(artifact.Unavailable, "node %s is stopping", t.Net.Name())
	}
	if d := t.downloads.running[p.BucketKey]; d != nil {
		d.update(func() { d.users++ })
		return d, nil
	}
	if t.Store.HasLocalCopy(p.Digest) {
		return nil, nil
	}
	file, err := t.Store.NewCacheFile(p.Blob())
	if err != nil {
		return nil, err
	}
	d := &download{placement: p, file: file, users: 2}
	d.changed.L = &d.mu
	t.downloads.running[p.BucketKey] = d
	t.Group.Go(func() {
		defer d.leave()
		err := t.fill(d)
		file.Finish(err == nil)
		t.downloads.mu.Lock()
		delete(t.downloads.running, p.BucketKey)
		t.downloads.mu.Unlock()
		d.update(func() { d.err = err })
	})
	return d, nil
}

// endDownloads keeps the node's group from ending until no request can add a download to it.
func (t *Tier) endDownloads() {
	<-t.Group.Ctx.Done()
	t.downloads.mu.Lock()
	defer t.downloads.mu.Unlock()
}

// withSlot runs do as one of the node's maxRanges requests.
func (t *Tier) withSlot(do func() error) error {
	t.downloads.slots <- struct{}{} // each holder gives up after a stall
	defer func() { <-t.downloads.slots }()
	return do()
}

func (t *Tier) fill(d *download) error {
	isOneRange := d.placement.Size <= rangeChunks*blobfile.ChunkSize
	err := t.withSlot(func() error {
		object, err := t.openObject(t.Group.Ctx, d.placement, isOneRange)
		if err != nil {
			return err
		}
		defer object.close()
		d.update(func() {
			chunks := object.header.Chunks()
			d.header, d.written, d.begun = object.header, make([]bool, chunks), make([]bool, (chunks+rangeChunks-1)/rangeChunks)
		})
		if isOneRange {
			return d.copyRange(object, 0)
		}
		return nil
	})
	if err == nil && !isOneRange {
		err = t.copyRanges(d)
	}
	if err == nil {
		_, err = d.file.WriteAt(d.header.Tail(), d.header.Offset(d.header.Chunks()))
	}
	return err
}

func (t *Tier) copyRanges(d *download) error {
	group, ctx := errgroup.WithContext(t.Group.Ctx)
	for range rangesPerDownload {
		group.Go(func() error {
			object := &objectReader{tier: t, ctx: ctx, placement: d.placement, header: d.header}
			defer object.close()
			for i := d.nextRange(); i >= 0; i = d.nextRange() {
				if err := t.withSlot(func() error { return d.copyRange(object, i) }); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// nextRange takes a range that has not been begun, or returns -1. It goes on from where
// a reader waits, so that one which resumes near the end is not kept waiting for the start.
func (d *download) nextRange() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, from := range []int{d.wanted, 0} {
		if i := slices.Index(d.begun[from:], false); i >= 0 {
			d.begun[from+i], d.wanted = true, from+i
			return from + i
		}
	}
	return -1
}

func (d *download) copyRange(object *objectReader, number int) error {
	buffer := chunkBuffers.Get().(*[blobfile.ChunkSize]byte)
	defer chunkBuffers.Put(buffer)
	end := min((number+1)*rangeChunks, d.header.Chunks())
	for i := number * rangeChunks; i < end; i++ {
		stored, err := object.readChunk(i, end, buffer[:])
		if err == nil {
			_, err = d.file.WriteAt(stored, d.header.Offset(i))
		}
		if err != nil {
			return err
		}
		d.update(func() { d.written[i] = true })
	}
	return nil
}

// update changes the download, and wakes its readers.
func (d *download) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	d.changed.Broadcast()
}

func (d *download) leave() {
	d.update(func() {
		if d.users--; d.users == 0 {
			_ = d.file.File().Close()
		}
	})
}

// A downloadReader is one reader's [blobfile.Source].
type downloadReader struct {
	*download
	ctx        context.Context
	stopWaking func() bool
	leaveOnce  func()
}

// await returns once ready holds, which it calls under the lock.
func (r *downloadReader) await(ready func() bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !ready() {
		if r.err != nil {
			return r.err
		}
		if err := r.ctx.Err(); err != nil {
			return err
		}
		r.changed.Wait()
	}
	return nil
}

func (r *downloadReader) Await(i int) error {
	return r.await(func() bool {
		if !r.begun[i/rangeChunks] {
			r.wanted = i / rangeChunks
		}
		return r.written[i]
	})
}

func (r *downloadReader) ReadAt(p []byte, offset int64) (int, error) {
	return r.file.File().ReadAt(p, offset)
}

func (r *downloadReader) Close() error {
	r.stopWaking()
	r.leaveOnce()
	return nil
}
