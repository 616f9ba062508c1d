package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// SyncData makes a file's content durable, but not its times, which spares a
// journal commit when the size is unchanged.
func SyncData(f *os.File) error {
	for {
		if err := unix.Fdatasync(int(f.Fd())); err != unix.EINTR {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
