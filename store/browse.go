package store

import (
	"bytes"
	"encoding/hex"
	"iter"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// The reads in this file take a part of what may be very large.

func (v *view) Names(after string) iter.Seq2[string, artifact.Digest] {
	return func(yield func(string, artifact.Digest) bool) {
		for name, code := range v.kv.Scan(namesTable, nil, []byte(after+"\x00")) {
			if !yield(string(name), digestAt(code)) {
				return
			}
		}
	}
}

func (v *view) NamesOf(code artifact.Digest) []string { return v.names(code) }

func (v *view) Codes(digits string, after artifact.Digest) iter.Seq[artifact.Digest] {
	return func(yield func(artifact.Digest) bool) {
		prefix, err := hex.DecodeString(digits[:len(digits)&^1])
		if err != nil {
			return
		}
		from := slices.MaxFunc([][]byte{prefix, append(after[:], 0)}, bytes.Compare)
		for key := range v.kv.Scan(codesTable, prefix, from) {
			if code := digestAt(key); strings.HasPrefix(code.String(), digits) && !yield(code) {
				return
			}
		}
	}
}

func (v *view) Excerpt(code artifact.Digest, skip, limit int) (_ *artifact.State, total int, _ error) {
	state, err := v.outline(code)
	if err != nil {
		return nil, 0, err
	}
	var places []entryPlace
	for place := range v.valid(code) {
		places = append(places, place)
	}
	for i := len(places) - 1 - skip; i >= 0 && len(state.Entries) < limit; i-- {
		state.Entries = append(state.Entries, v.record(places[i]))
	}
	return state, len(places), nil
}

func (v *view) Entry(id artifact.Digest) (artifact.Record, error) {
	if !v.hasEntry(id) {
		return artifact.Record{}, artifact.Refuse(artifact.NotFound, "entry %s is not in the store, or no longer valid", id.Short())
	}
	place, _ := v.place(id)
	return v.record(place), nil
}
