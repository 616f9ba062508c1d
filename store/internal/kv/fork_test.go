package kv

import (
	"path/filepath"
	"syscall"
	"testing"
)

func TestAClosedReaderLeavesNoLockInAForkedChild(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	for _, readOnly := range []bool{false, true, false} {
		db, err := Open(path, Options{ReadOnly: readOnly})
		if err != nil {
			t.Fatal(err)
		}
		inherited, err := syscall.Dup(int(db.handle.Fd())) // which shares the lock, as a child's does
		if err != nil {
			t.Fatal(err)
		}
		defer syscall.Close(inherited)
		if err := db.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
