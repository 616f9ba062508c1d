package store_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func TestEvictionTakesExactlyTheObjectsThatAreNotHeld(t *testing.T) {
	const objectBytes = 2 + 128 + 100 // key, rows, value
	type object struct {
		value     string
		heldUntil int64
	}
	property.Check(t, func(t *rapid.T) {
		w, model := newWorld(t), map[storeapi.ObjectKey]*object{}
		keys := []storeapi.ObjectKey{{Namespace: "n", Key: "a"}, {Namespace: "n", Key: "b"}, {Namespace: "n", Key: "c"}}
		anyKey := rapid.SampledFrom(keys)
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				key, value := anyKey.Draw(t, "key"), strings.Repeat(rapid.SampledFrom([]string{"x", "y"}).Draw(t, "value"), 100)
				blob := artifact.BlobOf([]byte(value))
				payload := storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: []byte(value)}}}
				_, err := change(w, payload, func(tx storeapi.Tx) (any, error) { return nil, tx.PutObject(key, blob) })
				if w.equal(err, nil); model[key] == nil || model[key].value != value {
					model[key] = &object{value: value}
				}
			},
			"delete": func(t *rapid.T) {
				key := anyKey.Draw(t, "key")
				succeed(w, func(tx storeapi.Tx) (int, error) { return tx.DeleteObjects([]storeapi.ObjectKey{key}) })
				delete(model, key)
			},
			"hold": func(t *rapid.T) {
				room := rapid.IntRange(1, 3).Draw(t, "room")
				h := &storeapi.Hold{Keys: rapid.SliceOfN(anyKey, 1, 3).Draw(t, "keys"), For: rapid.Int64Range(1, 4).Draw(t, "for"), Limit: int64(room) * objectBytes}
				held, present := map[storeapi.ObjectKey]bool{}, true
				for key, o := range model {
					if o.heldUntil != 0 {
						held[key] = true
					}
				}
				before := len(held)
				for _, key := range h.Keys {
					held[key], present = true, present && model[key] != nil
				}
				granted := succeed(w, func(tx storeapi.Tx) (bool, error) { return tx.Hold(h) })
				if w.equal(granted, present && len(held) <= max(room, before)); granted {
					for _, key := range h.Keys {
						model[key].heldUntil = max(model[key].heldUntil, w.now.UnixMilli()+h.For)
					}
				}
			},
			"wait": func(*rapid.T) {
				w.now = w.now.Add(time.Millisecond)
				succeed(w, func(tx storeapi.Tx) (any, error) { tx.EndHolds(); return nil, nil })
				for _, o := range model {
					if o.heldUntil <= w.now.UnixMilli() {
						o.heldUntil = 0
					}
				}
			},
			"read and evict": func(t *rapid.T) {
				read := storeapi.ObjectItem(anyKey.Draw(t, "key"))
				succeed(w, func(tx storeapi.Tx) (int, error) { tx.Touch(read, tx.Cursor().Revision); return tx.Evict(0) })
				for key, o := range model {
					if o.heldUntil == 0 {
						delete(model, key)
					}
				}
				for _, key := range keys {
					_, err := change(w, storeapi.Payload{}, func(tx storeapi.Tx) (storeapi.Object, error) { return tx.Object(key) })
					w.equal(err == nil, model[key] != nil)
				}
			},
		})
	})
}
