package store

import (
	"iter"

	"github.com/artifactd/artifactd/artifact"
)

// These reads return a page at a time, for lists that may be very long.

func (v *view) Names(after string) iter.Seq2[string, artifact.Digest] {
	return func(yield func(string, artifact.Digest) bool) {
		for name, code := range v.kv.Scan(namesTable, nil, []byte(after+"\x00")) {
			if !yield(string(name), digestAt(code)) {
				return
			}
		}
	}
}

func (v *view) Codes(digits string, after artifact.Digest) iter.Seq[artifact.Digest] {
	return v.startingWith(codesTable, digits, append(after[:], 0))
}

func (v *view) StatePage(code artifact.Digest, skip, limit int) (_ *artifact.State, total int, _ error) {
	state, err := v.stateWithoutEntries(code)
	if err != nil {
		return nil, 0, err
	}
	var locations []entryLocation
	for loc := range v.validEntries(code) {
		locations = append(locations, loc)
	}
	for i := len(locations) - 1 - skip; i >= 0 && len(state.Entries) < limit; i-- {
		state.Entries = append(state.Entries, v.record(locations[i]))
	}
	return state, len(locations), nil
}

func (v *view) Entry(id artifact.Digest) (artifact.Record, error) {
	loc, valid := v.locateValid(id)
	if !valid {
		return artifact.Record{}, artifact.Refuse(artifact.NotFound, "entry %s is not in the store, or no longer valid", id.Short())
	}
	return v.record(loc), nil
}
