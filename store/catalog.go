package store

import (
	"encoding/hex"
	"iter"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	codesTable     kv.Table = "codes"      // code hash → artifact.Code
	namesTable     kv.Table = "names"      // name → code hash and, from version 2, the revision since which; see also parseNameRow
	codeNamesTable kv.Table = "code-names" // code hash, name → nothing
	entriesTable   kv.Table = "entries"    // code hash, serial → artifact.Record
	validTable     kv.Table = "valid"      // code hash, serial → entry ID, until the entry is closed
	entryIDsTable  kv.Table = "entry-ids"  // entry ID → entryLocation
)

const (
	minPrefix     = 4 // so that a short mistyped name does not pass for a hash
	maxCandidates = 8
)

// An entryLocation locates an entry's rows.
type entryLocation struct {
	code     artifact.Digest
	serial   int64
	lastUsed int64 // its stamp in recencyTable; 0 if it is never evicted
}

func (p *entryLocation) key() []byte { return slices.Concat(p.code[:], ordered(p.serial)) }

// locationAt parses a key of entriesTable or validTable. It leaves lastUsed zero.
func locationAt(key []byte) entryLocation {
	return entryLocation{code: digestAt(key), serial: numberAt(key[len(artifact.Digest{}):])}
}

func (p *entryLocation) row() []byte {
	return appendFields(slices.Clone(p.code[:]), &p.serial, &p.lastUsed)
}

// parseLocation reads a row of entryIDsTable.
func parseLocation(row []byte) (p entryLocation) {
	readFields(row[copy(p.code[:], row):], &p.serial, &p.lastUsed)
	return p
}

// locate finds the latest entry with an ID, which may be closed.
func (v *view) locate(id artifact.Digest) (p entryLocation, found bool) {
	row := v.kv.Get(entryIDsTable, id[:])
	return parseLocation(row), row != nil
}

func (v *view) locateValid(id artifact.Digest) (loc entryLocation, valid bool) {
	loc, found := v.locate(id)
	return loc, found && !v.isClosed(loc.serial)
}

// hasEntry reports whether a valid entry has the ID.
func (v *view) hasEntry(id artifact.Digest) bool {
	_, valid := v.locateValid(id)
	return valid
}

// codeNamed returns the code that a name points at.
func (v *view) codeNamed(name string) (code artifact.Digest, found bool) {
	row := v.kv.Get(namesTable, []byte(name))
	if row == nil {
		return code, false
	}
	return digestAt(row), true
}

func (v *view) HasCode(code artifact.Digest) bool { return v.kv.Get(codesTable, code[:]) != nil }

func noSuchCode(code artifact.Digest) error {
	return artifact.Refuse(artifact.NotFound, "code %s is not in the store", code.Short())
}

func sourceBlobs(code *artifact.Code) []artifact.Blob {
	blobs := make([]artifact.Blob, len(code.Source))
	for i, file := range code.Source {
		blobs[i] = file.Blob
	}
	return blobs
}

func (v *view) Resolve(ref string) (artifact.Digest, error) {
	_, notHash := artifact.ParseDigest(ref)
	if code, named := v.codeNamed(ref); named && notHash != nil {
		return code, nil
	}
	if digits, ok := strings.CutPrefix(ref, storeapi.EntryPrefix); ok {
		return v.codeOfEntry(digits)
	}
	matches := v.resolvePrefix(codesTable, ref)
	switch len(matches) {
	case 0:
		return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no code has the name or hash %.300q", ref)
	case 1:
		return matches[0], nil
	}
	var candidates []string
	for _, code := range matches[:min(len(matches), maxCandidates)] {
		candidate := code.Short()
		if names := v.NamesOf(code); len(names) > 0 {
			candidate += " (" + strings.Join(names, ", ") + ")"
		}
		candidates = append(candidates, candidate)
	}
	return artifact.Digest{}, artifact.Refuse(artifact.Invalid, "%q is ambiguous: it starts the hashes of %d codes, among them %s",
		ref, len(matches), strings.Join(candidates, ", "))
}

// codeOfEntry finds the code of the entry, valid or closed, whose ID starts with digits.
func (v *view) codeOfEntry(digits string) (artifact.Digest, error) {
	switch ids := v.resolvePrefix(entryIDsTable, digits); len(ids) {
	case 0:
		return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no entry has the ID %.300q", digits)
	case 1:
		loc, _ := v.locate(ids[0])
		return loc.code, nil
	default:
		return artifact.Digest{}, artifact.Refuse(artifact.Invalid, "%q is ambiguous: it starts the IDs of %d entries", digits, len(ids))
	}
}

// resolvePrefix lists the digests in a table that a user's abbreviation may stand for.
func (v *view) resolvePrefix(table kv.Table, digits string) []artifact.Digest {
	if len(digits) < minPrefix {
		return nil
	}
	return slices.Collect(v.startingWith(table, strings.ToLower(digits), nil))
}

// startingWith yields the digests among a table's keys that start with some hexadecimal digits and are not below from.
func (v *view) startingWith(table kv.Table, digits string, from []byte) iter.Seq[artifact.Digest] {
	return func(yield func(artifact.Digest) bool) {
		prefix, err := hex.DecodeString(digits[:len(digits)&^1])
		if err != nil {
			return
		}
		for key := range v.kv.Scan(table, prefix, from) {
			if digest := digestAt(key); strings.HasPrefix(digest.String(), digits) && !yield(digest) {
				return
			}
		}
	}
}

func (v *view) NamesOf(code artifact.Digest) []string { return v.namesIn(codeNamesTable, code) }

// namesIn returns the names that a table lists under a code.
func (v *view) namesIn(table kv.Table, code artifact.Digest) []string {
	names := []string{}
	for key := range v.kv.Scan(table, code[:], nil) {
		names = append(names, string(key[len(code):]))
	}
	return names
}

// validEntries yields the location and ID of each valid entry of a code, oldest first.
func (v *view) validEntries(code artifact.Digest) iter.Seq2[entryLocation, artifact.Digest] {
	return func(yield func(entryLocation, artifact.Digest) bool) {
		for key, id := range v.kv.Scan(validTable, code[:], nil) {
			if !yield(locationAt(key), digestAt(id)) {
				return
			}
		}
	}
}

func (v *view) countEntries(code artifact.Digest) (valid int) {
	for range v.validEntries(code) {
		valid++
	}
	return valid
}

func (v *view) record(loc entryLocation) artifact.Record {
	return decode[artifact.Record](v.kv.Get(entriesTable, loc.key()))
}

func (v *view) State(code artifact.Digest) (*artifact.State, error) {
	return v.alone().State(code)
}

// codeBlobs yields the blobs of each code's source and of each entry, with the code.
func (v *view) codeBlobs() iter.Seq2[artifact.Digest, []artifact.Blob] {
	return func(yield func(artifact.Digest, []artifact.Blob) bool) {
		for key, row := range v.kv.Scan(codesTable, nil, nil) {
			if !yield(digestAt(key), sourceBlobs(new(decode[artifact.Code](row)))) {
				return
			}
		}
		for key, row := range v.kv.Scan(entriesTable, nil, nil) {
			if r := decode[artifact.Record](row); !yield(digestAt(key), r.Blobs()) {
				return
			}
		}
	}
}

// stateWithoutEntries returns a code's state without its entries.
func (v *view) stateWithoutEntries(code artifact.Digest) (*artifact.State, error) {
	stored, found := lookup[artifact.Code](v, codesTable, code[:])
	if !found {
		return nil, noSuchCode(code)
	}
	cursor, s := v.Cursor(), v.settings(code)
	state := &artifact.State{
		History: cursor.History, Revision: cursor.Revision, Code: stored, Names: v.NamesOf(code),
		Entries: []artifact.Record{}, Strategy: s.Strategy, Frame: s.Frame, Depends: s.Depends,
		Invalidated: v.invalidatedAt(onCode(code)), NameSignatures: v.nameSignatures(code),
	}
	for _, e := range s.Depends {
		state.Invalidated = max(state.Invalidated, v.brokenAt(e))
	}
	return state, nil
}
