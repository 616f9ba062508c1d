package disk

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// SyncExisting syncs those of the paths that exist. A process that was killed
// before a sync leaves changes that the next one sees but a power cut would undo.
// So whoever opens files to build on them calls this first.
func SyncExisting(paths ...string) error {
	for _, path := range paths {
		if err := Sync("reopen.sync", path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// SyncParents makes the path to a folder durable, whoever created it. It stops
// at the top of the folder's file system, and skips a parent that it may not read.
func SyncParents(dir string) error {
	// The kernel resolves each "..", so links and mounts are followed as they are for the files.
	for parent := dir + "/.."; isBelow(dir, parent); dir, parent = parent, parent+"/.." {
		if err := Sync("reopen.sync", parent); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

// isBelow reports whether parent is another folder of dir's file system.
func isBelow(dir, parent string) bool {
	a, errA := os.Stat(dir)
	b, errB := os.Stat(parent)
	return errA == nil && errB == nil && !os.SameFile(a, b) && a.Sys().(*syscall.Stat_t).Dev == b.Sys().(*syscall.Stat_t).Dev
}
