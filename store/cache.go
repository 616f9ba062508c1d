package store

import (
	"cmp"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// With a bucket, the blob folder is a cache. A file whose blob has a good placement may be
// deleted at any time, and the least recently used go when the data folder is above its limit.
// A file's mtime is its last use, so the order takes no memory and survives a restart.

const (
	// maxEvictable bounds the files that one measurement lists for deletion.
	maxEvictable = 1 << 16
	// A measurement reads the whole folder, so the next waits measureRest times as long as it took.
	measureRest = 50
	// idleMeasure is how often, at most, the folder is measured while no blob is written.
	idleMeasure = time.Second
)

// A headroom counts down the bytes that may be written before the folder is above its limit.
type headroom struct {
	bytes       atomic.Int64
	spent       chan struct{}
	downloading atomic.Int64 // the size of the blobs on their way into the cache, which cannot be deleted yet
}

// take records a write. On a nil headroom it does nothing.
func (h *headroom) take(size int) {
	if h != nil && h.bytes.Add(-int64(size)) < 0 {
		select {
		case h.spent <- struct{}{}:
		default:
		}
	}
}

// A cachedFile is a file that could be deleted when the folder was measured.
type cachedFile struct {
	digest artifact.Digest
	size   int64
	used   time.Time
}

// trimUntil keeps the folder within its limit.
func (s *replica) trimUntil(ctx context.Context) {
	var oldest []cachedFile
	var measured time.Time
	var took time.Duration
	var more bool // the last measurement left files out
	for {
		if time.Since(measured) > measureRest*took || len(oldest) == 0 && more {
			began := time.Now()
			oldest = s.measure()
			measured, took, more = time.Now(), time.Since(began), len(oldest) == maxEvictable
		}
		for ; len(oldest) > 0 && s.headroom.bytes.Load() < 0; oldest = oldest[1:] {
			s.evictFile(oldest[0])
		}
		select {
		case <-s.headroom.spent:
		case <-time.After(max(idleMeasure, measureRest*took)):
		case <-ctx.Done():
			return
		}
	}
}

// measure sets the headroom, and returns the least recently used of the files that may be deleted.
func (s *replica) measure() (oldest []cachedFile) {
	keepOldest := func() {
		slices.SortFunc(oldest, func(a, b cachedFile) int { return a.used.Compare(b.used) })
		oldest = oldest[:min(len(oldest), maxEvictable)]
	}
	before := s.headroom.bytes.Load()
	used := s.bytesOutsideBlobs()
	_ = eachFile(s.path(blobsDir), func(entry fs.DirEntry) error { // a folder that has been deleted holds nothing
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		used += blocksOf(info)
		if digest, err := artifact.ParseDigest(entry.Name()); err == nil && s.Placement(digest).Good() {
			oldest = append(oldest, cachedFile{digest, blocksOf(info), info.ModTime()})
		}
		if len(oldest) == 2*maxEvictable {
			keepOldest()
		}
		return nil
	})
	keepOldest()
	free, total, _ := disk.Space(s.dir) // [staging.CheckSpace] reports a failure
	room := free - 2*s.reserve(total)   // so that the cache never makes the node refuse uploads
	if limit := s.options.MaxDisk; limit > 0 {
		room = min(room, limit-used)
	}
	s.headroom.bytes.Add(room - before) // what was written meanwhile may count twice, until the next measurement
	return oldest
}

// bytesOutsideBlobs measures the data folder, without the blob folder and the uploads' links into it.
func (s *replica) bytesOutsideBlobs() (used int64) {
	_ = filepath.WalkDir(s.dir+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		if path == s.path(blobsDir) {
			return filepath.SkipDir
		}
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && (entry.IsDir() || info.Sys().(*syscall.Stat_t).Nlink == 1) {
			used += blocksOf(info)
		}
		return nil
	})
	return used
}

// blocksOf returns the bytes that a file takes on the disk.
func blocksOf(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// evictFile deletes a file, unless it has been used or has lost its placement since it was listed.
func (s *replica) evictFile(f cachedFile) {
	path := s.blobPath(f.digest)
	file, err := os.Open(path) // so that the slow freeing of its blocks happens at Close, outside the lock
	if err != nil {
		return
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.ModTime().Equal(f.used) {
		return
	}
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if s.Placement(f.digest).Good() && os.Remove(path) == nil {
		s.headroom.bytes.Add(f.size)
	}
}

// markUsed makes a file the last to be deleted from the cache.
func (s *replica) markUsed(digest artifact.Digest) {
	if s.options.Cache {
		_ = os.Chtimes(s.blobPath(digest), time.Time{}, time.Now())
	}
}

func (s *replica) NewCacheFile(blob artifact.Blob) (_ storeapi.CacheFile, err error) {
	downloading := s.headroom.downloading.Add(blob.Size)
	defer func() {
		if err != nil {
			s.headroom.downloading.Add(-blob.Size)
		}
	}()
	if limit := s.options.MaxDisk; limit > 0 && (blob.Size > limit/2 || downloading > limit-limit/4) {
		return nil, artifact.Refuse(artifact.NoSpace, "blob %s would take too much of --max-size", blob.Digest.Short())
	}
	if err := cmp.Or(s.CheckSpace(blob.Size), s.makeFolders()); err != nil {
		return nil, noSpace(err)
	}
	file, err := os.CreateTemp(s.path(uploadsDir), "download-")
	if err != nil {
		return nil, noSpace(err)
	}
	return &cacheFile{s, blob, file}, nil
}

// A cacheFile is never synced. If a power cut tears it, it fails its checks and is downloaded again.
type cacheFile struct {
	store *replica
	blob  artifact.Blob
	file  *os.File
}

func (c *cacheFile) File() *os.File { return c.file }

func (c *cacheFile) WriteAt(p []byte, offset int64) (int, error) {
	c.store.headroom.take(len(p))
	n, err := c.file.WriteAt(p, offset)
	return n, noSpace(err)
}

func (c *cacheFile) Finish(complete bool) {
	if complete && os.Link(c.file.Name(), c.store.blobPath(c.blob.Digest)) == nil { // a link leaves a synced copy in place
		_ = c.store.copyInstalled(c.blob.Digest) // a store that has failed says so at its next use
	}
	_ = os.Remove(c.file.Name())
	c.store.headroom.downloading.Add(-c.blob.Size)
}
