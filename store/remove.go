package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// Removing a code invalidates its dependents, since no later invalidation could reach them
// through it. It does not count as an invalidation of the code itself, so an export of the
// code loads again. But the store remembers every invalidation that did reach the code.

// removalKey is the row of invalidatedTable with the revision at which a code was last removed.
func removalKey(code artifact.Digest) []byte { return edgeKey(edgeTo("removed", code)) }

func (v *view) removedAt(code artifact.Digest) artifact.Revision {
	return artifact.Revision(v.number(invalidatedTable, removalKey(code)))
}

// brokenAt returns the last revision that invalidated whatever had the edge e, or 0.
func (v *view) brokenAt(e artifact.Edge) artifact.Revision {
	if e.Kind == artifact.OnCode {
		return max(v.invalidatedAt(e), v.removedAt(target(e)))
	}
	return v.invalidatedAt(e)
}

// checkNotRemoved refuses what a miss began to compile before the code was removed, which would bring the code back.
func (v *view) checkNotRemoved(p *artifact.Publication) error {
	isJIT := func(e artifact.Entry) bool { return e.Kind == artifact.JIT }
	fromMiss := p.Name == "" && slices.ContainsFunc(p.Entries, isJIT)
	if removed := v.removedAt(p.Code.Hash); fromMiss && removed > p.Began && !v.HasCode(p.Code.Hash) {
		return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and code %s was removed at revision %d", p.Began, p.Code.Hash.Short(), removed)
	}
	return nil
}

// planRemoval returns the invalidation that removing a code causes, and its description with every dependent.
func (v *view) planRemoval(code artifact.Digest) (*invalidation, *artifact.Removal, error) {
	if !v.HasCode(code) {
		return nil, nil, noSuchCode(code)
	}
	inv := v.alone().planInvalidation([]artifact.Edge{onCode(code)})
	inv.edges = slices.DeleteFunc(inv.edges, func(e scopedEdge) bool { return e.Scope == v.kv.scope && public(e.Edge) == onCode(code) })
	dependents := inv.describe(code)
	removal := &artifact.Removal{
		Code: code, Names: v.NamesOf(code), Entries: v.countEntries(code),
		Fallout: artifact.Fallout{Revision: v.Cursor().Revision, Count: len(dependents), Fallen: dependents},
	}
	for _, name := range v.namesIn(codeBindingsTable, code) {
		history := v.bindings(name)
		if i := previous(history); i >= 0 && history[i].Code == code {
			removal.PreviousOf = append(removal.PreviousOf, name)
		}
	}
	return inv, removal, nil
}

func (v *view) Removal(code artifact.Digest) (*artifact.Removal, error) {
	_, removal, err := v.planRemoval(code)
	return removal, err
}

func (tx *txn) Remove(code artifact.Digest, force bool) (*artifact.Removal, error) {
	if err := tx.checkNotRestoring(); err != nil {
		return nil, err
	}
	inv, removal, err := tx.planRemoval(code)
	if err != nil {
		return nil, err
	}
	if removal.Count > 0 && !force {
		return nil, artifact.Refuse(artifact.Conflict, "other codes depend on code %s, such as %s; removing it by force invalidates their entries",
			code.Short(), removal.Fallen[0].Code.Short())
	}
	tx.keepInvalidations(code)
	tx.putNumber(invalidatedTable, removalKey(code), tx.takeRevision())
	tx.applyInvalidation(inv)
	for _, name := range removal.Names {
		tx.deleteName(name, code)
	}
	// The entries do not wait for their retention, so that a collection frees their blobs at once.
	for key := range tx.kv.Scan(entriesTable, code[:], nil) {
		tx.dropClosed(locationAt(key), freeLater)
	}
	if tx.HasCode(code) { // a job's code has gone with its last entry
		tx.dropCode(code, freeLater)
	}
	tx.dropUselessHistories(code)
	removal.Fallout = tx.fallout(removal.Fallen)
	return removal, nil
}

// keepInvalidations records on the code itself the invalidations that only its records
// and settings tell of: those of its dependencies, while it had no valid entry to close.
func (tx *txn) keepInvalidations(code artifact.Digest) {
	last := tx.invalidatedAt(onCode(code))
	for _, row := range tx.kv.Scan(entriesTable, code[:], nil) {
		r := decode[artifact.Record](row)
		for _, e := range edgesOf(&r) {
			if broken := tx.brokenAt(e); broken > r.Published {
				last = max(last, broken)
			}
		}
	}
	if tx.countEntries(code) == 0 {
		for _, e := range tx.settings(code).Depends {
			last = max(last, tx.brokenAt(e))
		}
	}
	if last != 0 {
		tx.putInvalidation(edgeKey(onCode(code)), int64(last))
	}
}

// dropUselessHistories deletes the histories in which a code that has just been removed was the last one stored.
func (tx *txn) dropUselessHistories(code artifact.Digest) {
	for _, name := range tx.namesIn(codeBindingsTable, code) {
		if !slices.ContainsFunc(tx.bindings(name), func(b artifact.Binding) bool { return tx.HasCode(b.Code) }) {
			tx.putBindings(name, nil)
		}
	}
}
