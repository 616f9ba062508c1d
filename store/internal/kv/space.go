package kv

import (
	"bytes"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"go.etcd.io/bbolt"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// bulkBatch is small, since deleting a value copies its neighbours to new pages.
const bulkBatch = 8

// FlushBulkDeletions makes the pending deletions in the Bulk table durable ahead of their
// updates. Each of its small transactions frees pages for the next, so it can
// make room for a flush that the disk could not hold. A crash may leave rows
// without their Bulk values until the updates are made again.
func (db *DB) FlushBulkDeletions() (err error) {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	defer recoverDamage(&err, debug.SetPanicOnFault(true))
	var deletions []*row
	err = db.View(func(tx *Tx) error {
		tx.tree.AscendGreaterOrEqual(&row{table: Bulk}, func(r *row) bool {
			if r.table == Bulk && r.sealed == nil && tx.inFile(Bulk, r.key) != nil {
				deletions = append(deletions, r)
			}
			return r.table == Bulk
		})
		return nil
	})
	for batch := range slices.Chunk(deletions, bulkBatch) {
		if err != nil {
			break
		}
		err = db.commit(func(tx *bbolt.Tx) (err error) {
			w := writer{tx: tx}
			for _, r := range batch {
				err = errors.Join(err, w.write(r))
			}
			return err
		})
	}
	return err
}

// commit runs a transaction on the file. If the disk fills up, it gives back what the file has grown by.
func (db *DB) commit(write func(*bbolt.Tx) error) error {
	db.released = false
	err := disk.Step("database.commit", func() error { return db.file.Update(write) })
	if disk.IsFull(err) {
		_ = db.file.View(func(tx *bbolt.Tx) error { return db.handle.Truncate(tx.Size()) })
	}
	return err
}

// ReleaseFreePages gives the file's free pages back to the file system, where that
// can punch holes. Unlike [DB.Compact] it needs no room.
func (db *DB) ReleaseFreePages() (err error) {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	if db.released {
		return nil
	}
	// A view that began before the last commit may still read the pages that it freed.
	db.mu.Lock()
	earlier := db.views
	db.views = new(sync.WaitGroup)
	db.mu.Unlock()
	earlier.Wait()

	defer recoverDamage(&err, debug.SetPanicOnFault(true))
	err = db.file.View(func(tx *bbolt.Tx) error { return punchFreePages(tx, db.handle) })
	if errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	db.released = err == nil
	return err
}

func punchFreePages(tx *bbolt.Tx, file *os.File) error {
	size := int64(tx.DB().Info().PageSize)
	page, zeros := make([]byte, size), make([]byte, size)
	for offset := int64(0); offset < tx.Size(); offset += size {
		// Holes are skipped: tx.Page reads through the map, for which tmpfs would allocate them again.
		if _, err := file.ReadAt(page, offset); err != nil {
			return err
		} else if bytes.Equal(page, zeros) {
			continue
		}
		info, err := tx.Page(int(offset / size))
		if err == nil && info.Type == "free" {
			err = disk.PunchHole(file, offset, size)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RewriteDeleted writes the database again if its file has been deleted from the folder.
func (db *DB) RewriteDeleted() (rewritten bool, err error) {
	db.flushing.Lock()
	deleted, err := disk.Deleted(db.handle)
	db.flushing.Unlock()
	if err != nil || !deleted {
		return false, err
	}
	err = db.Compact()
	return err == nil, err
}

// Size returns about how many bytes the state takes.
func (db *DB) Size() (bytes int64) {
	_ = db.View(func(tx *Tx) error {
		bytes = tx.file.Size()
		return nil
	})
	_, pending := db.Head()
	return bytes + int64(pending)
}
