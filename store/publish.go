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
	if err := tx.checkNotRemoved(p); err != nil {
		return err
	}
	code := p.Code.Hash
	s, err := tx.mergedSettings(p)
	if err != nil {
		return err
	}
	// Pointing a name at another code invalidates what depends on the name.
	old, named := tx.codeNamed(p.Name)
	moves, inv := named && old != code, tx.newInvalidation()
	if moves {
		inv.follow(onName(p.Name), isRoot)
	}
	added, replaced, err := inv.propagate().entriesToAdd(p, s.Depends)
	if err != nil {
		return err
	}

	if moves {
		tx.retireName(p.Name, old)
		tx.applyInvalidation(inv)
	}
	tx.closeEntries(replaced)
	tx.transferEdges(replaced)
	changed := tx.putSettings(code, s) || len(added) > 0
	var blobs []artifact.Blob
	if !tx.HasCode(code) {
		tx.kv.Put(codesTable, code[:], encode(&p.Code))
		tx.head.usage.Codes++
		blobs, changed = sourceBlobs(&p.Code), true
	}
	for _, entry := range added {
		tx.addEntry(entry, s.Depends)
		blobs = append(blobs, entry.Blobs()...)
	}
	if changed {
		tx.emitCode(artifact.EventPublish, code)
	}
	if p.Name != "" {
		if tx.startsOrAddsToHistory(p) {
			tx.addBinding(p.Name, tx.bindings(p.Name), code, byLoad)
		}
		tx.setName(p.Name, code)
	}
	return tx.retain(blobs...)
}

// entriesToAdd returns those of a publication's entries that the store will lack after
// the invalidation, and the entries that they replace. It refuses a stale compile.
func (inv *invalidation) entriesToAdd(p *artifact.Publication, inherited []artifact.Edge) (added []*artifact.Entry, replaced []closing, err error) {
	if now := inv.Cursor().Revision; p.Began > now {
		return nil, nil, artifact.Refuse(artifact.Stale, "the compile began at revision %d, but this store is only at revision %d", p.Began, now)
	}
	addedIDs := map[artifact.Digest]bool{}
	for i := range p.Entries {
		entry := &p.Entries[i]
		id := entry.ID()
		loc, exists := inv.survivor(id)
		if addedIDs[id] || exists && slices.Equal(inv.record(loc).Inherited, inherited) {
			continue
		}
		if (len(added)+1)*len(inherited) > maxInherited {
			return nil, nil, artifact.Refuse(artifact.TooLarge, "the new entries would inherit over %d edges in all; publish fewer at once", maxInherited)
		}
		if err := inv.checkFresh(&artifact.Record{Entry: *entry, Inherited: inherited}, p.Began, addedIDs); err != nil {
			return nil, nil, err
		}
		if exists { // a record's edges never change, so one that gains edges is replaced
			replaced = append(replaced, closing{loc, "replaced by an entry with more dependencies"})
		}
		added, addedIDs[id] = append(added, entry), true
	}
	return added, replaced, nil
}

// checkFresh refuses a record if one of its dependencies has been invalidated, or has
// transferred edges, since its compile began. An entry that it depends on must
// survive the invalidation, or come earlier in the same publication (addedIDs).
func (inv *invalidation) checkFresh(r *artifact.Record, began artifact.Revision, addedIDs map[artifact.Digest]bool) error {
	for _, e := range edgesOf(r) {
		invalidated := inv.brokenAt(e)
		if transfer := inv.lastTransfer(e); transfer > began && invalidated <= began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and an entry of %v may have been reset or evicted at revision %d", began, e, transfer)
		}
		if e.Kind == artifact.OnEntry {
			if addedIDs[target(e)] {
				continue
			}
			loc, survives := inv.survivor(target(e))
			if !survives {
				return artifact.Refuse(artifact.Stale, "it depends on %v, which is invalidated or not in the store", e)
			}
			// If it was published again since, the compile may have used an invalidated entry with the same ID.
			if last := inv.invalidatedAt(onCode(loc.code)); last > began && inv.record(loc).Published > began {
				invalidated = last
			}
		}
		if invalidated > began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and %v was invalidated at revision %d", began, public(e), invalidated)
		}
	}
	return nil
}

func (tx *txn) addEntry(entry *artifact.Entry, inherited []artifact.Edge) {
	id, revision := entry.ID(), tx.takeRevision()
	loc := entryLocation{code: entry.Code, serial: tx.nextSerial()}
	earlier, _ := tx.locate(id) // a closed entry may have the same ID
	tx.setRecency(entryItem(id), earlier.lastUsed, 0)
	if entry.Kind == artifact.JIT || tx.isFromJob(entry) { // only these can be evicted
		loc.lastUsed = tx.setRecency(entryItem(id), 0, writeStamp(revision))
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
	tx.head.usage.Entries++
	tx.head.usage.Bytes += int64(len(row))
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
