package cache

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// longAgo is the mtime given to a large blob, so that any later write changes
// it, even one in the same tick of the clock.
const longAgo = 1_000_000_000 * time.Second

// An identity changes whenever a file's contents do.
type identity struct {
	Device, Inode uint64
	Size          int64
	Mtime, Ctime  int64
}

func identify(st *unix.Stat_t) identity {
	return identity{uint64(st.Dev), st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano()} //nolint:unconvert // Dev's type varies by system
}

// openFile is like [os.Open], but skips the five system calls that try to
// register the file with Go's poller. A warm start opens a hundred files.
func openFile(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EINTR) {
		return os.Open(path)
	} else if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func statFile(f *os.File) (identity, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &st)
	return identify(&st), err
}

func statPath(path string, stat func(string, *unix.Stat_t) error) (identity, error) {
	var st unix.Stat_t
	err := stat(path, &st)
	return identify(&st), err
}

func (id identity) String() string {
	return fmt.Sprintln(id.Device, id.Inode, id.Size, id.Mtime, id.Ctime)
}

func (id identity) backdated() bool { return id.Mtime == int64(longAgo) }

func backdate(path string) error { return os.Chtimes(path, time.Time{}, time.Unix(0, int64(longAgo))) }

// settledBy reports whether a change after the given time is sure to change the ctime.
// A change in the same clock tick as the last one would not. A tick is a few
// milliseconds, or up to two seconds on file systems that keep whole seconds.
func (id identity) settledBy(t time.Time) bool {
	tick := 50 * time.Millisecond
	if id.Ctime%int64(time.Second) == 0 {
		tick += 2 * time.Second
	}
	return time.Unix(0, id.Ctime).Add(tick).Before(t)
}
