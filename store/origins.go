package store

import (
	"iter"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An entry with an origin has a row here for each filter that matches it, until it is dropped.
// The serial's bits are flipped, so that a scan gives the newest first.
const originsTable kv.Table = "origins" // filter's hash, flipped serial → code hash

func filterKey(filter artifact.OriginFilter) []byte {
	hash := artifact.Sum(slices.Concat(ordered(int64(len(filter.Job))), []byte(filter.Job), []byte(filter.Label)))
	return hash[:16]
}

// originKeys returns the keys of an entry's rows. Some are equal if it lacks a job or a label.
func originKeys(o artifact.Origin, serial int64) (keys [][]byte) {
	if o.IsZero() {
		return nil
	}
	for _, filter := range []artifact.OriginFilter{{}, {Job: o.Job}, {Label: o.Label}, {Job: o.Job, Label: o.Label}} {
		keys = append(keys, append(filterKey(filter), ordered(^serial)...))
	}
	return keys
}

// matching yields the entries, valid or closed, that a filter selects, newest first.
func (v *view) matching(filter artifact.OriginFilter) iter.Seq[entryLocation] {
	return func(yield func(entryLocation) bool) {
		prefix := filterKey(filter)
		for key, code := range v.kv.Scan(originsTable, prefix, nil) {
			if !yield(entryLocation{code: digestAt(code), serial: ^numberAt(key[len(prefix):])}) {
				return
			}
		}
	}
}

func (v *view) Entries(filter artifact.OriginFilter, limit int) []artifact.Record {
	records := []artifact.Record{}
	for loc := range v.matching(filter) {
		if len(records) == limit {
			break
		}
		records = append(records, v.withClosing(v.record(loc), loc.serial))
	}
	return records
}

func (v *view) CountValid(filter artifact.OriginFilter) (count int) {
	for loc := range v.matching(filter) {
		if !v.isClosed(loc.serial) {
			count++
		}
	}
	return count
}

func (tx *txn) ResetEntries(filter artifact.OriginFilter) (dropped int, err error) {
	if err := tx.checkNotRestoring(); err != nil {
		return 0, err
	}
	dropped = tx.CountValid(filter)
	byCode := map[artifact.Digest][]closing{}
	for loc := range tx.matching(filter) {
		byCode[loc.code] = append(byCode[loc.code], closing{loc, "reset"})
	}
	for _, code := range slices.SortedFunc(maps.Keys(byCode), compareDigests) {
		// Checked only now, since the transfer for an earlier code may have invalidated some.
		closed := slices.DeleteFunc(byCode[code], func(c closing) bool { return tx.isClosed(c.loc.serial) })
		if len(closed) > 0 {
			tx.closeEntries(closed)
			tx.transferEdges(closed)
			tx.emitCode(artifact.EventReset, code)
		}
	}
	return dropped, nil
}
