package kv

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"runtime/debug"
	"syscall"
	"unsafe"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const positionTable Table = "position"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Position says how far a database has come and what it holds.
type Position struct {
	Index uint64 // of the last update
	Sum   uint64 // of every row's checksum; equal states have equal sums

	upgrades uint8 // versions above the first, so that the zero Position is an empty database
}

// Version returns the format of the file's layout and of the rows in it.
func (p Position) Version() storeapi.Version { return storeapi.Version1 + storeapi.Version(p.upgrades) }

// ErrUnknownFormat is matched when a database, or a dump of one, is of a later release.
var ErrUnknownFormat = errors.New("unknown")

// PositionOf returns the position of an empty database with a format that was read from a file.
func PositionOf(format byte) (Position, error) {
	if version := storeapi.Version(format); version < storeapi.Version1 || version > storeapi.Latest {
		return Position{}, fmt.Errorf("database format %d is %w; this build reads up to format %d", format, ErrUnknownFormat, storeapi.Latest)
	}
	return Position{upgrades: format - byte(storeapi.Version1)}, nil
}

// SetVersion sets the format of the database, from this update on.
func (tx *Tx) SetVersion(version storeapi.Version) {
	tx.head.upgrades = uint8(version - storeapi.Version1)
}

// checksum covers the table and key too, so that a row cannot pass for another.
// It is zero in the Bulk table.
func checksum(table Table, key, value []byte) uint32 {
	if table == Bulk {
		return 0
	}
	name := unsafe.Slice(unsafe.StringData(string(table)), len(table)) // a conversion would allocate, for every row read
	sum := crc32.Update(uint32(len(key)), castagnoli, name)
	return crc32.Update(crc32.Update(sum, castagnoli, key), castagnoli, value)
}

// Checksum returns what a row adds to a position's Sum.
func Checksum(table Table, key, value []byte) uint64 {
	return mixBits(checksum(table, key, value))
}

// mixBits spreads a checksum over 64 bits, since CRCs are linear and two changes could cancel.
func mixBits(sum uint32) uint64 {
	x := uint64(sum) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

// seal returns a copy of value with its checksum appended.
func seal(table Table, key, value []byte) []byte {
	sealed := append(make([]byte, 0, len(value)+crc32.Size), value...)
	return binary.BigEndian.AppendUint32(sealed, checksum(table, key, value))
}

func split(sealed []byte) (value []byte, sum uint32) {
	n := len(sealed) - crc32.Size
	return sealed[:n:n], binary.BigEndian.Uint32(sealed[n:])
}

// unseal panics on damage, as bbolt does; recoverDamage turns both into an error.
func unseal(table Table, key, sealed []byte) []byte {
	value, sum := split(sealed)
	if table != Bulk && sum != checksum(table, key, value) {
		panic(fmt.Sprintf("a row of table %q fails its checksum", table))
	}
	return value
}

// recoverDamage turns a panic into [storeapi.ErrDamaged]. Defer it with the result of
// debug.SetPanicOnFault(true), which makes a bad read of the mapped file a panic too.
func recoverDamage(err *error, panicOnFault bool) {
	debug.SetPanicOnFault(panicOnFault)
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %v", storeapi.ErrDamaged, cause)
	}
}

// classify tells a file that bbolt rejects from one that it cannot reach.
func classify(err error) error {
	_, isPath := errors.AsType[*fs.PathError](err)
	_, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return errors.New("the database is in use by another process")
	case isPath || isErrno:
		return err
	}
	return fmt.Errorf("%w: %w", storeapi.ErrDamaged, err)
}

func writePosition(tx *bbolt.Tx, p Position) error {
	value := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(p.Version())}, p.Index), p.Sum)
	key := []byte(positionTable)
	w := writer{tx: tx}
	return w.write(&row{table: positionTable, key: key, sealed: seal(positionTable, key, value)})
}

func readPosition(tx *bbolt.Tx) (Position, error) {
	key := []byte(positionTable)
	bucket := tx.Bucket(key)
	if bucket == nil {
		return Position{}, fmt.Errorf("%w: it has no position", storeapi.ErrDamaged)
	}
	value := unseal(positionTable, key, bucket.Get(key))
	p, err := PositionOf(value[0])
	if err == nil {
		p.Index, p.Sum = binary.BigEndian.Uint64(value[1:]), binary.BigEndian.Uint64(value[9:])
	}
	return p, err
}

// Check reads every row, and fails if one is damaged, out of order or missing.
func (tx *Tx) Check(ctx context.Context) error {
	var sum uint64
	err := tx.Each(func(table Table, key, value []byte) error {
		if tx.sealed(table, key) == nil { // a scan reads no keys in branch pages
			return fmt.Errorf("%w: a row of table %q cannot be looked up", storeapi.ErrDamaged, table)
		}
		sum += Checksum(table, key, value)
		return ctx.Err()
	})
	if err == nil && sum != tx.head.Sum {
		return fmt.Errorf("%w: its rows do not add up to its checksum", storeapi.ErrDamaged)
	}
	return err
}

// CheckRow refuses a row from outside that bbolt could not store.
func CheckRow(table Table, key []byte) error {
	if table == positionTable || len(table) > bbolt.MaxKeySize || len(key) == 0 || len(key) > bbolt.MaxKeySize {
		return fmt.Errorf("table %.40q cannot have a key of %d bytes", table, len(key))
	}
	return nil
}
