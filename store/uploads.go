package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	blobsDir   = "blobs"   // DIGEST
	uploadsDir = "uploads" // ID/DIGEST, and temporary files
	damagedDir = "damaged" // DIGEST: copies that failed their checks
)

// syncEvery bounds a big file's dirty pages, since a small commit would wait for them all to be written.
const syncEvery = 8 << 20

// staging implements [storeapi.Uploads].
type staging struct {
	dir     string
	minFree int64

	unflushed      func() int64 // bytes that the next flush may need; nil if it is not open
	headroom       *headroom    // nil unless the folder is a cache
	full           atomic.Bool  // the last flush found the disk full
	blobsRecreated atomic.Bool  // the blob folder had to be made again

	mu       sync.Mutex
	measured time.Time
	spare    int64 // free bytes above minFree, less what was written since
}

// NewUploads returns the part of the store in dir where blobs wait, without
// opening its database. See [Options] for minFree.
func NewUploads(dir string, minFree int64) storeapi.Uploads {
	return &staging{dir: dir, minFree: minFree}
}

func (u *staging) path(parts ...string) string { return filepath.Join(u.dir, filepath.Join(parts...)) }

func (u *staging) stagedPath(upload storeapi.ID, digest artifact.Digest) string {
	return u.path(uploadsDir, upload.String(), digest.String())
}

// makeFolders creates the folders for blobs, at first and whenever someone has deleted them.
func (u *staging) makeFolders() error {
	if !disk.Exists(u.path(blobsDir)) {
		u.blobsRecreated.Store(true)
		if err := disk.MakeDir(u.path(blobsDir)); err != nil {
			return err
		}
	}
	return disk.MakeDir(u.path(uploadsDir))
}

// reserve is the space that uploads must leave on a disk of the given size.
func (u *staging) reserve(total int64) int64 { return cmp.Or(u.minFree, min(total/20, 1<<30)) }

func (u *staging) CheckSpace(size int64) error {
	if u.headroom != nil { // cached files are deleted as an upload is written, so only its first chunk needs room now
		size = max(size-u.headroom.evictable.Load(), min(size, blobfile.ChunkSize))
	}
	return u.checkFree(size)
}

// checkFree is [staging.CheckSpace] for bytes that must fit without the deletion of cached files.
func (u *staging) checkFree(size int64) error {
	if u.full.Load() {
		return artifact.Refuse(artifact.NoSpace, "the disk is full: the database cannot be written")
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if size > u.spare || time.Since(u.measured) > 10*time.Millisecond {
		free, total, err := disk.Space(u.dir)
		if errors.Is(err, os.ErrNotExist) && u.makeFolders() == nil {
			free, total, err = disk.Space(u.dir)
		}
		if err != nil {
			return err
		}
		if u.unflushed != nil {
			free -= u.unflushed()
		}
		u.measured, u.spare = time.Now(), free-u.reserve(total)
	}
	if size > u.spare {
		return artifact.Refuse(artifact.NoSpace, "the disk is nearly full: %s can be written before its reserve",
			humanize.IBytes(uint64(max(u.spare, 0))))
	}
	u.spare -= size // a fast disk takes many megabytes between two measurements
	return nil
}

func (u *staging) Stage(upload storeapi.ID, want artifact.Digest, r io.Reader) (artifact.Blob, error) {
	temp, blob, err := u.receive(u.path(uploadsDir, upload.String()), want, r)
	if err == nil {
		defer os.Remove(temp)
		err = disk.Install("upload", temp, u.stagedPath(upload, blob.Digest))
		if errors.Is(err, os.ErrNotExist) {
			err = artifact.Refuse(artifact.Unavailable, "the upload's folder was deleted; send it again")
		}
	}
	return blob, noSpace(err)
}

// receive writes r to a temporary file in dir.
func (u *staging) receive(dir string, want artifact.Digest, r io.Reader) (temp string, blob artifact.Blob, err error) {
	if err := errors.Join(u.makeFolders(), disk.MakeDir(dir)); err != nil {
		return "", blob, err
	}
	file, err := os.CreateTemp(dir, "partial-")
	if err != nil {
		return "", blob, err
	}
	blob, err = blobfile.Write(&uploadWriter{file: file, uploads: u}, r)
	if err == nil && !want.IsZero() && blob.Digest != want {
		err = artifact.Refuse(artifact.Invalid, "the bytes given for blob %s have the digest %s", want.Short(), blob.Digest.Short())
	}
	err = cmp.Or(err, file.Close())
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return file.Name(), blob, err
}

func (u *staging) OpenStaged(upload storeapi.ID, blob artifact.Blob) (io.ReadSeekCloser, error) {
	return blobfile.Open(u.stagedPath(upload, blob.Digest), blob)
}

func (u *staging) Abandon(upload storeapi.ID) { _ = os.RemoveAll(u.path(uploadsDir, upload.String())) }

func (u *staging) Scratch() (*os.File, error) { return u.scratch(1) }

// scratch uses the system's temporary folder if the store's disk lacks room, so that a full store can still be copied.
func (u *staging) scratch(size int64) (*os.File, error) {
	if u.checkFree(size) != nil {
		if file, err := disk.Scratch(os.TempDir()); err == nil {
			return file, nil
		}
	}
	if err := disk.MakeDir(u.path(uploadsDir)); err != nil {
		return nil, noSpace(err)
	}
	file, err := disk.Scratch(u.path(uploadsDir))
	return file, noSpace(err)
}

// noSpace turns an error from a full disk into a refusal.
func noSpace(err error) error {
	if disk.IsFull(err) && !errors.Is(err, artifact.NoSpace) {
		return fmt.Errorf("%w: %w", artifact.Refuse(artifact.NoSpace, "the disk is full"), err)
	}
	return err
}

// An uploadWriter writes a stream of any length without filling the disk or the page cache.
type uploadWriter struct {
	file     *os.File
	uploads  *staging
	unsynced int
}

func (p *uploadWriter) Write(data []byte) (int, error) {
	if err := p.uploads.checkFree(int64(len(data))); err != nil {
		return 0, err
	}
	p.uploads.headroom.take(len(data))
	n, err := p.file.Write(data)
	p.unsynced += n
	if err == nil && p.unsynced >= syncEvery {
		p.unsynced, err = 0, disk.SyncData(p.file)
	}
	return n, err
}
