package store

import (
	"bytes"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const invalidatedTable kv.Table = "broken" // edge key → the revision that last invalidated its target and, from version 2, the one before; see also lastTransferKey and removalKey

const (
	maxListed = 1000 // entries in the answer to an invalidation
	maxEvents = 1000 // codes that one invalidation names to watchers; with more, it tells them to resync
)

// invalidatedAt returns the last revision at which e's target was invalidated, or 0.
// For a name, an invalidation of its code counts too.
func (v *view) invalidatedAt(e artifact.Edge) artifact.Revision {
	revision := artifact.Revision(v.number(invalidatedTable, edgeKey(e)))
	if e.Kind == artifact.OnName {
		if code, named := v.codeNamed(e.To); named {
			return max(revision, v.invalidatedAt(onCode(code)))
		}
	}
	return revision
}

// lastInvalidations reads a row of invalidatedTable.
func (v *view) lastInvalidations(key []byte) (last, before artifact.Revision) {
	var revisions [2]int64
	readFields(v.kv.Get(invalidatedTable, key), &revisions[0], &revisions[1])
	return artifact.Revision(revisions[0]), artifact.Revision(revisions[1])
}

// putInvalidation writes a row of invalidatedTable. Only a mask at a pinned revision needs the revision before.
func (tx *txn) putInvalidation(key []byte, revision int64) {
	if tx.Version() < storeapi.Version2 {
		tx.putNumber(invalidatedTable, key, revision)
	} else if last, _ := tx.lastInvalidations(key); int64(last) != revision {
		tx.kv.Put(invalidatedTable, key, appendFields(nil, &revision, new(int64(last))))
	}
}

func (v *view) Fallout(roots []artifact.Edge) (*artifact.Fallout, error) {
	return v.alone().Fallout(roots)
}

func (l *layers) Fallout(roots []artifact.Edge) (*artifact.Fallout, error) {
	entries := l.planInvalidation(roots).entries()
	return &artifact.Fallout{Revision: l.Cursor().Revision, Count: len(entries), Fallen: entries}, nil
}

func (tx *txn) Invalidate(roots []artifact.Edge) (*artifact.Fallout, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	inv := tx.layers().planInvalidation(roots)
	tx.applyInvalidation(inv)
	return new(tx.fallout(inv.entries())), nil
}

// fallout describes the entries that this change has invalidated.
func (tx *txn) fallout(entries []artifact.Fallen) artifact.Fallout {
	return artifact.Fallout{Revision: tx.Cursor().Revision, Count: len(entries), Fallen: entries[:min(len(entries), maxListed)]}
}

// applyInvalidation records the revision on each edge followed, closes the entries and tells the watchers.
func (tx *txn) applyInvalidation(inv *invalidation) {
	edges, closings := map[storeapi.Scope][]artifact.Edge{tx.kv.scope: nil}, map[storeapi.Scope][]closing{}
	for _, e := range inv.edges {
		edges[e.Scope] = append(edges[e.Scope], e.Edge)
	}
	roots := make([]string, len(inv.found))
	for i, entry := range inv.found {
		cause := inv.causeOf(entry)
		roots[i] = cause
		if entry.after != isRoot && entry.via.Scope == entry.scope {
			roots[i] = roots[entry.after]
			cause = roots[i] + ", through " + cause + ","
		}
		closings[entry.scope] = append(closings[entry.scope], closing{entry.loc, "invalidated by " + cause})
	}
	for _, scope := range slices.Sorted(maps.Keys(edges)) { // propagate has followed an edge in the scope of each entry
		notice := storedEvent{Kind: eventMayHide}
		if scope == inv.kv.scope {
			notice.Shared = inv.shared
		}
		tx.within(scope, func() {
			tx.invalidateInScope(edges[scope], closings[scope])
			if tx.Version() >= storeapi.Version2 && len(edges[scope]) > 0 {
				tx.emit(storeapi.CodeFeed, notice)
			}
		})
	}
}

// causeOf names the edge by which an entry was reached, unless that would tell its readers of a scope that they may not know.
func (inv *invalidation) causeOf(entry invalidated) string {
	cause := public(entry.via.Edge).String()
	if entry.via.Scope == entry.scope {
		return cause
	}
	if !slices.Contains(edgesOf(new(inv.in(entry.scope).record(entry.loc))), entry.via.Edge) {
		cause = "a dependency"
	}
	return cause + " in a shared scope"
}

func (tx *txn) invalidateInScope(edges []artifact.Edge, closings []closing) {
	revision := tx.takeRevision()
	var codes []artifact.Digest
	keys := make([][]byte, len(edges))
	for i, e := range edges {
		keys[i] = edgeKey(e)
		if e.Kind == artifact.OnCode {
			codes = append(codes, target(e))
		}
	}
	slices.SortFunc(keys, bytes.Compare) // writes in order touch each page once
	for _, key := range keys {
		tx.putInvalidation(key, revision)
	}
	tx.closeEntries(closings)
	if len(codes) > maxEvents {
		tx.emit(storeapi.CodeFeed, storedEvent{Kind: artifact.EventResync})
		return
	}
	for _, code := range codes {
		tx.emitCode(artifact.EventInvalidate, code)
	}
}
