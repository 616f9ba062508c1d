package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	maxReserve = 4 << 20
	// firstRelease is small, since a program that is filling the disk takes whatever is left over.
	firstRelease = 64 << 10
)

// IsFull reports whether err comes from a full disk or a spent quota.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// A Reserve is a file that only holds space, for the writes that must succeed
// after something has filled the disk. A nil Reserve holds none.
type Reserve struct {
	path  string
	mu    sync.Mutex // held while the file's size changes
	short atomic.Bool
}

// NewReserve returns the reserve of a folder. [Reserve.Fill] creates its file.
func NewReserve(dir string) *Reserve { return &Reserve{path: filepath.Join(dir, "reserve")} }

// Size returns the bytes that are held.
func (r *Reserve) Size() int64 {
	info, err := os.Stat(r.path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Depleted reports whether the reserve is below its full size because the disk was full.
func (r *Reserve) Depleted() bool { return r.short.Load() }

// Fill brings the reserve to its full size, or else leaves it as it was.
func (r *Reserve) Fill() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer func() { r.short.Store(IsFull(err)) }()
	free, total, err := Space(filepath.Dir(r.path))
	held := r.Size()
	missing := min(total/32, maxReserve) - held
	if err != nil || missing <= 0 {
		return err
	}
	if free < missing+maxReserve/8 { // or the next write would take it out again
		return &os.PathError{Op: "fill", Path: r.path, Err: syscall.ENOSPC}
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// Random bytes take their space on a file system that compresses, too.
	_, err = io.CopyN(file, rand.Reader, missing)
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		_ = file.Truncate(held)
	}
	return err
}

// Retry calls write and, for as long as that finds the disk full, gives up more of the reserve and calls it again.
func (r *Reserve) Retry(write func() error) error {
	err := write()
	for bytes := int64(firstRelease); r != nil && IsFull(err) && r.release(bytes); bytes *= 2 {
		err = write()
	}
	return err
}

func (r *Reserve) release(bytes int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.short.Store(true)
	held := r.Size()
	return held > 0 && os.Truncate(r.path, max(held-bytes, 0)) == nil
}
