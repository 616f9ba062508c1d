package store

import (
	"bytes"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The store knows no trusted keys. It keeps a signature only beside the bytes that it signs, and
// lets a signer replace a code's description or an entry, so that nobody can block one by coming first.
//
// Codes and entries hold their own signatures. Those of a name stay with the code when the
// name moves on, for a rollback or a pinned revision, until the name is deleted.
const nameSignaturesTable kv.Table = "name-signatures" // code hash, name → []artifact.Signature

// replaces reports whether what is offered takes the place of what is stored under the same hash or ID.
// It does if the two differ, and one of its signers has not signed the stored one.
func replaces(offered, stored signing.Message, offeredSignatures, storedSignatures []artifact.Signature) bool {
	if bytes.Equal(offered, stored) {
		return false
	}
	signers := stored.Signers(storedSignatures)
	return slices.ContainsFunc(offeredSignatures, func(s artifact.Signature) bool { return !slices.Contains(signers, s.Key) })
}

func replacesEntry(offered, stored *artifact.Entry) bool {
	return len(offered.Signatures) > 0 &&
		replaces(signing.EntryMessage(offered), signing.EntryMessage(stored), offered.Signatures, stored.Signatures)
}

// keepingSignatures returns an entry with the signatures of the one that it replaces, if they hold for it too.
func keepingSignatures(entry, replaced *artifact.Entry) *artifact.Entry {
	if len(replaced.Signatures) == 0 || !bytes.Equal(signing.EntryMessage(entry), signing.EntryMessage(replaced)) {
		return entry
	}
	signed := *entry
	signed.Signatures = signing.Merge(replaced.Signatures, entry.Signatures)
	return &signed
}

// publishSignatures adds the signatures of a publication whose code and entries are stored.
func (tx *txn) publishSignatures(p *artifact.Publication) (changed bool, err error) {
	if len(p.Code.Signatures) > 0 {
		stored := tx.code(p.Code.Hash)
		offered, present := signing.CodeMessage(&p.Code), signing.CodeMessage(&stored)
		if replaces(offered, present, p.Code.Signatures, stored.Signatures) {
			if err := tx.retainOwned(sourceBlobs(&p.Code)...); err != nil {
				return false, err
			}
			tx.releaseOwned(freeLater, sourceBlobs(&stored)...)
			tx.kv.Put(codesTable, p.Code.Hash[:], encode(&p.Code))
			changed, tx.addedUnevictable = true, true
		} else if bytes.Equal(offered, present) {
			changed = tx.signCode(&stored, p.Code.Signatures)
		}
	}
	for i := range p.Entries {
		entry := &p.Entries[i]
		if len(entry.Signatures) == 0 {
			continue
		}
		if loc, valid := tx.locateValid(entry.ID()); valid {
			stored := tx.record(loc)
			if bytes.Equal(signing.EntryMessage(entry), signing.EntryMessage(&stored.Entry)) {
				changed = tx.signEntry(loc, &stored, entry.Signatures) || changed
			}
		}
	}
	return tx.signName(p.Name, p.Code.Hash, p.NameSignatures) || changed, nil
}

func (tx *txn) Sign(set *artifact.SignatureSet) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	if err := tx.adoptCode(set.Code); err != nil {
		return err
	}
	code := tx.code(set.Code)
	if err := signing.CodeMessage(&code).Validate("the stored code", set.OfCode); err != nil {
		return err
	}
	changed := tx.signCode(&code, set.OfCode)
	for _, name := range slices.Sorted(maps.Keys(set.OfNames)) {
		if err := signing.NameMessage(name, set.Code).Validate("the name", set.OfNames[name]); err != nil {
			return err
		}
		changed = tx.signName(name, set.Code, set.OfNames[name]) || changed
	}
	for _, id := range slices.SortedFunc(maps.Keys(set.OfEntries), compareDigests) {
		loc, valid := tx.locateValid(id)
		if !valid || loc.code != set.Code {
			return artifact.Refuse(artifact.NotFound, "code %s has no valid entry %s in the scope that is written to", set.Code.Short(), id.Short())
		}
		stored := tx.record(loc)
		if err := signing.EntryMessage(&stored.Entry).Validate("the stored entry "+id.Short(), set.OfEntries[id]); err != nil {
			return err
		}
		changed = tx.signEntry(loc, &stored, set.OfEntries[id]) || changed
	}
	if changed {
		tx.emitCode(artifact.EventPublish, set.Code)
	}
	return nil
}

// addSignatures adds to a list, and reports whether that changed it.
func addSignatures(list *[]artifact.Signature, added []artifact.Signature) bool {
	before := *list
	*list = signing.Merge(before, added)
	return !slices.Equal(before, *list)
}

func (tx *txn) signCode(stored *artifact.Code, added []artifact.Signature) (changed bool) {
	if !addSignatures(&stored.Signatures, added) {
		return false
	}
	tx.kv.Put(codesTable, stored.Hash[:], encode(stored))
	return true
}

func (tx *txn) signEntry(loc entryLocation, stored *artifact.Record, added []artifact.Signature) (changed bool) {
	if !addSignatures(&stored.Signatures, added) {
		return false
	}
	row := encode(stored)
	tx.countInCatalog(usageRecord{bytes: int64(len(row) - len(tx.kv.Get(entriesTable, loc.key())))})
	tx.kv.Put(entriesTable, loc.key(), row)
	return true
}

func (tx *txn) signName(name string, code artifact.Digest, added []artifact.Signature) (changed bool) {
	if len(added) == 0 {
		return false
	}
	list, _ := lookup[[]artifact.Signature](&tx.view, nameSignaturesTable, codeNameKey(code, name))
	if !addSignatures(&list, added) {
		return false
	}
	tx.kv.Put(nameSignaturesTable, codeNameKey(code, name), encode(list))
	return true
}

// nameSignatures returns the signatures of the names that point at a code, or have done.
func (v *view) nameSignatures(code artifact.Digest) (byName map[string][]artifact.Signature) {
	for key, row := range v.kv.Scan(nameSignaturesTable, code[:], nil) {
		if byName == nil {
			byName = map[string][]artifact.Signature{}
		}
		byName[string(key[len(code):])] = decode[[]artifact.Signature](row)
	}
	return byName
}

// mergeSignatures adds to a state the signatures that a later scope has for its code and names.
// An unsigned copy in a job's own scope must not hide what a builder has signed in a shared one.
func mergeSignatures(state, part *artifact.State) {
	switch {
	case len(part.Code.Signatures) == 0:
	case len(state.Code.Signatures) == 0:
		state.Code = part.Code
	case bytes.Equal(signing.CodeMessage(&state.Code), signing.CodeMessage(&part.Code)):
		addSignatures(&state.Code.Signatures, part.Code.Signatures)
	}
	if state.NameSignatures == nil {
		state.NameSignatures = part.NameSignatures
		return
	}
	for name, signatures := range part.NameSignatures {
		state.NameSignatures[name] = signing.Merge(state.NameSignatures[name], signatures)
	}
}

// mergeEntry is mergeSignatures for a listed entry, and one with its ID in a later scope.
func mergeEntry(listed, later *artifact.Record) {
	switch {
	case len(later.Signatures) == 0:
	case len(listed.Signatures) == 0:
		*listed = *later
	default:
		listed.Entry = *keepingSignatures(&listed.Entry, &later.Entry)
	}
}

// dropSignaturesOfName must come before the name's history is deleted.
func (tx *txn) dropSignaturesOfName(name string) {
	for _, b := range tx.bindings(name) {
		tx.kv.Delete(nameSignaturesTable, codeNameKey(b.Code, name))
	}
}

func (tx *txn) dropSignaturesOfNames(code artifact.Digest) {
	for key := range tx.kv.Scan(nameSignaturesTable, code[:], nil) {
		tx.kv.Delete(nameSignaturesTable, key)
	}
}
