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
	Shared    storeapi.Scopes    `json:"shared,omitempty"` // for a name or eventMayHide: the scopes that its writer read through
}

// eventMayHide is stored for an invalidation, and never sent.
const eventMayHide artifact.EventKind = "may-hide"

// hidesUnreported reports whether an event's change may have hidden entries (mask.go) from a reader of some scopes, with no event
// on their codes. A writer sends those only for what it can see: its own scope and those that it reads through.
func (v *view) hidesUnreported(e *storedEvent, scopes storeapi.Scopes) bool {
	position := slices.Index(scopes, e.Scope)
	behind := scopes[position+1:]
	if len(behind) == 0 || position == 0 && slices.Equal(behind, e.Shared) {
		return false
	}
	return e.Kind == eventMayHide || e.Kind == artifact.EventName && slices.ContainsFunc(behind, func(scope storeapi.Scope) bool {
		code, named := v.in(scope).codeNamed(e.Name)
		return named && code != e.Code
	})
}

// events returns a batch of the events after since, and never splits a revision.
// The last is a progress or resync event, with the cursor to resume from. more is set if later ones are waiting.
func (v *view) events(feed storeapi.Feed, since artifact.Cursor, scopes storeapi.Scopes) (events []artifact.Event, more bool) {
	if v.checkNotRestoring() != nil { // a resync follows when the restore ends
		return []artifact.Event{{Cursor: since, Kind: artifact.EventProgress}}, false
	}
	now := v.Cursor()
	pruned := artifact.Revision(v.number(prunedTable, []byte(feeds[feed].table)))
	if since.History != now.History || since.Revision < pruned {
		return []artifact.Event{{Cursor: now, Kind: artifact.EventResync}}, false
	}
	read := 0 // with those of other scopes, so that the transaction stays short
	for key, row := range v.kv.Scan(feeds[feed].table, nil, ordered(since.Revision+1)) {
		revision := artifact.Revision(numberAt(key))
		if read++; read > eventBatch && revision != since.Revision {
			return append(events, artifact.Event{Cursor: since, Kind: artifact.EventProgress}), true
		}
		since.Revision = revision
		e := decode[storedEvent](row[8:])
		if !slices.Contains(scopes, e.Scope) {
			continue
		}
		if e.Kind != eventMayHide {
			events = append(events, artifact.Event{Cursor: since, Kind: e.Kind, Code: e.Code, Name: e.Name, Namespace: e.Namespace, Key: e.Key, Scope: string(e.Scope)})
		}
		if v.hidesUnreported(&e, scopes) {
			events = append(events, artifact.Event{Cursor: since, Kind: artifact.EventResync})
		}
	}
	since.Revision = max(since.Revision, now.Revision)
	return append(events, artifact.Event{Cursor: since, Kind: artifact.EventProgress}), false
}

func (s *replica) Watch(ctx context.Context, feed storeapi.Feed, since artifact.Cursor, send func([]artifact.Event) error, scopes ...storeapi.Scope) error {
	ticker := time.NewTicker(progressEvery)
	defer ticker.Stop()
	for progressDue := true; ; {
		woken := s.feeds[feed].next()
		var more bool
		events, err := query(s, func(v *view) (events []artifact.Event) {
			events, more = v.events(feed, since, storeapi.Scopes(scopes).All())
			return events
		})
		// Progress that is sent at each change would show when other scopes are busy.
		if err == nil && (progressDue && !more || len(events) > 1 || events[0].Kind != artifact.EventProgress) {
			err = send(events)
		}
		if err != nil {
			return err
		}
		since = events[len(events)-1].Cursor
		if more && ctx.Err() == nil {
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
