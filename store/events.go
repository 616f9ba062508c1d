package store

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const floorsTable kv.Table = "floors" // feed's table → the revision up to which events are gone

var feeds = [...]struct {
	table kv.Table // revision, number → time, event
	keep  time.Duration
}{
	storeapi.CodeFeed:   {"code-events", 24 * time.Hour},
	storeapi.ObjectFeed: {"object-events", 5 * time.Minute},
}

const (
	eventBatch    = 1024
	progressEvery = 2 * time.Second
)

// emit records an event of the present change.
func (tx *txn) emit(feed storeapi.Feed, event artifact.Event) {
	key := binary.BigEndian.AppendUint32(ordered(tx.revise()), tx.emitted[feed])
	tx.emitted[feed]++
	tx.kv.Put(feeds[feed].table, key, append(ordered(tx.head.clock), encode(storedEvent{
		event.Kind, event.Code, event.Name, event.Namespace, event.Key,
	})...))
}

// A storedEvent is an event without its cursor, which the key gives.
type storedEvent struct {
	Kind      artifact.EventKind `json:"kind"`
	Code      artifact.Digest    `json:"code,omitzero"`
	Name      string             `json:"name,omitempty"`
	Namespace string             `json:"namespace,omitempty"`
	Key       string             `json:"key,omitempty"`
}

// events returns the events of some whole revisions after since, and then one
// that gives the cursor to go on from.
func (v *view) events(feed storeapi.Feed, since artifact.Cursor) []artifact.Event {
	if v.usable() != nil { // a resync follows when the restore ends
		return []artifact.Event{{Cursor: since, Kind: artifact.EventProgress}}
	}
	now := v.Cursor()
	var floor int64
	readFields(v.kv.Get(floorsTable, []byte(feeds[feed].table)), &floor)
	if since.History != now.History || since.Revision < artifact.Revision(floor) {
		return []artifact.Event{{Cursor: now, Kind: artifact.EventResync}}
	}
	var events []artifact.Event
	for key, row := range v.kv.Scan(feeds[feed].table, nil, ordered(since.Revision+1)) {
		revision := artifact.Revision(numberAt(key))
		if len(events) >= eventBatch && revision != since.Revision {
			return append(events, artifact.Event{Cursor: since, Kind: artifact.EventProgress})
		}
		since.Revision = revision
		event := decode[artifact.Event](row[8:])
		event.Cursor = since
		events = append(events, event)
	}
	since.Revision = max(since.Revision, now.Revision)
	return append(events, artifact.Event{Cursor: since, Kind: artifact.EventProgress})
}

func (s *replica) Watch(ctx context.Context, feed storeapi.Feed, since artifact.Cursor, send func([]artifact.Event) error) error {
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for {
		woken := s.feeds[feed].next()
		var events []artifact.Event
		err := s.view(func(v *view) error {
			events = v.events(feed, since)
			return nil
		})
		if err == nil {
			err = send(events)
		}
		if err != nil {
			return err
		}
		since = events[len(events)-1].Cursor
		if len(events) > eventBatch && ctx.Err() == nil {
			continue
		}
		select {
		case <-woken:
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// staleEvents lists up to limit events that are past their feed's retention.
func (v *view) staleEvents(feed storeapi.Feed, now time.Time, limit int) (keys [][]byte) {
	oldest := now.Add(-feeds[feed].keep).UnixMilli()
	for key, row := range v.kv.Scan(feeds[feed].table, nil, nil) {
		if len(keys) == limit || numberAt(row) >= oldest {
			break
		}
		keys = append(keys, key)
	}
	return keys
}

func (tx *txn) dropEvents(feed storeapi.Feed, keys [][]byte) {
	for _, key := range keys {
		tx.kv.Delete(feeds[feed].table, key)
	}
	if len(keys) > 0 {
		floor := numberAt(keys[len(keys)-1])
		tx.kv.Put(floorsTable, []byte(feeds[feed].table), appendFields(nil, &floor))
	}
}

func (tx *txn) NewHistory() {
	tx.head.history = tx.change.Request
	tx.revise()
	for feed := range tx.emitted {
		tx.emitted[feed]++
	}
}
