package store

import (
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The order of use is part of the state, so that it outlives a leader and costs no memory.
const recencyTable kv.Table = "recency" // stamp, item → nothing

// evictBatch bounds the items that one change evicts.
const evictBatch = 512

func entryItem(id artifact.Digest) storeapi.Item { return storeapi.Item("e" + id.String()) }

func itemKey(i storeapi.Item) (key storeapi.ObjectKey) {
	key.Namespace, key.Key, _ = strings.Cut(string(i[1:]), "/")
	return key
}

func itemDigest(i storeapi.Item) artifact.Digest {
	digest, _ := artifact.ParseDigest(string(i[1:])) // the zero digest names nothing
	return digest
}

// A read at some revision comes after the write that made that revision.
func writtenAt(revision int64) int64 { return 2 * revision }
func readAt(revision int64) int64    { return 2*revision + 1 }

// restamp moves an item in the order of use. A zero stamp is no place.
func (tx *txn) restamp(item storeapi.Item, from, to int64) int64 {
	if from != 0 {
		tx.kv.Delete(recencyTable, append(ordered(from), item...))
	}
	if to != 0 {
		tx.kv.Put(recencyTable, append(ordered(to), item...), nil)
	}
	return to
}

func (tx *txn) Touch(item storeapi.Item, revision artifact.Revision) {
	stamp := readAt(min(int64(revision), tx.head.revision))
	switch {
	case tx.usable() != nil:
	case strings.HasPrefix(string(item), "o"):
		if o, found := tx.object(itemKey(item)); found && o.HeldUntil == 0 && o.used < stamp {
			o.used = tx.restamp(item, o.used, stamp)
			tx.writeObject(itemKey(item), o)
		}
	case strings.HasPrefix(string(item), "c"):
		for _, id := range tx.valid(itemDigest(item)) {
			if place, _ := tx.place(id); place.used != 0 && place.used < stamp {
				place.used = tx.restamp(entryItem(id), place.used, stamp)
				tx.kv.Put(entryIDsTable, id[:], place.row())
			}
		}
	}
}

func (v *view) Evictable(limit int64) bool {
	if v.head.usage.Bytes > limit {
		for _, table := range []kv.Table{unusedTable, recencyTable} {
			for range v.kv.Scan(table, nil, nil) {
				return true
			}
		}
	}
	return false
}

func (tx *txn) Evict(limit int64) (evicted int, err error) {
	if err := tx.usable(); err != nil || tx.head.usage.Bytes <= limit {
		return 0, err
	}
	if tx.freeUnused(tx.unusedBlobs(tx.now(), evictBatch)) == evictBatch {
		return 0, nil
	}
	for key := range tx.kv.Scan(recencyTable, nil, nil) {
		if tx.head.usage.Bytes <= limit || evicted == evictBatch {
			break
		}
		if item := storeapi.Item(key[8:]); item[0] == 'e' {
			tx.evictEntry(itemDigest(item))
		} else {
			tx.dropObject(itemKey(item), artifact.EventEvict)
		}
		evicted++
	}
	return evicted, nil
}

func (tx *txn) evictEntry(id artifact.Digest) {
	place, _ := tx.place(id)
	if c := (closure{place, "evicted"}); !tx.isClosed(place.serial) {
		tx.closeEntry(c)
		tx.bequeath([]closure{c})
	}
	tx.dropClosed(place, freeNow)
	tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventEvict, Code: place.code})
	tx.dropCodeIfBare(place.code, freeNow)
}
