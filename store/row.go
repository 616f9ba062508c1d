package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// Rows that every write touches are lists of varints. Fields missing at the end
// read as zero, so a later release can append one. Other rows are JSON.

func appendFields(row []byte, fields ...*int64) []byte {
	for _, field := range fields {
		row = binary.AppendVarint(row, *field)
	}
	return row
}

func readFields(row []byte, fields ...*int64) {
	for _, field := range fields {
		value, n := binary.Varint(row)
		*field, row = value, row[max(n, 0):]
	}
}

// ordered encodes a number so that byte order is numeric order.
func ordered[N ~int64 | ~uint64](n N) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

// numberAt reads what ordered wrote at the start of a key.
func numberAt(key []byte) int64 { return int64(binary.BigEndian.Uint64(key)) }

func digestAt(key []byte) artifact.Digest { return artifact.Digest(key[:len(artifact.Digest{})]) }

func compareDigests(a, b artifact.Digest) int { return bytes.Compare(a[:], b[:]) }

// encode is for values that were decoded from JSON or validated, and so cannot fail.
func encode(value any) []byte {
	row, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("encoding a %T: %v", value, err))
	}
	return row
}

// decode is for rows that have passed their checksum. Package kv reports its panic as damage.
func decode[T any](row []byte) (value T) {
	if err := json.Unmarshal(row, &value); err != nil {
		panic(fmt.Sprintf("decoding a %T: %v", value, err))
	}
	return value
}

// lookup reads a row that is JSON. A missing row reads as the zero value.
func lookup[T any](v *view, table kv.Table, key []byte) (value T, found bool) {
	if row := v.kv.Get(table, key); row != nil {
		return decode[T](row), true
	}
	return value, false
}

// number reads a row that is one varint. A missing row reads as 0.
func (v *view) number(table kv.Table, key []byte) int64 {
	n, _ := binary.Varint(v.kv.Get(table, key))
	return n
}

func (tx *txn) putNumber(table kv.Table, key []byte, n int64) {
	tx.kv.Put(table, key, binary.AppendVarint(nil, n))
}

func (v *view) hasRows(table kv.Table, prefix []byte) bool {
	for range v.kv.Scan(table, prefix, nil) {
		return true
	}
	return false
}

// keysWhile returns a table's first keys, up to the first row that does not match. A negative limit is none.
func (v *view) keysWhile(table kv.Table, limit int, match func(key, row []byte) bool) (keys [][]byte) {
	for key, row := range v.kv.Scan(table, nil, nil) {
		if len(keys) == limit || !match(key, row) {
			break
		}
		keys = append(keys, key)
	}
	return keys
}

// keysDue returns the keys up to a time, in a table whose keys start with Unix milliseconds.
func (v *view) keysDue(table kv.Table, until time.Time, limit int) [][]byte {
	return v.keysWhile(table, limit, func(key, _ []byte) bool { return numberAt(key) <= until.UnixMilli() })
}
