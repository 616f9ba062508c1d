package kv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func TestFreePagesAreReleasedButNotUnderAReader(t *testing.T) {
	const rows, size = 200, 10 << 10
	probe, err := disk.Scratch(t.TempDir())
	check(t, err)
	defer probe.Close()
	if err := disk.PunchHole(probe, 0, 1); errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system cannot punch holes")
	}
	path := filepath.Join(t.TempDir(), "db")
	db, err := kv.Open(path, kv.Options{MapSize: 1 << 26})
	check(t, err)
	defer func() { _ = db.Close() }()
	change := func(count int, do func(tx *kv.Tx, key []byte)) {
		check(t, db.Update(func(tx *kv.Tx) error {
			for i := range count {
				do(tx, fmt.Appendf(nil, "%03d", i))
			}
			return nil
		}))
		check(t, db.Flush())
	}
	change(rows, func(tx *kv.Tx, key []byte) { tx.Put("t", key, bytes.Repeat([]byte{1}, size)) })

	released := make(chan error, 1)
	check(t, db.View(func(old *kv.Tx) error {
		change(rows*3/4, func(tx *kv.Tx, key []byte) { tx.Delete("t", key) })
		go func() { released <- db.ReleaseFreePages() }()
		select {
		case <-released:
			t.Fatal("the pages were released while a view could read them")
		case <-time.After(200 * time.Millisecond):
		}
		return old.Check(t.Context())
	}))
	check(t, <-released)
	info, err := os.Stat(path)
	if check(t, err); info.Sys().(*syscall.Stat_t).Blocks*512 > rows*size/2 {
		t.Errorf("a quarter of the rows is left, and the file has %d blocks", info.Sys().(*syscall.Stat_t).Blocks)
	}

	check(t, db.Close())
	db, err = kv.Open(path, kv.Options{})
	check(t, err)
	change(rows/2, func(tx *kv.Tx, key []byte) { tx.Put("t", key, make([]byte, size)) })
	check(t, db.View(func(tx *kv.Tx) error { return tx.Check(t.Context()) }))
}

// appended returns a database that was given rows of 100 bytes in order, over several flushes, as by a restore.
func appended(t *testing.T, rows int) *kv.DB {
	db, err := kv.Open(filepath.Join(t.TempDir(), "db"), kv.Options{})
	check(t, err)
	t.Cleanup(func() { _ = db.Close() })
	for first := 0; first < rows; first += rows / 4 {
		check(t, db.Update(func(tx *kv.Tx) error {
			for i := range rows / 4 {
				tx.Put("t", fmt.Appendf(nil, "%08d", first+i), make([]byte, 92))
			}
			return nil
		}))
		check(t, db.Flush())
	}
	return db
}

func TestRowsThatComeInOrderFillTheirPages(t *testing.T) {
	const rows = 20_000
	if size := appended(t, rows).Size(); size > rows*160 {
		t.Errorf("a row of 100 bytes takes %d", size/rows)
	}
}

func TestACheckStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := appended(t, 4).View(func(tx *kv.Tx) error { return tx.Check(ctx) }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the check to be cancelled", err)
	}
}
