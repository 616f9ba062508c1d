package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func (v *view) List() ([]artifact.Summary, error) {
	list := []artifact.Summary{}
	for _, row := range v.kv.Scan(codesTable, nil, nil) {
		code := decode[artifact.Code](row)
		list = append(list, v.summary(&code))
	}
	return list, nil
}

func (v *view) summary(code *artifact.Code) artifact.Summary {
	hits := v.hits(code.Hash)
	s := artifact.Summary{
		Code: code.Hash, Names: v.NamesOf(code.Hash), Language: code.Language,
		Hits: hits.Hits, SecondsSaved: float64(hits.SavedMillis) / 1000,
	}
	if hits.last != 0 {
		s.LastHit = wholeSeconds(hits.last)
	}
	blobs := sourceBlobs(code)
	for key, row := range v.kv.Scan(entriesTable, code.Hash[:], nil) {
		r := decode[artifact.Record](row)
		s.Label = cmp.Or(storeapi.LabelOf(&r.Entry), s.Label)
		if v.isClosed(locationAt(key).serial) {
			continue
		}
		if r.Kind == artifact.Precompiled {
			s.Precompiled++
		} else {
			s.JIT++
		}
		s.Time, s.Publisher, s.Host = r.Time, r.Publisher, r.Origin.Host
		if job := r.Origin.Job; job != "" {
			s.Jobs = append(s.Jobs, job)
		}
		blobs = append(blobs, r.Blobs()...)
	}
	slices.Sort(s.Jobs)
	s.Jobs = slices.Compact(s.Jobs)
	for blob := range distinct(blobs) {
		s.Bytes += blob.Size
	}
	return s
}

func distinct(blobs []artifact.Blob) map[artifact.Blob]bool {
	set := map[artifact.Blob]bool{}
	for _, blob := range blobs {
		set[blob] = true
	}
	return set
}

// wholeSeconds converts Unix milliseconds to a time whose JSON always has the same length.
func wholeSeconds(millis int64) time.Time { return time.Unix(millis/1000, 0).UTC() }

func (v *view) PermanentBytes() (total int64) {
	var all []artifact.Blob
	for _, scope := range v.scopesWith(codesTable) {
		blobs, rows := v.in(scope).permanent(v.in(scope).evictableSerials())
		all, total = append(all, blobs...), total+rows
	}
	return total + v.footprint(all...)
}

// permanent returns the blobs that eviction cannot free in the scope, and the bytes of their entries' rows.
func (v *view) permanent(evictable map[int64]bool) (blobs []artifact.Blob, total int64) {
	for key, row := range v.kv.Scan(entriesTable, nil, nil) {
		if !evictable[locationAt(key).serial] {
			r := decode[artifact.Record](row)
			blobs, total = append(blobs, r.Blobs()...), total+int64(len(row))
		}
	}
	for _, table := range []kv.Table{codeNamesTable, codeBindingsTable} {
		for key := range v.kv.Scan(table, nil, nil) {
			code := v.code(digestAt(key))
			blobs = append(blobs, sourceBlobs(&code)...)
		}
	}
	return blobs, total
}

// evictableSerials is the set of the scope's entries that recencyTable lists.
func (v *view) evictableSerials() map[int64]bool {
	evictable := map[int64]bool{}
	for _, row := range v.kv.Scan(entryIDsTable, nil, nil) {
		loc := parseLocation(row)
		evictable[loc.serial] = loc.lastUsed != 0
	}
	return evictable
}
