package store

import (
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The order of use is part of the state, so that it outlives a leader and costs no memory.
const recencyTable kv.Table = "recency" // stamp, item → nothing

// evictBatch bounds the items that one change evicts.
const evictBatch = 512

// An Item names something that can be evicted: a letter for its kind, then its key.
type Item string

// ObjectItem names an object.
func ObjectItem(key ObjectKey) Item { return Item("o" + key.String()) }

// CodeItem names all the jit entries of a code.
func CodeItem(code artifact.Digest) Item { return Item("c" + code.String()) }

func entryItem(id artifact.Digest) Item { return Item("e" + id.String()) }

func (i Item) objectKey() (key ObjectKey) {
	key.Namespace, key.Key, _ = strings.Cut(string(i[1:]), "/")
	return key
}

func (i Item) digest() artifact.Digest {
	digest, _ := artifact.ParseDigest(string(i[1:])) // the zero digest names nothing
	return digest
}

// A read at some revision comes after the write that made that revision.
func writtenAt(revision int64) int64 { return 2 * revision }
func readAt(revision int64) int64    { return 2*revision + 1 }

// restamp moves an item in the order of use. A zero stamp is no place.
func (tx *Tx) restamp(item Item, from, to int64) int64 {
	if from != 0 {
		tx.kv.Delete(recencyTable, append(ordered(from), item...))
	}
	if to != 0 {
		tx.kv.Put(recencyTable, append(ordered(to), item...), nil)
	}
	return to
}

// Touch records that an item was read at a revision. It may be gone by now.
func (tx *Tx) Touch(item Item, revision artifact.Revision) {
	stamp := readAt(min(int64(revision), tx.head.revision))
	switch {
	case tx.usable() != nil:
	case strings.HasPrefix(string(item), "o"):
		if o, found := tx.object(item.objectKey()); found && o.used < stamp {
			o.used = tx.restamp(item, o.used, stamp)
			tx.writeObject(item.objectKey(), o)
		}
	case strings.HasPrefix(string(item), "c"):
		for _, id := range tx.valid(item.digest()) {
			if place, _ := tx.place(id); place.used != 0 && place.used < stamp {
				place.used = tx.restamp(entryItem(id), place.used, stamp)
				tx.kv.Put(entryIDsTable, id[:], place.row())
			}
		}
	}
}

// Evictable reports whether [Tx.Evict] would free anything.
func (v *View) Evictable(limit int64) bool {
	if v.head.usage.Bytes > limit {
		for _, table := range []kv.Table{unusedTable, recencyTable} {
			for range v.kv.Scan(table, nil, nil) {
				return true
			}
		}
	}
	return false
}

// Evict works towards a usage of limit bytes: it frees unused blobs, and then
// the least recently used objects and jit entries. It counts what it evicted.
func (tx *Tx) Evict(limit int64) (evicted int, err error) {
	if err := tx.usable(); err != nil || tx.head.usage.Bytes <= limit {
		return 0, err
	}
	if tx.freeUnused(tx.unusedBlobs(tx.Now(), evictBatch)) == evictBatch {
		return 0, nil
	}
	for key := range tx.kv.Scan(recencyTable, nil, nil) {
		if tx.head.usage.Bytes <= limit || evicted == evictBatch {
			break
		}
		if item := Item(key[8:]); item[0] == 'e' {
			tx.evictEntry(item.digest())
		} else if err := tx.dropObject(item.objectKey(), artifact.EventEvict); err != nil {
			return 0, err
		}
		evicted++
	}
	return evicted, nil
}

func (tx *Tx) evictEntry(id artifact.Digest) {
	place, _ := tx.place(id)
	if c := (closure{place, "evicted"}); !tx.isClosed(place.serial) {
		tx.closeEntry(c)
		tx.bequeath([]closure{c})
	}
	tx.dropClosed(place, freeNow)
	tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventEvict, Code: place.code})
	tx.dropCodeIfBare(place.code, freeNow)
}
