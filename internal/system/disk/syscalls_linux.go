package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// PunchHole frees the blocks of a range in a file, which then reads as zeros.
// Its error matches [errors.ErrUnsupported] where the file system cannot.
func PunchHole(f *os.File, offset, length int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
}

// Allocate takes the blocks for a file's first bytes, without changing its size. It is as widely supported as [PunchHole].
func Allocate(f *os.File, length int64) error {
	return os.NewSyscallError("fallocate", unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, length))
}

// SyncData makes a file's content durable, but not its times, which spares a
// journal commit when the size is unchanged.
func SyncData(f *os.File) error {
	for {
		if err := unix.Fdatasync(int(f.Fd())); err != unix.EINTR {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
