package kv

import (
	"bytes"
	"iter"
	"slices"

	"github.com/google/btree"
	"go.etcd.io/bbolt"
)

// A Table is a sorted map of keys to values. It exists once it has a row.
type Table string

// Bulk is the table for values that the caller checks and can repair. They are
// left out of the checksums, and their keys should ascend.
const Bulk Table = "bulk"

// A row is one pending write.
type row struct {
	table  Table
	key    []byte
	sealed []byte // the value and its checksum; nil for a deletion
	serial uint64
}

func (r *row) size() int { return len(r.key) + len(r.sealed) + 128 }

func newTree() *btree.BTreeG[*row] {
	return btree.NewWithFreeListG(8, func(a, b *row) bool {
		if a.table != b.table {
			return a.table < b.table
		}
		return bytes.Compare(a.key, b.key) < 0
	}, btree.NewFreeListG[*row](0))
}

// A Tx is one consistent view. The slices that it returns last as long as it does.
type Tx struct {
	file    *bbolt.Tx
	cursors []tableCursor
	tree    *btree.BTreeG[*row]
	scans   int // in progress on tree; a write must then clone it first
	probe   row
	head    Position

	// For updates only.
	serial    uint64
	bytes     int
	savedHead Position
	undo      []undo
}

// A tableCursor looks keys up in one table of the file. It remembers the last, since
// a write usually follows a read of the same row.
type tableCursor struct {
	table       Table
	cursor      *bbolt.Cursor // nil if the file lacks the table
	spare       *bbolt.Cursor // left by the last scan
	key, sealed []byte
}

// An undo is a pending row, and the one that it replaced, if any.
type undo struct{ written, replaced *row }

// Head returns the view's position.
func (tx *Tx) Head() Position { return tx.head }

// Scratch returns a copy of the view that takes writes, which nobody else sees. It lasts as long as tx.
func (tx *Tx) Scratch() *Tx {
	scratch := &Tx{file: tx.file, tree: newTree(), head: tx.head, serial: 1}
	tx.tree.Ascend(func(r *row) bool { // Clone would write to the tree, which other readers share
		scratch.tree.ReplaceOrInsert(r)
		return true
	})
	return scratch
}

// SetIndex sets the index of the update.
func (tx *Tx) SetIndex(index uint64) { tx.head.Index = index }

// Savepoint marks the place that Discard goes back to.
func (tx *Tx) Savepoint() { tx.savedHead, tx.undo = tx.head, tx.undo[:0] }

// Discard undoes all that the update has done since its savepoint, or its start.
func (tx *Tx) Discard() {
	for _, u := range slices.Backward(tx.undo) {
		if u.replaced != nil {
			tx.tree.ReplaceOrInsert(u.replaced)
		} else {
			tx.tree.Delete(u.written)
		}
	}
	tx.head, tx.undo = tx.savedHead, tx.undo[:0]
}

// Get returns the value under key, or nil.
func (tx *Tx) Get(table Table, key []byte) []byte {
	if sealed := tx.sealed(table, key); sealed != nil {
		return unseal(table, key, sealed)
	}
	return nil
}

func (tx *Tx) sealed(table Table, key []byte) []byte {
	tx.probe.table, tx.probe.key = table, key
	if r, ok := tx.tree.Get(&tx.probe); ok {
		return r.sealed
	}
	return tx.inFile(table, key)
}

// tableCursor's result is good until the next call.
func (tx *Tx) tableCursor(table Table) *tableCursor {
	i := slices.IndexFunc(tx.cursors, func(f tableCursor) bool { return f.table == table })
	if i < 0 {
		i, tx.cursors = len(tx.cursors), append(tx.cursors, tableCursor{table: table})
		if bucket := tx.file.Bucket([]byte(table)); bucket != nil {
			tx.cursors[i].cursor = bucket.Cursor()
		}
	}
	return &tx.cursors[i]
}

func (tx *Tx) inFile(table Table, key []byte) []byte {
	f := tx.tableCursor(table)
	if f.cursor != nil && !bytes.Equal(f.key, key) {
		found, sealed := f.cursor.Seek(key)
		f.key, f.sealed = append(f.key[:0], key...), sealed
		if !bytes.Equal(found, key) {
			f.sealed = nil
		}
	}
	return f.sealed
}

// Put stores a copy of value under key.
func (tx *Tx) Put(table Table, key, value []byte) {
	sealed := seal(table, key, value)
	_, sum := split(sealed)
	tx.head.Sum += mixBits(sum)
	tx.set(table, key, sealed)
}

// Delete removes the row under key, if there is one.
func (tx *Tx) Delete(table Table, key []byte) { tx.set(table, key, nil) }

func (tx *Tx) set(table Table, key, sealed []byte) {
	if tx.serial == 0 {
		panic("kv: a write in a read-only transaction")
	}
	if tx.scans > 0 {
		tx.tree, tx.scans = tx.tree.Clone(), 0
	}
	r := &row{table: table, key: bytes.Clone(key), sealed: sealed, serial: tx.serial}
	replaced, _ := tx.tree.ReplaceOrInsert(r)
	tx.undo = append(tx.undo, undo{r, replaced})
	tx.bytes += r.size()
	if table == Bulk {
		return
	}
	var old []byte
	if replaced != nil {
		old = replaced.sealed
	} else {
		old = tx.inFile(table, key)
	}
	if old != nil {
		tx.head.Sum -= Checksum(table, key, unseal(table, key, old))
	}
}

// Scan yields, in order, the rows whose keys have the prefix and are not below
// from. Writes made during the scan do not show in it.
func (tx *Tx) Scan(table Table, prefix, from []byte) iter.Seq2[[]byte, []byte] {
	if bytes.Compare(from, prefix) < 0 {
		from = prefix
	}
	return func(yield func(key, value []byte) bool) {
		tree := tx.tree
		tx.scans++
		var cursor *bbolt.Cursor
		defer func() {
			tx.tableCursor(table).spare = cursor
			if tx.tree == tree {
				tx.scans--
			}
		}()
		var key, sealed []byte
		if f := tx.tableCursor(table); f.cursor != nil {
			cursor, f.spare = f.spare, nil
			if cursor == nil {
				cursor = f.cursor.Bucket().Cursor()
			}
			key, sealed = cursor.Seek(from)
		}
		// fileRows yields the file's rows below limit, and skips one equal to it.
		fileRows := func(limit []byte) bool {
			for key != nil && bytes.HasPrefix(key, prefix) && (limit == nil || bytes.Compare(key, limit) <= 0) {
				if !bytes.Equal(key, limit) && !yield(key, unseal(table, key, sealed)) {
					return false
				}
				last := key
				key, sealed = cursor.Next()
				if key != nil && bytes.Compare(key, last) <= 0 {
					panic("the keys of table " + string(table) + " are out of order")
				}
			}
			return true
		}
		more := true
		tree.AscendGreaterOrEqual(&row{table: table, key: from}, func(r *row) bool {
			if r.table != table || !bytes.HasPrefix(r.key, prefix) {
				return false
			}
			more = fileRows(r.key) && (r.sealed == nil || yield(r.key, unseal(table, r.key, r.sealed)))
			return more
		})
		if more {
			fileRows(nil)
		}
	}
}

// Tables lists, in order, the tables that may have rows.
func (tx *Tx) Tables() []Table {
	var tables []Table
	cursor := tx.file.Cursor()
	for name, _ := cursor.First(); name != nil; name, _ = cursor.Next() {
		if Table(name) != positionTable {
			tables = append(tables, Table(name))
		}
	}
	tx.tree.Ascend(func(r *row) bool {
		if !slices.Contains(tables, r.table) {
			tables = append(tables, r.table)
		}
		return true
	})
	slices.Sort(tables)
	return tables
}
