package store

import (
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// Eviction is LRU, over jit entries, the entries of jobs and the objects that are not held. [txn.Evict]
// takes them in the order of this table, so the policy is which items get a row (see the callers of
// setRecency) and with what stamp. The table is replicated, so it outlives a leader and takes
// no memory; for the same reason, a change of policy needs a new [storeapi.Version].
// An upgrade rewrites no rows, so a new kind of stamp needs a table of its own.
const recencyTable kv.Table = "recency" // stamp, item → nothing, or its bytes in the database if it is spared (see spare.go)

// evictBatch bounds the items that one change evicts.
const evictBatch = 512

func (v *view) entryItem(id artifact.Digest) storeapi.Item {
	return storeapi.Item(storeapi.EntryKind + id.String()).In(v.kv.scope)
}

// itemRowKey is an item's key in a table that orders items by a number.
func itemRowKey(n int64, item storeapi.Item) []byte { return append(ordered(n), item...) }

// itemAt parses what itemRowKey returns.
func itemAt(key []byte) storeapi.Item { return storeapi.Item(key[8:]) }

func objectKeyOf(i storeapi.Item) (key storeapi.ObjectKey) {
	key.Scope, i = i.Split()
	key.Namespace, key.Key, _ = strings.Cut(string(i[1:]), "/")
	return key
}

func itemDigest(i storeapi.Item) artifact.Digest {
	digest, _ := artifact.ParseDigest(string(i[1:])) // the zero digest names nothing
	return digest
}

// A stamp is the revision of an item's last use, doubled so that a read sorts after the write that it saw.
func writeStamp(revision int64) int64 { return 2 * revision }
func readStamp(revision int64) int64  { return 2*revision + 1 }

// moveItem changes the number under which a table lists an item. The number 0 means no row.
func (tx *txn) moveItem(table kv.Table, item storeapi.Item, from, to int64) {
	if from != 0 {
		tx.kv.Delete(table, itemRowKey(from, item))
	}
	if to != 0 {
		tx.kv.Put(table, itemRowKey(to, item), nil)
	}
}

// setRecency moves an item from one stamp to another, which it returns. With stamp 0 it is never evicted.
func (tx *txn) setRecency(item storeapi.Item, from, to int64) int64 {
	tx.endSparing(item, from)
	tx.moveItem(recencyTable, item, from, to)
	if from == 0 && to != 0 && to != writeStamp(tx.head.base+int64(tx.change.Index)) {
		tx.rewindQuotas(item, to)
	}
	return to
}

func (tx *txn) Touch(item storeapi.Item, revision artifact.Revision) {
	stamp := readStamp(min(int64(revision), tx.head.revision))
	switch scope, plain := item.Split(); {
	case tx.checkNotRestoring() != nil:
	case strings.HasPrefix(string(plain), storeapi.ObjectKind):
		if o, found := tx.object(objectKeyOf(item)); found && o.HeldUntil == 0 && o.lastUsed < stamp {
			o.lastUsed = tx.setRecency(item, o.lastUsed, stamp)
			tx.writeObject(objectKeyOf(item), o)
		}
	case strings.HasPrefix(string(plain), storeapi.CodeKind):
		tx.within(scope, func() { tx.touchCode(itemDigest(plain), stamp) })
	}
}

// touchCode stamps a code's evictable entries, since the code itself has no row.
func (tx *txn) touchCode(code artifact.Digest, stamp int64) {
	for _, id := range tx.validEntries(code) {
		if loc, _ := tx.locate(id); loc.lastUsed < stamp && (loc.lastUsed != 0 || tx.isFrame(loc.code)) {
			tx.stampEntry(id, loc, stamp)
		}
	}
}

func (tx *txn) stampEntry(id artifact.Digest, loc entryLocation, stamp int64) {
	loc.lastUsed = tx.setRecency(tx.entryItem(id), loc.lastUsed, stamp)
	tx.kv.Put(entryIDsTable, id[:], loc.row())
}

func (v *view) Evictable(limit int64) bool {
	return v.head.usage.Bytes > limit && v.hasEvictable()
}

func (v *view) hasEvictable() bool {
	return v.hasRows(unusedTable, nil) || v.hasRows(recencyTable, nil) || v.framesNeedStamps()
}

func (tx *txn) Evict(limit int64) (evicted int, err error) {
	if err := tx.checkNotRestoring(); err != nil || tx.head.usage.Bytes <= limit {
		return 0, err
	}
	evicted, more, err := tx.evictUnwanted()
	if err != nil || more {
		return evicted, err
	}
	return evicted + tx.evictOldest(evictBatch-evicted, func() bool { return tx.head.usage.Bytes > limit }), nil
}

// evictUnwanted frees unused blobs, and what is over a quota. While there may be more, nobody else loses anything.
func (tx *txn) evictUnwanted() (evicted int, more bool, err error) {
	if tx.framesNeedStamps() {
		tx.stampFrames()
	}
	if tx.freeUnused(tx.now(), evictBatch) == evictBatch {
		return 0, true, nil
	}
	if !tx.OverQuota() {
		return 0, false, nil
	}
	evicted, err = tx.EvictOverQuota()
	return evicted, tx.OverQuota(), err
}

// evictOldest evicts up to batch of the least recently used items, for as long as that is needed.
func (tx *txn) evictOldest(batch int, needed func() bool) (evicted int) {
	for key := range tx.kv.Scan(recencyTable, nil, nil) {
		if evicted >= batch || !needed() {
			break
		}
		tx.evictItem(itemAt(key))
		evicted++
	}
	return evicted
}

func (tx *txn) evictItem(item storeapi.Item) {
	if scope, plain := item.Split(); plain[:1] == storeapi.EntryKind {
		tx.within(scope, func() { tx.evictEntry(itemDigest(plain)) })
	} else {
		tx.dropObject(objectKeyOf(item), artifact.EventEvict)
	}
}

func (tx *txn) evictEntry(id artifact.Digest) {
	loc, _ := tx.locate(id)
	if c := (closing{loc, "evicted"}); !tx.isClosed(loc.serial) {
		tx.closeEntry(c)
		tx.transferEdges([]closing{c})
	}
	tx.emitCode(artifact.EventEvict, loc.code)
	tx.dropClosed(loc, freeNow)
	tx.dropCodeIfUnused(loc.code, freeNow)
}
