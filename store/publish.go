package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// maxInherited bounds the edges that the new entries of one publication inherit, in all.
const maxInherited = 1 << 16

func (tx *txn) Publish(p *artifact.Publication) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	for _, scope := range tx.change.Scopes.All() {
		if err := tx.in(scope).checkNotRemoved(p); err != nil {
			return err
		}
	}
	code := p.Code.Hash
	s, err := tx.layers().mergedSettings(p)
	if err != nil {
		return err
	}
	// Pointing a name at another code invalidates what depends on the name.
	old, named := tx.layers().codeNamed(p.Name)
	moves, inv := named && old != code, tx.layers().newInvalidation()
	if moves {
		inv.follow(onName(p.Name), isRoot)
	}
	added, replaced, err := inv.propagate().entriesToAdd(p, s.Depends, tx.layers().newMask(0))
	if err != nil {
		return err
	}

	if moves {
		tx.retireName(p.Name)
		tx.applyInvalidation(inv)
	}
	tx.closeEntries(replaced)
	tx.transferEdges(replaced)
	changed := tx.putSettings(code, s) || len(added) > 0
	var blobs []artifact.Blob
	if !tx.HasCode(code) {
		tx.kv.Put(codesTable, code[:], encode(&p.Code))
		tx.countNewCode(&p.Code)
		blobs, changed = sourceBlobs(&p.Code), true
	}
	for _, entry := range added {
		tx.addEntry(entry, s.Depends)
		blobs = append(blobs, entry.Blobs()...)
	}
	signed, err := tx.publishSignatures(p)
	if err != nil {
		return err
	}
	if changed || signed {
		tx.emitCode(artifact.EventPublish, code)
	}
	if p.Name != "" {
		tx.countNaming(code)
		if tx.startsOrAddsToHistory(p) {
			tx.addBinding(p.Name, tx.bindings(p.Name), code, byLoad)
		}
		tx.setName(p.Name, code)
	}
	return tx.retainOwned(blobs...)
}

// adoptCode makes sure that the change's own scope has a code, which may so far be only in a shared one.
func (tx *txn) adoptCode(hash artifact.Digest) error {
	scope, found := tx.layers().ScopeOf(hash)
	if !found {
		return noSuchCode(hash)
	} else if scope == tx.kv.scope {
		return nil
	}
	code := tx.in(scope).code(hash)
	tx.kv.Put(codesTable, hash[:], encode(&code))
	tx.countNewCode(&code)
	tx.emitCode(artifact.EventPublish, hash)
	return tx.retainOwned(sourceBlobs(&code)...)
}

// entriesToAdd returns those of a publication's entries that the store will lack after
// the invalidation, and the entries that they replace. It refuses a stale compile.
func (inv *invalidation) entriesToAdd(p *artifact.Publication, inherited []artifact.Edge, m *mask) (added []*artifact.Entry, replaced []closing, err error) {
	if now := inv.Cursor().Revision; p.Began > now {
		return nil, nil, artifact.Refuse(artifact.Stale, "the compile began at revision %d, but this store is only at revision %d", p.Began, now)
	}
	addedIDs := map[artifact.Digest]bool{}
	for i := range p.Entries {
		entry := &p.Entries[i]
		id := entry.ID()
		loc, exists := inv.survivor(m.scopes.Own(), id)
		if addedIDs[id] {
			continue
		}
		if exists {
			stored, cause := inv.record(loc), "replaced by a signed entry"
			switch {
			case m.hides(m.scopes.Own(), loc):
				cause = "replaced by a new build, since it was hidden,"
			case !slices.Equal(stored.Inherited, inherited): // a record's edges never change
				cause = "replaced by an entry with more dependencies"
			case !replacesEntry(entry, &stored.Entry):
				continue
			}
			entry, replaced = keepingSignatures(entry, &stored.Entry), append(replaced, closing{loc, cause})
		}
		if (len(added)+1)*len(inherited) > maxInherited {
			return nil, nil, artifact.Refuse(artifact.TooLarge, "the new entries would inherit over %d edges in all; publish fewer at once", maxInherited)
		}
		if err := inv.checkFresh(&artifact.Record{Entry: *entry, Inherited: inherited}, p.Began, addedIDs, m); err != nil {
			return nil, nil, err
		}
		added, addedIDs[id] = append(added, entry), true
	}
	return added, replaced, nil
}

// checkFresh refuses a record if one of its dependencies has been invalidated, or has transferred
// edges, in any of the scopes since its compile began. An entry that it depends on must
// survive the invalidation, or come earlier in the same publication (addedIDs).
func (inv *invalidation) checkFresh(r *artifact.Record, began artifact.Revision, addedIDs map[artifact.Digest]bool, m *mask) error {
	for _, e := range edgesOf(r) {
		var invalidated, transfer artifact.Revision
		for _, scope := range m.scopes {
			invalidated, transfer = max(invalidated, inv.in(scope).brokenAt(e)), max(transfer, inv.in(scope).lastTransfer(e))
		}
		if transfer > began && invalidated <= began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and an entry of %v may have been reset or evicted at revision %d", began, e, transfer)
		}
		if e.Kind == artifact.OnEntry {
			if addedIDs[target(e)] {
				continue
			}
			last, survives := inv.republishedAfter(target(e), began, m)
			if !survives {
				return artifact.Refuse(artifact.Stale, "it depends on %v, which is invalidated or not in the store", e)
			}
			invalidated = max(invalidated, last)
		}
		if invalidated > began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and %v was invalidated at revision %d", began, public(e), invalidated)
		}
	}
	if hidden := m.hiddenSince(r, began); hidden != 0 {
		return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and a dependency in a shared scope was hidden at revision %d", began, hidden)
	}
	return nil
}

// republishedAfter finds an entry that survives, and is not hidden, in any of the scopes. If it was published again since a revision, a
// compile may have used an invalidated entry with the same ID; it then returns the revision of that invalidation, and otherwise 0.
func (inv *invalidation) republishedAfter(id artifact.Digest, since artifact.Revision, m *mask) (_ artifact.Revision, survives bool) {
	for _, scope := range m.scopes {
		if loc, survives := inv.survivor(scope, id); survives {
			if inv.hides[loc.serial] || m.hides(scope, loc) {
				continue
			}
			if last := inv.in(scope).invalidatedAt(onCode(loc.code)); last > since && inv.in(scope).record(loc).Published > since {
				return last, true
			}
			return 0, true
		}
	}
	return 0, false
}

func (tx *txn) addEntry(entry *artifact.Entry, inherited []artifact.Edge) {
	id, revision := entry.ID(), tx.takeRevision()
	loc := entryLocation{code: entry.Code, serial: tx.nextSerial()}
	earlier, _ := tx.locate(id) // a closed entry may have the same ID
	tx.setRecency(tx.entryItem(id), earlier.lastUsed, 0)
	if entry.Kind == artifact.JIT || tx.isFromJob(entry) { // only these can be evicted
		loc.lastUsed = tx.setRecency(tx.entryItem(id), 0, writeStamp(revision))
	}
	record := artifact.Record{Entry: *entry, Published: artifact.Revision(revision), Publisher: tx.change.Actor.Token, Inherited: inherited}
	if tx.Version() >= storeapi.Version2 {
		record.Time = wholeSeconds(tx.head.clock)
	}
	row := encode(record)
	for _, key := range originKeys(entry.Origin, loc.serial) {
		tx.kv.Put(originsTable, key, loc.code[:])
	}
	tx.addBackedges(&record, id, loc.serial)
	tx.kv.Put(entriesTable, loc.key(), row)
	tx.kv.Put(validTable, loc.key(), id[:])
	tx.kv.Put(entryIDsTable, id[:], loc.row())
	tx.countInCatalog(usageRecord{entries: 1, bytes: int64(len(row))})
	tx.addedUnevictable = tx.addedUnevictable || loc.lastUsed == 0 || earlier.lastUsed != 0 // which now stays for its retention
}

func (tx *txn) Reset(code artifact.Digest, all bool) (dropped int, err error) {
	if err := tx.checkNotRestoring(); err != nil {
		return 0, err
	}
	if !tx.HasCode(code) {
		return 0, noSuchCode(code)
	}
	var closed []closing
	for loc := range tx.validEntries(code) {
		if all || tx.record(loc).Kind == artifact.Precompiled {
			closed = append(closed, closing{loc, "reset"})
		}
	}
	tx.closeEntries(closed)
	tx.transferEdges(closed)
	if all && tx.putSettings(code, settings{Strategy: tx.settings(code).Strategy}) || len(closed) > 0 {
		tx.emitCode(artifact.EventReset, code)
	}
	return len(closed), nil
}
