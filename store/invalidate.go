package store

import (
	"bytes"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const invalidatedTable kv.Table = "broken" // edge key → the revision that last invalidated its target; see also lastTransferKey and removalKey

const (
	maxListed = 1000 // entries in the answer to an invalidation
	maxEvents = 1000 // codes that one invalidation names to watchers; with more, it tells them to resync

	isRoot = -1 // as a cause: no other entry led here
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

// An invalidation is the set of valid entries found by following backedges from some roots.
// Building one only reads, so it also serves a dry run; [txn.applyInvalidation] writes it.
type invalidation struct {
	*view
	edges    []artifact.Edge // those followed, except edges on entries
	followed map[artifact.Edge]bool
	entries  []artifact.Fallen // in the order found
	serials  []int64           // of entries
	includes map[int64]bool    // by serial
}

func (v *view) newInvalidation() *invalidation {
	return &invalidation{view: v, followed: map[artifact.Edge]bool{}, includes: map[int64]bool{}, entries: []artifact.Fallen{}}
}

// survivor finds the entry with an ID, if it is valid and stays so after the invalidation.
func (inv *invalidation) survivor(id artifact.Digest) (loc entryLocation, survives bool) {
	loc, valid := inv.locateValid(id)
	return loc, valid && !inv.includes[loc.serial]
}

// propagate adds the dependents of each entry and of its code, breadth first, until there are no more.
func (inv *invalidation) propagate() *invalidation {
	for i := 0; i < len(inv.entries); i++ {
		inv.follow(edgeTo(artifact.OnEntry, inv.entries[i].Entry), i)
		inv.follow(onCode(inv.entries[i].Code), i)
	}
	return inv
}

// follow adds the entries that have the edge e and, if it leads to a code, those with an
// edge on one of its names. cause is the index of the entry that led here, or isRoot.
func (inv *invalidation) follow(e artifact.Edge, cause int) {
	if e.Kind != artifact.OnEntry {
		if inv.followed[e] {
			return
		}
		inv.followed[e], inv.edges = true, append(inv.edges, e)
	}
	prefix := edgeKey(e)
	for key, row := range inv.kv.Scan(backedgesTable, prefix, nil) {
		inv.add(numberAt(key[len(prefix):]), artifact.Fallen{
			Code: digestAt(row), Entry: digestAt(row[len(artifact.Digest{}):]), Via: public(e), After: cause,
		})
	}
	if e.Kind == artifact.OnCode {
		for _, name := range inv.NamesOf(target(e)) {
			inv.follow(onName(name), cause)
		}
	}
}

func (inv *invalidation) add(serial int64, entry artifact.Fallen) {
	if !inv.includes[serial] && !inv.isClosed(serial) {
		inv.includes[serial], inv.serials, inv.entries = true, append(inv.serials, serial), append(inv.entries, entry)
	}
}

// planInvalidation starts from a user's roots. Besides its dependents, a root
// invalidates its own entries: the entry that it names, or all those of its code or label.
func (v *view) planInvalidation(roots []artifact.Edge) *invalidation {
	inv := v.newInvalidation()
	for _, root := range roots {
		digest, exists := target(root), true
		var loc entryLocation
		switch root.Kind {
		case artifact.OnEntry:
			loc, exists = v.locateValid(digest)
		case artifact.OnName:
			digest, exists = v.codeNamed(root.To)
		}
		switch {
		case !exists: // it can still have dependents
			inv.follow(root, isRoot)
		case root.Kind == artifact.OnEntry:
			inv.add(loc.serial, artifact.Fallen{Code: loc.code, Entry: digest, Via: root, After: isRoot})
		default:
			inv.follow(edgeTo(ownedBy, digest), isRoot)
			inv.follow(onCode(digest), isRoot)
		}
	}
	for _, root := range roots {
		if root.Kind == artifact.OnName {
			inv.addLabelled(root)
		}
	}
	return inv.propagate()
}

// addLabelled adds the entries whose label is a root's name, since lists show them under it.
func (inv *invalidation) addLabelled(root artifact.Edge) {
	for loc := range inv.matching(artifact.OriginFilter{Label: root.To}) {
		if id := inv.kv.Get(validTable, loc.key()); id != nil {
			inv.add(loc.serial, artifact.Fallen{Code: loc.code, Entry: digestAt(id), Via: root, After: isRoot})
		}
	}
}

func (v *view) Fallout(roots []artifact.Edge) (*artifact.Fallout, error) {
	entries := v.planInvalidation(roots).entries
	return &artifact.Fallout{Revision: v.Cursor().Revision, Count: len(entries), Fallen: entries}, nil
}

func (tx *txn) Invalidate(roots []artifact.Edge) (*artifact.Fallout, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	inv := tx.planInvalidation(roots)
	tx.applyInvalidation(inv)
	return new(tx.fallout(inv.entries)), nil
}

// fallout describes the entries that this change has invalidated.
func (tx *txn) fallout(entries []artifact.Fallen) artifact.Fallout {
	return artifact.Fallout{Revision: tx.Cursor().Revision, Count: len(entries), Fallen: entries[:min(len(entries), maxListed)]}
}

// applyInvalidation records the revision on each edge followed, closes the entries and tells the watchers.
func (tx *txn) applyInvalidation(inv *invalidation) {
	revision := tx.takeRevision()
	var codes []artifact.Digest
	keys := make([][]byte, len(inv.edges))
	for i, e := range inv.edges {
		keys[i] = edgeKey(e)
		if e.Kind == artifact.OnCode {
			codes = append(codes, target(e))
		}
	}
	slices.SortFunc(keys, bytes.Compare) // writes in order touch each page once
	for _, key := range keys {
		tx.putNumber(invalidatedTable, key, revision)
	}
	closings, roots := make([]closing, len(inv.entries)), make([]string, len(inv.entries))
	for i, entry := range inv.entries {
		cause := entry.Via.String()
		roots[i] = cause
		if entry.After != isRoot {
			roots[i] = roots[entry.After]
			cause = roots[i] + ", through " + cause + ","
		}
		closings[i] = closing{entryLocation{code: entry.Code, serial: inv.serials[i]}, "invalidated by " + cause}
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
