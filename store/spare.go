package store

import (
	"encoding/binary"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// With a bucket, only the database must fit on a node's disk, and evicting an item with a large blob frees
// little of it. So [txn.EvictFromDatabase] walks recencyTable, spares those items, and keeps its place.
// The spared may take half of the limit. Beyond that the oldest go too, or they would crowd out every small item.
const sparedTable kv.Table = "spared" // one row: the bytes of the spared items in the database, key in recencyTable to go on from

// rowOverhead is about what an object takes in the database beyond its share of the usage.
const rowOverhead = 768

// databaseBytes estimates what the state takes without the blobs that are files.
func (v *view) databaseBytes() int64 {
	return v.head.usage.Bytes - v.Bucket().FileBytes + v.head.usage.Objects*rowOverhead
}

func (v *view) DatabaseEvictable(limit int64) bool {
	return v.Bucket().Attached() && v.databaseBytes() > limit && v.hasEvictable()
}

func (v *view) spared() (bytes int64, from []byte) {
	row := v.kv.Get(sparedTable, []byte(sparedTable))
	bytes, n := binary.Varint(row)
	return bytes, row[n:]
}

func (tx *txn) putSpared(bytes int64, from []byte) {
	tx.kv.Put(sparedTable, []byte(sparedTable), append(binary.AppendVarint(nil, bytes), from...))
}

// endSparing must come before an item leaves its place in recencyTable.
func (tx *txn) endSparing(item storeapi.Item, stamp int64) {
	if stamp == 0 {
		return
	}
	if bytes := tx.number(recencyTable, itemRowKey(stamp, item)); bytes != 0 {
		total, from := tx.spared()
		tx.putSpared(total-bytes, from)
	}
}

func (tx *txn) EvictFromDatabase(limit int64) (evicted int, err error) {
	isOver := func() bool { return tx.databaseBytes() > limit }
	if err := tx.checkNotRestoring(); err != nil || !isOver() {
		return 0, err
	}
	evicted, more, err := tx.evictUnwanted()
	if err != nil || more {
		return evicted, err
	}
	sparesTooMuch := func() bool {
		total, _ := tx.spared()
		return total > limit/2
	}
	_, from := tx.spared()
	walked, atEnd := 0, true
	for key := range tx.kv.Scan(recencyTable, nil, from) {
		if walked++; walked > evictBatch || !isOver() || sparesTooMuch() {
			atEnd = false
			break
		}
		bytes := tx.bytesIfLarge(itemAt(key))
		if bytes == 0 {
			tx.evictItem(itemAt(key))
			evicted++
		} else {
			tx.putNumber(recencyTable, key, bytes)
		}
		total, _ := tx.spared()
		tx.putSpared(total+bytes, append(key[:len(key):len(key)], 0))
	}
	return evicted + tx.evictOldest(evictBatch, func() bool { return isOver() && (atEnd || sparesTooMuch()) }), nil
}

// bytesIfLarge estimates what an item takes in the database. It returns 0 if all its blobs are there too.
func (v *view) bytesIfLarge(item storeapi.Item) (bytes int64) {
	var blobs []artifact.Blob
	if scope, plain := item.Split(); plain[:1] == storeapi.EntryKind {
		loc, _ := v.in(scope).locate(itemDigest(plain))
		row := v.in(scope).kv.Get(entriesTable, loc.key())
		r := decode[artifact.Record](row)
		bytes, blobs = int64(len(row)), r.Blobs()
	} else {
		o, _ := v.object(objectKeyOf(item))
		bytes, blobs = keyCost(objectKeyOf(item))+rowOverhead, []artifact.Blob{o.Blob}
	}
	isLarge := false
	for blob := range distinct(blobs) {
		if record, _ := v.blob(blob.Digest); record.inline() {
			bytes += record.cost
		} else {
			bytes, isLarge = bytes+v.chunkSummary(blob).Cost, true
		}
	}
	if !isLarge {
		return 0
	}
	return bytes
}
