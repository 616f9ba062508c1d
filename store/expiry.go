package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const deadlinesTable kv.Table = "deadlines" // deadline, item → nothing

// Terms qualify the write of an object.
type Terms struct {
	IfAbsent  bool `json:"if_absent,omitempty"`
	IfPresent bool `json:"if_present,omitempty"`
	Life      Life `json:"life,omitzero"`
}

// A Life says when an object expires. The zero value means never.
type Life struct {
	For   int64 `json:"for,omitempty"`   // milliseconds from the time of the change
	Until int64 `json:"until,omitempty"` // Unix milliseconds
	Keep  bool  `json:"keep,omitempty"`  // as the object that is there
}

func (l Life) deadline(now time.Time, old Object) int64 {
	switch {
	case l.Keep:
		return old.Expires
	case l.For != 0:
		return now.UnixMilli() + l.For
	}
	return l.Until
}

func (o *Object) expired(now time.Time) bool { return o.Expires != 0 && o.Expires <= now.UnixMilli() }

// LiveObject is like [View.Object], but an object that has expired by now is absent.
func (v *View) LiveObject(key ObjectKey, now time.Time) (Object, error) {
	o, err := v.Object(key)
	if o.expired(now) {
		return Object{}, artifact.Refuse(artifact.NotFound, "object %q has expired", key)
	}
	return o, err
}

// SetObject is [Tx.PutObject] on terms. It reports whether they were met.
func (tx *Tx) SetObject(key ObjectKey, blob artifact.Blob, terms Terms) (bool, error) {
	if err := tx.usable(); err != nil {
		return false, err
	}
	old, absent := tx.LiveObject(key, tx.Now())
	if terms.IfAbsent && absent == nil || terms.IfPresent && absent != nil {
		return false, nil
	}
	if err := tx.PutObject(key, blob); err != nil {
		return false, err
	}
	tx.setDeadline(key, terms.Life.deadline(tx.Now(), old))
	return true, nil
}

// SetLife changes when an object expires. It reports false if there is no
// object, or if it is told to keep for ever one that it already would.
func (tx *Tx) SetLife(key ObjectKey, life Life) (bool, error) {
	if err := tx.usable(); err != nil {
		return false, err
	}
	old, absent := tx.LiveObject(key, tx.Now())
	deadline := life.deadline(tx.Now(), old)
	if absent != nil || deadline == 0 && old.Expires == 0 {
		return false, nil
	}
	tx.revise()
	tx.setDeadline(key, deadline)
	return true, nil
}

// DeleteObjects removes the objects under keys, and counts those that had not expired.
func (tx *Tx) DeleteObjects(keys []ObjectKey) (deleted int, err error) {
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

func (tx *Tx) setDeadline(key ObjectKey, deadline int64) {
	if o, _ := tx.object(key); o.Expires != deadline {
		tx.unschedule(key, o)
		if o.Expires = deadline; deadline != 0 {
			tx.kv.Put(deadlinesTable, deadlineKey(key, o), nil)
		}
		tx.writeObject(key, o)
	}
}

func (tx *Tx) unschedule(key ObjectKey, o Object) {
	if o.Expires != 0 {
		tx.kv.Delete(deadlinesTable, deadlineKey(key, o))
	}
}

func deadlineKey(key ObjectKey, o Object) []byte {
	return append(ordered(o.Expires), ObjectItem(key)...)
}

// expiredObjects lists up to limit objects whose time is up.
func (v *View) expiredObjects(now time.Time, limit int) (keys []ObjectKey) {
	for key := range v.kv.Scan(deadlinesTable, nil, nil) {
		if len(keys) == limit || numberAt(key) > now.UnixMilli() {
			break
		}
		keys = append(keys, Item(key[8:]).objectKey())
	}
	return keys
}
