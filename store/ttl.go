package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An object may have a time to live. Reads miss it from its deadline on, and pruning drops it.
const deadlinesTable kv.Table = "deadlines" // deadline, item → nothing

func deadlineOf(ttl storeapi.TTL, now time.Time, old storeapi.Object) int64 {
	switch {
	case ttl.Keep:
		return old.Expires
	case ttl.For != 0:
		return now.UnixMilli() + ttl.For
	}
	return ttl.Until
}

func (v *view) LiveObject(key storeapi.ObjectKey, now time.Time) (storeapi.Object, error) {
	o, err := v.Object(key)
	if o.Expired(now) {
		return storeapi.Object{}, artifact.Refuse(artifact.NotFound, "object %q has expired", key)
	}
	return o, err
}

func (tx *txn) SetObject(key storeapi.ObjectKey, blob artifact.Blob, options storeapi.SetOptions) (bool, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return false, err
	}
	old, err := tx.LiveObject(key, tx.now())
	if exists := err == nil; options.IfAbsent && exists || options.IfPresent && !exists {
		return false, nil
	}
	if err := tx.PutObject(key, blob); err != nil {
		return false, err
	}
	tx.setDeadline(key, deadlineOf(options.TTL, tx.now(), old))
	return true, nil
}

func (tx *txn) SetTTL(key storeapi.ObjectKey, ttl storeapi.TTL) (bool, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return false, err
	}
	old, err := tx.LiveObject(key, tx.now())
	deadline := deadlineOf(ttl, tx.now(), old)
	if exists := err == nil; !exists || deadline == 0 && old.Expires == 0 {
		return false, nil
	}
	tx.takeRevision()
	tx.setDeadline(key, deadline)
	return true, nil
}

func (tx *txn) setDeadline(key storeapi.ObjectKey, deadline int64) {
	if o, _ := tx.object(key); o.Expires != deadline {
		tx.moveItem(deadlinesTable, storeapi.ObjectItem(key), o.Expires, deadline)
		o.Expires = deadline
		tx.writeObject(key, o)
	}
}
