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
	namesTable     kv.Table = "names"      // name → code hash
	codeNamesTable kv.Table = "code-names" // code hash, name → nothing
	entriesTable   kv.Table = "entries"    // code hash, serial → artifact.Record
	validTable     kv.Table = "valid"      // code hash, serial → entry ID, until the entry is closed
	entryIDsTable  kv.Table = "entry-ids"  // entry ID → entryPlace
)

const (
	minPrefix     = 4 // so that a short mistyped name does not pass for a hash
	maxCandidates = 8
)

// An entryPlace locates an entry's rows.
type entryPlace struct {
	code   artifact.Digest
	serial int64
	used   int64 // its stamp in the recency table; 0 if it is never evicted
}

func (p *entryPlace) key() []byte { return slices.Concat(p.code[:], ordered(p.serial)) }

// placeAt reads a key, which lacks the stamp.
func placeAt(key []byte) entryPlace {
	return entryPlace{code: digestAt(key), serial: numberAt(key[len(artifact.Digest{}):])}
}

func (p *entryPlace) row() []byte { return appendFields(slices.Clone(p.code[:]), &p.serial, &p.used) }

func (v *view) place(id artifact.Digest) (p entryPlace, found bool) {
	row := v.kv.Get(entryIDsTable, id[:])
	readFields(row[copy(p.code[:], row):], &p.serial, &p.used)
	return p, row != nil
}

// hasEntry reports whether a valid entry has the ID.
func (v *view) hasEntry(id artifact.Digest) bool {
	place, found := v.place(id)
	return found && !v.isClosed(place.serial)
}

func (v *view) hasCode(code artifact.Digest) bool { return v.kv.Get(codesTable, code[:]) != nil }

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
	if row := v.kv.Get(namesTable, []byte(ref)); row != nil && notHash != nil {
		return digestAt(row), nil
	}
	if digits, ok := strings.CutPrefix(ref, storeapi.EntryPrefix); ok {
		return v.codeOfEntry(digits)
	}
	matches := v.startingWith(codesTable, ref)
	switch len(matches) {
	case 0:
		return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no code has the name or hash %.300q", ref)
	case 1:
		return matches[0], nil
	}
	var candidates []string
	for _, code := range matches[:min(len(matches), maxCandidates)] {
		candidate := code.Short()
		if names := v.names(code); len(names) > 0 {
			candidate += " (" + strings.Join(names, ", ") + ")"
		}
		candidates = append(candidates, candidate)
	}
	return artifact.Digest{}, artifact.Refuse(artifact.Invalid, "%q is ambiguous: it starts the hashes of %d codes, among them %s",
		ref, len(matches), strings.Join(candidates, ", "))
}

// codeOfEntry finds the code of the entry, valid or closed, whose ID starts with digits.
func (v *view) codeOfEntry(digits string) (artifact.Digest, error) {
	switch ids := v.startingWith(entryIDsTable, digits); len(ids) {
	case 0:
		return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no entry has the ID %.300q", digits)
	case 1:
		place, _ := v.place(ids[0])
		return place.code, nil
	default:
		return artifact.Digest{}, artifact.Refuse(artifact.Invalid, "%q is ambiguous: it starts the IDs of %d entries", digits, len(ids))
	}
}

// startingWith lists the digests, among a table's keys, that start with some hexadecimal digits.
func (v *view) startingWith(table kv.Table, digits string) (matches []artifact.Digest) {
	digits = strings.ToLower(digits)
	if prefix, err := hex.DecodeString(digits[:len(digits)&^1]); err == nil && len(digits) >= minPrefix {
		for key := range v.kv.Scan(table, prefix, nil) {
			if digest := digestAt(key); strings.HasPrefix(digest.String(), digits) {
				matches = append(matches, digest)
			}
		}
	}
	return matches
}

func (v *view) names(code artifact.Digest) []string {
	names := []string{}
	for key := range v.kv.Scan(codeNamesTable, code[:], nil) {
		names = append(names, string(key[len(code):]))
	}
	return names
}

// valid yields the place and ID of each valid entry of a code, oldest first.
func (v *view) valid(code artifact.Digest) iter.Seq2[entryPlace, artifact.Digest] {
	return func(yield func(entryPlace, artifact.Digest) bool) {
		for key, id := range v.kv.Scan(validTable, code[:], nil) {
			if !yield(placeAt(key), digestAt(id)) {
				return
			}
		}
	}
}

func (v *view) record(place entryPlace) artifact.Record {
	return decode[artifact.Record](v.kv.Get(entriesTable, place.key()))
}

func (v *view) State(code artifact.Digest) (*artifact.State, error) {
	state, err := v.outline(code)
	if err != nil {
		return nil, err
	}
	for place := range v.valid(code) {
		state.Entries = append(state.Entries, v.record(place))
	}
	return state, nil
}

// outline returns a code's state without its entries.
func (v *view) outline(code artifact.Digest) (*artifact.State, error) {
	row := v.kv.Get(codesTable, code[:])
	if row == nil {
		return nil, noSuchCode(code)
	}
	cursor, s := v.Cursor(), v.settings(code)
	state := &artifact.State{
		History: cursor.History, Revision: cursor.Revision, Code: decode[artifact.Code](row), Names: v.names(code),
		Entries: []artifact.Record{}, Strategy: s.Strategy, Frame: s.Frame, Depends: s.Depends,
	}
	for _, e := range append(slices.Clone(s.Depends), onCode(code)) {
		state.Invalidated = max(state.Invalidated, v.brokenAt(e))
	}
	return state, nil
}

func (v *view) List() ([]artifact.Summary, error) {
	list := []artifact.Summary{}
	for _, row := range v.kv.Scan(codesTable, nil, nil) {
		code := decode[artifact.Code](row)
		summary := artifact.Summary{Code: code.Hash, Names: v.names(code.Hash)}
		blobs := sourceBlobs(&code)
		for place := range v.valid(code.Hash) {
			record := v.record(place)
			if record.Kind == artifact.Precompiled {
				summary.Precompiled++
			} else {
				summary.JIT++
			}
			blobs = append(blobs, record.Blobs()...)
		}
		counted := map[artifact.Digest]bool{}
		for _, blob := range blobs {
			if !counted[blob.Digest] {
				counted[blob.Digest] = true
				summary.Bytes += blob.Size
			}
		}
		list = append(list, summary)
	}
	return list, nil
}
