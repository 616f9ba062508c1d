package store

import (
	"encoding/json"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/artifactd/artifactd/artifact"
)

const (
	maxName        = 255
	maxEntries     = 1 << 14
	maxPublication = 16 << 20 // as JSON
	maxInherited   = 1 << 16  // edges, over all the new entries of one publication
)

// CheckPublication refuses a publication that is malformed. It belongs before a
// change is proposed: rules that ran in Apply could never be tightened.
func CheckPublication(p *artifact.Publication) error {
	if p.Code.Hash.IsZero() {
		return artifact.Refuse(artifact.Invalid, "the publication names no code")
	}
	if len(p.Entries) > maxEntries {
		return artifact.Refuse(artifact.Invalid, "a publication has at most %d entries, not %d", maxEntries, len(p.Entries))
	}
	if p.Name != "" {
		if err := checkText("name", p.Name, maxName); err != nil {
			return err
		}
	}
	for _, file := range p.Code.Source {
		if !fs.ValidPath(file.Path) || file.Path == "." || file.Blob.Digest.IsZero() || file.Blob.Size < 0 {
			return artifact.Refuse(artifact.Invalid, "source file %.300q needs a blob and a path inside the code's folder", file.Path)
		}
	}
	for i := range p.Entries {
		entry := &p.Entries[i]
		if err := entry.Validate(); err != nil {
			return artifact.Refuse(artifact.Invalid, "entry %d: %v", i, err)
		}
		if entry.Code != p.Code.Hash {
			return artifact.Refuse(artifact.Invalid, "entry %d belongs to code %s, not %s", i, entry.Code.Short(), p.Code.Hash.Short())
		}
	}
	if err := checkDispatch(p); err != nil {
		return err
	}
	if text, err := json.Marshal(p); err != nil {
		return artifact.Refuse(artifact.Invalid, "the publication cannot be stored: %v", err)
	} else if len(text) > maxPublication {
		return artifact.Refuse(artifact.TooLarge, "the publication takes %d bytes to store; the limit is %d", len(text), maxPublication)
	}
	return nil
}

func checkText(what, text string, limit int) error {
	switch {
	case text == "" || len(text) > limit:
		return artifact.Refuse(artifact.Invalid, "a %s has 1 to %d bytes, not %d", what, limit, len(text))
	case !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl):
		return artifact.Refuse(artifact.Invalid, "%s %q has control characters or is not UTF-8", what, text)
	}
	return nil
}

// Publish stores a code, points a name at it and adds the entries that are new.
// The publication must have passed [CheckPublication].
func (tx *Tx) Publish(p *artifact.Publication) error {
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
		tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventPublish, Code: code})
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

func (tx *Tx) setName(name string, code artifact.Digest) {
	if old := tx.kv.Get(namesTable, []byte(name)); old != nil {
		if digestAt(old) == code {
			return
		}
		tx.kv.Delete(codeNamesTable, slices.Concat(old, []byte(name)))
	}
	tx.kv.Put(namesTable, []byte(name), code[:])
	tx.kv.Put(codeNamesTable, slices.Concat(code[:], []byte(name)), nil)
	tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventName, Code: code, Name: name})
}

func (tx *Tx) addEntry(entry *artifact.Entry, inherited []artifact.Edge) {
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

// Reset closes a code's precompiled entries and counts them. With all it closes
// the jit entries too, and forgets the frame state and the edges handed down.
func (tx *Tx) Reset(code artifact.Digest, all bool) (dropped int, err error) {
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
		tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventReset, Code: code})
	}
	return len(closed), nil
}

// dropCodeIfBare removes a code that has neither a name nor an entry.
func (tx *Tx) dropCodeIfBare(hash artifact.Digest, then fate) bool {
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
	tx.emit(CodeFeed, artifact.Event{Kind: artifact.EventDelete, Code: hash})
	return true
}
