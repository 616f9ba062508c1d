package signatures_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A database is a store's file, which is changed with valid checksums, as someone who controls its node could.
type database struct {
	t   *testing.T
	tx  *bbolt.Tx
	sum uint64 // the change to the sum of all rows' checksums

	overwritten []row
}

type row struct {
	table, key string
	value      []byte
}

func editDatabase(t *testing.T, dir string, edit func(*database)) {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(dir, storeapi.DatabaseFile), 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	defer db.Close()
	must(t, db.Update(func(tx *bbolt.Tx) error {
		d := &database{t: t, tx: tx}
		edit(d)
		const sumAt = 9
		position, change := d.rows("position")["position"], d.sum
		binary.BigEndian.PutUint64(position[sumAt:], binary.BigEndian.Uint64(position[sumAt:])+change)
		d.put("position", "position", position)
		return nil
	}))
}

func checksum(table, key string, value []byte) uint32 {
	return crc32.Update(uint32(len(key)), crc32.MakeTable(crc32.Castagnoli), slices.Concat([]byte(table), []byte(key), value))
}

func mixed(sum uint32) uint64 {
	x := uint64(sum) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

func (d *database) rows(table string) map[string][]byte {
	rows := map[string][]byte{}
	must(d.t, d.tx.Bucket([]byte(table)).ForEach(func(key, sealed []byte) error {
		rows[string(key)] = bytes.Clone(sealed[:len(sealed)-crc32.Size])
		return nil
	}))
	return rows
}

// put replaces a row.
func (d *database) put(table, key string, value []byte) {
	sum, old := checksum(table, key, value), d.rows(table)[key]
	d.overwritten = append(d.overwritten, row{table, key, old})
	d.sum += mixed(sum) - mixed(checksum(table, key, old))
	must(d.t, d.tx.Bucket([]byte(table)).Put([]byte(key), binary.BigEndian.AppendUint32(bytes.Clone(value), sum)))
}

// eachRow changes every row of a table whose rows are JSON.
func eachRow[T any](table string, change func(*T)) func(*database) {
	return func(d *database) {
		for key, text := range d.rows(table) {
			var value T
			must(d.t, json.Unmarshal(text, &value))
			change(&value)
			text, err := json.Marshal(&value)
			must(d.t, err)
			d.put(table, key, text)
		}
	}
}
