package store

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/artifactd/artifactd/artifact"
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
	// overshootPercent is how far the folder may grow past its limit before writers wait for files to be deleted.
	overshootPercent = 2
	// idleMeasure is how often, at most, the folder is measured while no blob is written.
	idleMeasure = time.Second
)

// A headroom counts down the bytes that may be written before the folder is above its limit.
type headroom struct {
	bytes       atomic.Int64
	floor       atomic.Int64    // writers wait while bytes is below this
	spent       chan struct{}   // wakes [headroom.trim]
	stopped     <-chan struct{} // closed when the store closes
	downloading atomic.Int64    // the size of the blobs on their way into the cache, which cannot be deleted yet
	evictable   atomic.Int64    // the size of the files that could be deleted at the last measurement
}

func newHeadroom(stopped <-chan struct{}) *headroom {
	h := &headroom{spent: make(chan struct{}, 1), stopped: stopped}
	h.floor.Store(math.MinInt64) // until the folder has been measured
	return h
}

// take records a write. Below the floor it waits until [headroom.trim] has deleted what it can,
// so that slow deletions slow the writers instead of filling the disk. On a nil headroom it does nothing.
func (h *headroom) take(size int) {
	if h == nil {
		return
	}
	switch left := h.bytes.Add(-int64(size)); {
	case left < h.floor.Load():
		select {
		case h.spent <- struct{}{}: // trim receives only between its rounds
		case <-h.stopped:
		}
	case left < 0:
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

// trim keeps the folder within its limit until the store closes.
// Its arguments are [replica.measure] and [replica.evictFile], except in tests.
func (h *headroom) trim(measure func() ([]cachedFile, int64), evict func(cachedFile)) {
	var oldest []cachedFile
	var overshoot int64
	var measured time.Time
	var took time.Duration
	var more bool // the last measurement left files out
	for {
		needsFiles := len(oldest) == 0 && (more || h.bytes.Load() < h.floor.Load())
		isDue := needsFiles || time.Since(measured) > measureRest*took
		if isDue {
			began := time.Now()
			oldest, overshoot = measure()
			measured, took, more = time.Now(), time.Since(began), len(oldest) == maxEvictable
		}
		for ; len(oldest) > 0 && h.bytes.Load() < 0; oldest = oldest[1:] {
			evict(oldest[0])
		}
		if isDue { // what is still above the limit cannot be deleted, such as a large upload, so nobody waits for that
			h.floor.Store(min(h.bytes.Load(), 0) - overshoot)
		}
		select {
		case <-h.spent:
		case <-time.After(max(idleMeasure, measureRest*took)):
		case <-h.stopped:
			return
		}
	}
}

// measure sets the headroom. It returns the least recently used of the files that may be
// deleted, and how many bytes may be written beyond the headroom before writers must wait.
func (s *replica) measure() (oldest []cachedFile, overshoot int64) {
	keepOldest := func() {
		slices.SortFunc(oldest, func(a, b cachedFile) int { return a.used.Compare(b.used) })
		oldest = oldest[:min(len(oldest), maxEvictable)]
	}
	before := s.headroom.bytes.Load()
	used := s.bytesOutsideBlobs()
	var evictable int64
	_ = eachFile(s.path(blobsDir), func(entry fs.DirEntry) error { // a folder that has been deleted holds nothing
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		used += blocksOf(info)
		if digest, err := artifact.ParseDigest(entry.Name()); err == nil && s.Placement(digest).Good() {
			oldest = append(oldest, cachedFile{digest, blocksOf(info), info.ModTime()})
			evictable += blocksOf(info)
		}
		if len(oldest) == 2*maxEvictable {
			keepOldest()
		}
		return nil
	})
	keepOldest()
	s.headroom.evictable.Store(evictable)
	free, total, _ := disk.Space(s.dir) // [staging.CheckSpace] reports a failure
	room := free - 2*s.reserve(total)   // so that the cache never makes the node refuse uploads
	if limit := s.options.MaxDisk; limit > 0 {
		room = min(room, limit-used)
	}
	s.headroom.bytes.Add(room - before) // what was written meanwhile may count twice, until the next measurement
	// On a large disk the percentage is more than the reserve, and uploads would be refused before they waited.
	untilRefusal := free - s.reserve(total) - room
	return oldest, min(used*overshootPercent/100, untilRefusal/2)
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
