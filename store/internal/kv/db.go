// Package kv is bbolt with checksums and deferred writes.
//
// An update lands in a copy-on-write tree in memory, which readers see laid
// over the file. A flush moves the tree into the file in one transaction,
// together with the index of the last update, so the file is always the whole
// state as of some index and a log can replay the rest.
package kv

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/google/btree"
	"go.etcd.io/bbolt"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// Options say how to open a database.
type Options struct {
	ReadOnly bool
	// MapSize is the address space to reserve. A file that outgrows it must be
	// mapped again, which waits for every reader and blocks new ones.
	MapSize int
}

// A DB is one database file and the updates that have not reached it yet.
//
// A published tree never changes: an update writes to a clone and swaps it in under mu. A flush
// first commits the tree's rows to the file, and only then removes them from the tree. So the
// tree and the file transaction that a reader takes together under mu always add up to the state at head.
type DB struct {
	path    string
	options Options

	flushing sync.Mutex // taken before updating; guards the next two fields
	handle   *os.File   // the descriptor that bbolt holds
	released bool       // no page has been freed since [DB.ReleaseFreePages]

	updating sync.Mutex // taken before mu

	mu         sync.RWMutex
	file       *bbolt.DB
	views      *sync.WaitGroup // that are open
	pending    *btree.BTreeG[*row]
	head       Position
	bytes      int    // in pending
	serial     uint64 // counts updates
	flushed    uint64 // the last serial in the file
	generation int    // see [DB.Generation]
}

// Open opens the database at path, and creates it if there is none.
func Open(path string, options Options) (*DB, error) {
	db := &DB{path: path, options: options, pending: newTree(), views: new(sync.WaitGroup), generation: 1}
	if !options.ReadOnly {
		if err := os.RemoveAll(db.nextPath()); err != nil {
			return nil, err
		}
		if err := disk.SyncExisting(path, filepath.Dir(path)); err != nil {
			return nil, err
		}
		if !disk.Exists(path) {
			if err := disk.SyncParents(filepath.Dir(path)); err != nil {
				return nil, err
			}
			return db, db.Replace(func(Inserter) (Position, error) { return Position{}, nil })
		}
	}
	var err error
	db.file, db.head, err = db.openFile()
	return db, err
}

func (db *DB) openFile() (file *bbolt.DB, head Position, err error) {
	if info, err := os.Stat(db.path); err == nil && info.Size() == 0 {
		return nil, head, fmt.Errorf("%w: the file is empty", storeapi.ErrDamaged) // bbolt would start afresh
	}
	defer func() {
		if err != nil && file != nil {
			_ = file.Close()
		}
	}()
	defer recoverDamage(&err, debug.SetPanicOnFault(true))
	options := &bbolt.Options{
		Timeout: time.Second, ReadOnly: db.options.ReadOnly,
		InitialMmapSize: db.options.MapSize, FreelistType: bbolt.FreelistMapType, NoStatistics: true,
		OpenFile: func(path string, flag int, mode os.FileMode) (_ *os.File, err error) {
			db.handle, err = os.OpenFile(path, flag, mode)
			return db.handle, err
		},
	}
	file, err = bbolt.Open(db.path, 0o600, options)
	if errors.Is(err, syscall.ENOMEM) { // the address space is limited
		options.InitialMmapSize = 0
		file, err = bbolt.Open(db.path, 0o600, options)
	}
	if err != nil {
		return nil, head, classify(err)
	}
	err = file.View(func(tx *bbolt.Tx) error {
		if info, err := os.Stat(db.path); err == nil && info.Size() < tx.Size() {
			return fmt.Errorf("%w: the file is cut short", storeapi.ErrDamaged)
		}
		head, err = readPosition(tx)
		return err
	})
	return file, head, err
}

// Close closes the file. Updates since the last flush are lost.
func (db *DB) Close() error {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	if db.options.ReadOnly {
		// bbolt ends a reader's lock only by closing the file. If the process has forked
		// meanwhile, the child's descriptor would hold the lock for as long as the child lives.
		_ = syscall.Flock(int(db.handle.Fd()), syscall.LOCK_UN)
	}
	return db.file.Close()
}

// Head returns the position of the last update, and the bytes that await a flush.
func (db *DB) Head() (head Position, pending int) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.head, db.bytes
}

// Generation is above zero, and rises at the moment that [DB.Replace] takes effect.
func (db *DB) Generation() int {
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.generation
}

// View calls read with the state as of the last update.
func (db *DB) View(read func(*Tx) error) (err error) {
	defer recoverDamage(&err, debug.SetPanicOnFault(true))
	tx, views, err := db.begin()
	defer views.Done()
	if err != nil {
		return err
	}
	defer tx.file.Rollback() //nolint:errcheck // fails only if already closed
	return read(tx)
}

func (db *DB) begin() (*Tx, *sync.WaitGroup, error) {
	// The lock keeps the file from getting ahead of the tree that is laid over it.
	db.mu.RLock()
	defer db.mu.RUnlock()
	file, err := db.file.Begin(false)
	db.views.Add(1)
	return &Tx{file: file, tree: db.pending, head: db.head}, db.views, err
}

// Update calls write and, if it succeeds, shows readers all that it did at once.
func (db *DB) Update(write func(*Tx) error) error {
	db.updating.Lock()
	defer db.updating.Unlock()
	var tx *Tx
	err := db.View(func(view *Tx) error {
		tx = view
		tx.serial, tx.tree = db.serial+1, tx.tree.Clone()
		tx.Savepoint()
		return write(tx)
	})
	if err != nil {
		return err
	}
	// Lock only after the view has closed. A flush that remaps the file waits for open views, and
	// blocks a reader that holds mu in begin, so locking inside the view would deadlock.
	db.mu.Lock()
	defer db.mu.Unlock()
	db.pending, db.head, db.serial = tx.tree, tx.head, tx.serial
	db.bytes += tx.bytes
	return nil
}

// Flush makes every update so far durable.
func (db *DB) Flush() (err error) {
	db.flushing.Lock()
	defer db.flushing.Unlock()
	defer recoverDamage(&err, debug.SetPanicOnFault(true))

	db.mu.RLock()
	tree, head, serial := db.pending, db.head, db.serial
	db.mu.RUnlock()
	if serial == db.flushed {
		return nil
	}
	err = db.commit(func(tx *bbolt.Tx) (err error) {
		w := writer{tx: tx}
		tree.Ascend(func(r *row) bool {
			err = w.write(r)
			return err == nil
		})
		return errors.Join(err, writePosition(tx, head))
	})
	if err != nil {
		return fmt.Errorf("writing the database: %w", err)
	}

	db.updating.Lock()
	defer db.updating.Unlock()
	rest, bytes := newTree(), 0
	db.pending.Ascend(func(r *row) bool {
		if r.serial > serial {
			rest.ReplaceOrInsert(r)
			bytes += r.size()
		}
		return true
	})
	db.mu.Lock()
	defer db.mu.Unlock()
	db.pending, db.bytes, db.flushed = rest, bytes, serial
	return nil
}

// appendFill is how full pages are made when rows go after a table's last, as in a restore.
// The default of a half leaves room for rows between them, which seldom come.
const appendFill = 0.9

// A writer puts rows in a file; it is quick when they come sorted by table.
type writer struct {
	tx     *bbolt.Tx
	table  Table
	bucket *bbolt.Bucket
	fill   float64
}

func (w *writer) write(r *row) (err error) {
	if w.bucket == nil || w.table != r.table {
		w.bucket, err = w.tx.CreateBucketIfNotExists([]byte(r.table))
		if err != nil {
			return err
		}
		w.table, w.bucket.FillPercent = r.table, max(w.fill, bbolt.DefaultFillPercent)
		if r.table == Bulk {
			w.bucket.FillPercent = 1
		} else if last, _ := w.bucket.Cursor().Last(); bytes.Compare(r.key, last) > 0 {
			w.bucket.FillPercent = appendFill
		}
	}
	if r.sealed == nil {
		return w.bucket.Delete(r.key)
	}
	return w.bucket.Put(r.key, r.sealed)
}
