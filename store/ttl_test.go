package store_test

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func TestObjectsLiveAsLongAsTheyWereTold(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		blob := artifact.BlobOf([]byte("value"))
		payload := storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: []byte("value")}}}
		keys := []storeapi.ObjectKey{{Namespace: "n", Key: "a"}, {Namespace: "n", Key: "b/c"}}
		deadlines := map[storeapi.ObjectKey]int64{} // of the live objects
		draw := func(t *rapid.T) (key storeapi.ObjectKey, life storeapi.TTL, deadline int64, live bool) {
			key, now, span := rapid.SampledFrom(keys).Draw(t, "key"), w.now.UnixMilli(), rapid.Int64Range(1, 4).Draw(t, "span")
			old, live := deadlines[key]
			kind := rapid.IntRange(0, 3).Draw(t, "life")
			return key, []storeapi.TTL{{}, {For: span}, {Until: now + span - 2}, {Keep: true}}[kind], []int64{0, now + span, now + span - 2, old}[kind], live
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				key, life, deadline, live := draw(t)
				condition := rapid.IntRange(0, 2).Draw(t, "condition")
				terms := storeapi.SetOptions{IfAbsent: condition == 1, IfPresent: condition == 2, TTL: life}
				met, _ := change(w, payload, func(tx storeapi.Tx) (bool, error) { return tx.SetObject(key, blob, terms) })
				if w.equal(met, []bool{true, !live, live}[condition]); met {
					deadlines[key] = deadline
				}
			},
			"set life": func(t *rapid.T) {
				key, life, deadline, live := draw(t)
				changed := succeed(w, func(tx storeapi.Tx) (bool, error) { return tx.SetTTL(key, life) })
				if w.equal(changed, live && deadline+deadlines[key] != 0); changed {
					deadlines[key] = deadline
				}
			},
			"delete": func(t *rapid.T) {
				key, _, _, live := draw(t)
				count := succeed(w, func(tx storeapi.Tx) (int, error) { return tx.DeleteObjects([]storeapi.ObjectKey{key, key}) })
				w.equal(count, map[bool]int{true: 1}[live])
				delete(deadlines, key)
			},
			"wait": func(*rapid.T) { w.now = w.now.Add(time.Millisecond) },
			"prune": func(*rapid.T) {
				succeed(w, func(tx storeapi.Tx) (bool, error) { tx.Prune(); return true, nil })
				w.equal(w.status().Usage.Objects, len(deadlines))
				prunable, _ := storeapi.Read(w.store, func(v storeapi.View) (bool, error) { return v.Prunable(w.now), nil })
				w.equal(prunable, false)
			},
			"": func(*rapid.T) {
				for _, key := range keys {
					if deadline := deadlines[key]; deadline != 0 && deadline <= w.now.UnixMilli() {
						delete(deadlines, key)
					}
					o, err := storeapi.Read(w.store, func(v storeapi.View) (storeapi.Object, error) { return v.LiveObject(key, w.now) })
					deadline, live := deadlines[key]
					w.equal([]any{err == nil, o.Expires}, []any{live, deadline})
				}
			},
		})
	})
}
