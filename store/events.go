package store

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const prunedTable kv.Table = "floors" // feed's table → the last revision whose events have been pruned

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
func (tx *txn) emit(feed storeapi.Feed, event storedEvent) {
	if feed == storeapi.CodeFeed {
		event.Scope = tx.kv.scope
	}
	key := binary.BigEndian.AppendUint32(ordered(tx.takeRevision()), tx.emitted[feed])
	tx.emitted[feed]++
	tx.kv.Put(feeds[feed].table, key, append(ordered(tx.head.clock), encode(event)...))
}

func (tx *txn) emitCode(kind artifact.EventKind, code artifact.Digest) {
	tx.emit(storeapi.CodeFeed, storedEvent{Kind: kind, Code: code})
}

func (tx *txn) emitObject(kind artifact.EventKind, key storeapi.ObjectKey) {
	tx.emit(storeapi.ObjectFeed, storedEvent{Kind: kind, Namespace: key.Namespace, Key: key.Key, Scope: key.Scope})
}

// A storedEvent is an event without its cursor, which the key gives.
type storedEvent struct {
	Kind      artifact.EventKind `json:"kind"`
	Code      artifact.Digest    `json:"code,omitzero"`
	Name      string             `json:"name,omitempty"`
	Namespace string             `json:"namespace,omitempty"`
	Key       string             `json:"key,omitempty"`
	Scope     storeapi.Scope     `json:"scope,omitempty"`
}

// events returns a batch of the events after since, and never splits a revision.
// The last is a progress or resync event, with the cursor to resume from.
func (v *view) events(feed storeapi.Feed, since artifact.Cursor, scopes storeapi.Scopes) []artifact.Event {
	if v.checkNotRestoring() != nil { // a resync follows when the restore ends
		return []artifact.Event{{Cursor: since, Kind: artifact.EventProgress}}
	}
	now := v.Cursor()
	pruned := artifact.Revision(v.number(prunedTable, []byte(feeds[feed].table)))
	if since.History != now.History || since.Revision < pruned {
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
		if slices.Contains(scopes.All(), storeapi.Scope(event.Scope)) {
			events = append(events, event)
		}
	}
	since.Revision = max(since.Revision, now.Revision)
	return append(events, artifact.Event{Cursor: since, Kind: artifact.EventProgress})
}

func (s *replica) Watch(ctx context.Context, feed storeapi.Feed, since artifact.Cursor, send func([]artifact.Event) error, scopes ...storeapi.Scope) error {
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for progressDue := true; ; {
		woken := s.feeds[feed].next()
		events, err := query(s, func(v *view) []artifact.Event { return v.events(feed, since, scopes) })
		// Progress that is sent at each change would show when other scopes are busy.
		if err == nil && (progressDue || len(events) > 1 || events[0].Kind != artifact.EventProgress) {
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
			progressDue = false
		case <-ticker.C:
			progressDue = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// staleEvents lists up to limit events that are past their feed's retention.
func (v *view) staleEvents(feed storeapi.Feed, now time.Time, limit int) [][]byte {
	oldest := now.Add(-feeds[feed].keep).UnixMilli()
	return v.keysWhile(feeds[feed].table, limit, func(_, row []byte) bool { return numberAt(row) < oldest })
}

func (tx *txn) dropEvents(feed storeapi.Feed, keys [][]byte) {
	for _, key := range keys {
		tx.kv.Delete(feeds[feed].table, key)
	}
	if len(keys) > 0 {
		tx.putNumber(prunedTable, []byte(feeds[feed].table), numberAt(keys[len(keys)-1]))
	}
}
