package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const deadlinesTable kv.Table = "deadlines" // deadline, item → nothing

func deadlineOf(l storeapi.Life, now time.Time, old storeapi.Object) int64 {
	switch {
	case l.Keep:
		return old.Expires
	case l.For != 0:
		return now.UnixMilli() + l.For
	}
	return l.Until
}

func (v *view) LiveObject(key storeapi.ObjectKey, now time.Time) (storeapi.Object, error) {
	o, err := v.Object(key)
	if o.Expires != 0 && o.Expires <= now.UnixMilli() {
		return storeapi.Object{}, artifact.Refuse(artifact.NotFound, "object %q has expired", key)
	}
	return o, err
}

func (tx *txn) SetObject(key storeapi.ObjectKey, blob artifact.Blob, terms storeapi.Terms) (bool, error) {
	if err := tx.usable(); err != nil {
		return false, err
	}
	old, absent := tx.LiveObject(key, tx.now())
	if terms.IfAbsent && absent == nil || terms.IfPresent && absent != nil {
		return false, nil
	}
	if err := tx.PutObject(key, blob); err != nil {
		return false, err
	}
	tx.setDeadline(key, deadlineOf(terms.Life, tx.now(), old))
	return true, nil
}

func (tx *txn) SetLife(key storeapi.ObjectKey, life storeapi.Life) (bool, error) {
	if err := tx.usable(); err != nil {
		return false, err
	}
	old, absent := tx.LiveObject(key, tx.now())
	deadline := deadlineOf(life, tx.now(), old)
	if absent != nil || deadline == 0 && old.Expires == 0 {
		return false, nil
	}
	tx.revise()
	tx.setDeadline(key, deadline)
	return true, nil
}

func (tx *txn) DeleteObjects(keys []storeapi.ObjectKey) (deleted int, err error) {
	if err := tx.usable(); err != nil {
		return 0, err
	}
	for _, key := range keys {
		if tx.DeleteObject(key) == nil {
			deleted++
		}
	}
	return deleted, nil
}

func (tx *txn) setDeadline(key storeapi.ObjectKey, deadline int64) {
	if o, _ := tx.object(key); o.Expires != deadline {
		tx.unschedule(key, o)
		if o.Expires = deadline; deadline != 0 {
			tx.kv.Put(deadlinesTable, deadlineKey(key, o), nil)
		}
		tx.writeObject(key, o)
	}
}

func (tx *txn) unschedule(key storeapi.ObjectKey, o objectRecord) {
	if o.Expires != 0 {
		tx.kv.Delete(deadlinesTable, deadlineKey(key, o))
	}
}

func deadlineKey(key storeapi.ObjectKey, o objectRecord) []byte {
	return append(ordered(o.Expires), storeapi.ObjectItem(key)...)
}

// expiredObjects lists up to limit objects whose time is up.
func (v *view) expiredObjects(now time.Time, limit int) []storeapi.ObjectKey {
	return v.objectsDue(deadlinesTable, now, limit)
}

// objectsDue reads a table whose keys are a time and an item, up to now.
func (v *view) objectsDue(table kv.Table, now time.Time, limit int) (keys []storeapi.ObjectKey) {
	for key := range v.kv.Scan(table, nil, nil) {
		if len(keys) == limit || numberAt(key) > now.UnixMilli() {
			break
		}
		keys = append(keys, itemKey(storeapi.Item(key[8:])))
	}
	return keys
}
