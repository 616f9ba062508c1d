package kv

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/bbolt"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// buildBatch bounds the bytes that building a file holds in memory.
const buildBatch = 8 << 20

// An Inserter adds a row to a new database. It is quickest with sorted rows.
type Inserter func(table Table, key, value []byte) error

// Replace swaps the whole state for the rows that fill inserts, which must add
// up to the position that it returns. A failure changes nothing, and neither
// does a position behind the present one.
func (db *DB) Replace(fill func(Inserter) (Position, error)) error {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	defer os.Remove(db.nextPath())
	head, err := db.build(fill)
	if err != nil {
		return err
	}
	db.updating.Lock()
	if head.Index < db.head.Index {
		db.updating.Unlock()
		return nil
	}
	old, err := db.install(func() {
		db.pending, db.bytes, db.head, db.flushed = newTree(), 0, head, db.serial
		db.generation++
	})
	db.updating.Unlock()
	if old != nil {
		return old.Close() // waits for its readers
	}
	return err
}

// Compact rewrites the file without its free pages. Updates go on meanwhile, in memory.
func (db *DB) Compact() error {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	defer os.Remove(db.nextPath())
	_, err := db.build(func(insert Inserter) (head Position, err error) {
		err = db.View(func(tx *Tx) error {
			head = tx.head
			return tx.Each(insert)
		})
		return head, err
	})
	if err != nil {
		return err
	}
	// The pending rows stay: some are in the new file already, which does no harm.
	old, err := db.install(func() {})
	if err != nil {
		return err
	}
	return old.Close()
}

// Each calls visit with every row, in order.
func (tx *Tx) Each(visit Inserter) error {
	for _, table := range tx.Tables() {
		for key, value := range tx.Scan(table, nil, nil) {
			if err := visit(table, key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func (db *DB) nextPath() string { return db.path + ".new" }

func (db *DB) build(fill func(Inserter) (Position, error)) (head Position, err error) {
	file, err := bbolt.Open(db.nextPath(), 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return head, err
	}
	var w writer
	defer func() {
		if w.tx != nil {
			_ = w.tx.Rollback() // does nothing after a commit
		}
		err = errors.Join(err, file.Close())
	}()
	begin := func() (err error) {
		w = writer{fill: appendFill}
		w.tx, err = file.Begin(true)
		return err
	}
	if err := begin(); err != nil {
		return head, err
	}
	var sum uint64
	held := 0
	head, err = fill(func(table Table, key, value []byte) error {
		r := &row{table: table, key: bytes.Clone(key), sealed: seal(table, key, value)}
		sum += Checksum(table, key, value)
		held += r.size()
		if held > buildBatch {
			held = 0
			if err := w.tx.Commit(); err != nil {
				return err
			}
			if err := begin(); err != nil {
				return err
			}
		}
		return w.write(r)
	})
	if err != nil {
		return head, err
	}
	if sum != head.Sum {
		return head, fmt.Errorf("the rows of the state at index %d do not add up to its checksum", head.Index)
	}
	return head, errors.Join(writePosition(w.tx, head), w.tx.Commit())
}

// ErrHalfInstalled is matched when a new file may have taken the place of the
// one that is open, so that further updates would be lost.
var ErrHalfInstalled = errors.New("a new database file could not be put in place")

func (db *DB) install(swapState func()) (old *bbolt.DB, err error) {
	var file *bbolt.DB
	err = disk.Install("database", db.nextPath(), db.path)
	if err == nil {
		file, _, err = db.openFile()
	} else if disk.Exists(db.nextPath()) { // it was not renamed
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrHalfInstalled, err)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	old, db.file = db.file, file
	swapState()
	return old, nil
}
