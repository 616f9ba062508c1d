package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// maxInherited bounds the edges that the new entries of one publication inherit, in all.
const maxInherited = 1 << 16

func (tx *txn) Publish(p *artifact.Publication) error {
	if err := tx.usable(); err != nil {
		return err
	}
	code := p.Code.Hash
	s, err := tx.merged(p)
	if err != nil {
		return err
	}
	old, renamed := tx.kv.Get(namesTable, []byte(p.Name)), tx.newFall()
	moves := old != nil && digestAt(old) != code
	if moves {
		renamed.breakEdge(artifact.Edge{Kind: artifact.OnName, To: p.Name}, -1)
	}
	fresh, replaced, err := renamed.spread().sift(p, s.Depends)
	if err != nil {
		return err
	}

	if moves {
		tx.retireName(p.Name, digestAt(old))
		tx.bringDown(renamed)
	}
	tx.closeEntries(replaced)
	tx.bequeath(replaced)
	changed := tx.putSettings(code, s) || len(fresh) > 0
	var blobs []artifact.Blob
	if !tx.hasCode(code) {
		tx.kv.Put(codesTable, code[:], encode(&p.Code))
		tx.head.usage.Codes++
		blobs, changed = sourceBlobs(&p.Code), true
	}
	for _, entry := range fresh {
		tx.addEntry(entry, s.Depends)
		blobs = append(blobs, entry.Blobs()...)
	}
	if changed {
		tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventPublish, Code: code})
	}
	if p.Name != "" {
		tx.setName(p.Name, code)
	}
	return tx.retain(blobs...)
}

// sift finds which of a publication's entries are to be added once f has
// fallen, and which entries they replace. It refuses a stale compile.
func (f *fall) sift(p *artifact.Publication, inherited []artifact.Edge) (fresh []*artifact.Entry, replaced []closure, err error) {
	if now := f.Cursor().Revision; p.Began > now {
		return nil, nil, artifact.Refuse(artifact.Stale, "the compile began at revision %d, which this store, at %d, has not had", p.Began, now)
	}
	coming := map[artifact.Digest]bool{}
	for i := range p.Entries {
		entry := &p.Entries[i]
		id := entry.ID()
		place, held := f.spares(id)
		if coming[id] || held && slices.Equal(f.record(place).Inherited, inherited) {
			continue
		}
		if (len(fresh)+1)*len(inherited) > maxInherited {
			return nil, nil, artifact.Refuse(artifact.TooLarge, "the new entries would inherit over %d edges in all; publish fewer at once", maxInherited)
		}
		if err := f.checkFresh(&artifact.Record{Entry: *entry, Inherited: inherited}, p.Began, coming); err != nil {
			return nil, nil, err
		}
		if held { // edges never change, so a variant that is to gain some is published anew
			replaced = append(replaced, closure{place, "replaced by an entry with more dependencies"})
		}
		fresh, coming[id] = append(fresh, entry), true
	}
	return fresh, replaced, nil
}

func (tx *txn) setName(name string, code artifact.Digest) {
	if old := tx.kv.Get(namesTable, []byte(name)); old != nil {
		if digestAt(old) == code {
			return
		}
		tx.kv.Delete(codeNamesTable, slices.Concat(old, []byte(name)))
	}
	tx.kv.Put(namesTable, []byte(name), code[:])
	tx.kv.Put(codeNamesTable, slices.Concat(code[:], []byte(name)), nil)
	tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventName, Code: code, Name: name})
}

func (tx *txn) addEntry(entry *artifact.Entry, inherited []artifact.Edge) {
	id, revision := entry.ID(), tx.revise()
	place := entryPlace{code: entry.Code, serial: tx.nextSerial()}
	closed, _ := tx.place(id)
	tx.restamp(entryItem(id), closed.used, 0)
	if entry.Kind == artifact.JIT {
		place.used = tx.restamp(entryItem(id), 0, writtenAt(revision))
	}
	record := artifact.Record{Entry: *entry, Published: artifact.Revision(revision), Publisher: tx.change.Actor.Token, Inherited: inherited}
	row := encode(record)
	tx.link(&record, id, place.serial)
	tx.kv.Put(entriesTable, place.key(), row)
	tx.kv.Put(validTable, place.key(), id[:])
	tx.kv.Put(entryIDsTable, id[:], place.row())
	tx.head.usage.Entries++
	tx.head.usage.Bytes += int64(len(row))
}

func (tx *txn) Reset(code artifact.Digest, all bool) (dropped int, err error) {
	if err := tx.usable(); err != nil {
		return 0, err
	}
	if !tx.hasCode(code) {
		return 0, noSuchCode(code)
	}
	var closed []closure
	for place := range tx.valid(code) {
		if all || tx.record(place).Kind == artifact.Precompiled {
			closed = append(closed, closure{place, "reset"})
		}
	}
	tx.closeEntries(closed)
	tx.bequeath(closed)
	if all && tx.putSettings(code, settings{Strategy: tx.settings(code).Strategy}) || len(closed) > 0 {
		tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventReset, Code: code})
	}
	return len(closed), nil
}

// dropCodeIfBare removes a code that has neither a name nor an entry.
func (tx *txn) dropCodeIfBare(hash artifact.Digest, then fate) bool {
	for range tx.kv.Scan(codeNamesTable, hash[:], nil) {
		return false
	}
	for range tx.kv.Scan(entriesTable, hash[:], nil) {
		return false
	}
	code := decode[artifact.Code](tx.kv.Get(codesTable, hash[:]))
	tx.kv.Delete(codesTable, hash[:])
	tx.kv.Delete(settingsTable, hash[:])
	tx.release(then, sourceBlobs(&code)...)
	tx.head.usage.Codes--
	tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventDelete, Code: hash})
	return true
}
