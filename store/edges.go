package store

import (
	"bytes"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	backedgesTable kv.Table = "backedges" // edge key, the dependent's serial → its code, its ID
	brokenTable    kv.Table = "broken"    // edge key → the revision that last broke it
)

// ownedBy is the edge that every entry has to its own code. Invalidating the
// code breaks it; the fall of another of the code's entries does not.
const ownedBy artifact.EdgeKind = "own"

const (
	maxListed = 1000 // entries in the answer to an invalidation
	maxEvents = 1000 // codes that one invalidation names to watchers; past it they all reread
)

func edgeKey(e artifact.Edge) []byte {
	key := artifact.Sum([]byte(string(e.Kind) + " " + e.To))
	return key[:]
}

func backedgeKey(e artifact.Edge, serial int64) []byte { return append(edgeKey(e), ordered(serial)...) }

func onCode(code artifact.Digest) artifact.Edge {
	return artifact.Edge{Kind: artifact.OnCode, To: code.String()}
}

func onOwnCode(code artifact.Digest) artifact.Edge {
	return artifact.Edge{Kind: ownedBy, To: code.String()}
}

func edgesOf(r *artifact.Record) []artifact.Edge {
	return artifact.JoinEdges(r.Edges, r.Inherited, []artifact.Edge{onOwnCode(r.Code)})
}

func (tx *txn) link(r *artifact.Record, id artifact.Digest, serial int64) {
	for _, e := range edgesOf(r) {
		tx.kv.Put(backedgesTable, backedgeKey(e, serial), slices.Concat(r.Code[:], id[:]))
	}
}

func (tx *txn) unlink(r *artifact.Record, serial int64) {
	for _, e := range edgesOf(r) {
		tx.kv.Delete(backedgesTable, backedgeKey(e, serial))
	}
	for _, e := range tx.bequests(serial) {
		tx.kv.Delete(backedgesTable, backedgeKey(e, serial))
		tx.kv.Delete(bequestsTable, append(ordered(serial), edgeKey(e)...))
	}
}

// brokenAt returns the last revision at which e's target was invalidated, or 0.
// A code's name stands for the code too.
func (v *view) brokenAt(e artifact.Edge) artifact.Revision {
	var revision int64
	readFields(v.kv.Get(brokenTable, edgeKey(e)), &revision)
	if e.Kind == artifact.OnName {
		if code := v.kv.Get(namesTable, []byte(e.To)); code != nil {
			return max(artifact.Revision(revision), v.brokenAt(onCode(digestAt(code))))
		}
	}
	return artifact.Revision(revision)
}

// checkFresh refuses a record whose compile began before one of its edges broke.
// An edge on an entry must lead to one that f spares, or that is coming with r.
func (f *fall) checkFresh(r *artifact.Record, began artifact.Revision, coming map[artifact.Digest]bool) error {
	for _, e := range edgesOf(r) {
		broken := f.brokenAt(e)
		if left := f.leftAt(e); left > began && broken <= began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and an entry of %v may have been reset or evicted at revision %d", began, e, left)
		}
		if e.Kind == artifact.OnEntry {
			id, _ := artifact.ParseDigest(e.To)
			if coming[id] {
				continue
			}
			place, spared := f.spares(id)
			if !spared {
				return artifact.Refuse(artifact.Stale, "it depends on %v, which is invalidated or not in the store", e)
			}
			// The compile may have seen an earlier entry with this ID.
			if last := f.brokenAt(onCode(place.code)); last > began && f.record(place).Published > began {
				broken = last
			}
		}
		if e.Kind == ownedBy {
			e.Kind = artifact.OnCode
		}
		if broken > began {
			return artifact.Refuse(artifact.Stale, "the compile began at revision %d, and %v was invalidated at revision %d", began, e, broken)
		}
	}
	return nil
}

// A fall is a walk along backedges. It only reads, so a dry run is the same walk.
type fall struct {
	*view
	broken  []artifact.Edge // other than those on entries
	seen    map[artifact.Edge]bool
	fallen  []artifact.Fallen
	serials []int64 // of the fallen
	taken   map[int64]bool
}

func (v *view) newFall() *fall {
	return &fall{view: v, seen: map[artifact.Edge]bool{}, taken: map[int64]bool{}, fallen: []artifact.Fallen{}}
}

// spares finds the entry with an ID, if it is valid and not among the fallen.
func (f *fall) spares(id artifact.Digest) (entryPlace, bool) {
	place, found := f.place(id)
	return place, found && !f.isClosed(place.serial) && !f.taken[place.serial]
}

// spread breaks the edges on what has fallen, breadth first, until no more falls.
func (f *fall) spread() *fall {
	for i := 0; i < len(f.fallen); i++ {
		f.breakEdge(artifact.Edge{Kind: artifact.OnEntry, To: f.fallen[i].Entry.String()}, i)
		f.breakEdge(onCode(f.fallen[i].Code), i)
	}
	return f
}

func (f *fall) breakEdge(e artifact.Edge, after int) {
	if e.Kind != artifact.OnEntry {
		if f.seen[e] {
			return
		}
		f.seen[e], f.broken = true, append(f.broken, e)
	}
	via := e
	if e.Kind == ownedBy {
		via.Kind = artifact.OnCode
	}
	prefix := edgeKey(e)
	for key, row := range f.kv.Scan(backedgesTable, prefix, nil) {
		f.take(numberAt(key[len(prefix):]), artifact.Fallen{
			Code: digestAt(row), Entry: digestAt(row[len(artifact.Digest{}):]), Via: via, After: after,
		})
	}
	if e.Kind == artifact.OnCode {
		code, _ := artifact.ParseDigest(e.To)
		for _, name := range f.names(code) {
			f.breakEdge(artifact.Edge{Kind: artifact.OnName, To: name}, after)
		}
	}
}

func (f *fall) take(serial int64, entry artifact.Fallen) {
	if !f.taken[serial] && !f.isClosed(serial) {
		f.taken[serial], f.serials, f.fallen = true, append(f.serials, serial), append(f.fallen, entry)
	}
}

// invalidation walks from roots as a user means them: a code, a name of one or
// an entry falls itself, along with what depends on it.
func (v *view) invalidation(roots []artifact.Edge) *fall {
	f := v.newFall()
	for _, root := range roots {
		digest, _ := artifact.ParseDigest(root.To)
		switch root.Kind {
		case artifact.OnEntry:
			if place, _ := v.place(digest); v.hasEntry(digest) {
				f.take(place.serial, artifact.Fallen{Code: place.code, Entry: digest, Via: root, After: -1})
			} else {
				f.breakEdge(root, -1)
			}
			continue
		case artifact.OnName:
			row := v.kv.Get(namesTable, []byte(root.To))
			if row == nil {
				f.breakEdge(root, -1)
				continue
			}
			digest = digestAt(row)
		}
		f.breakEdge(onOwnCode(digest), -1)
		f.breakEdge(onCode(digest), -1)
	}
	return f.spread()
}

func (v *view) Fallout(roots []artifact.Edge) (*artifact.Fallout, error) {
	f := v.invalidation(roots)
	return &artifact.Fallout{Revision: v.Cursor().Revision, Count: len(f.fallen), Fallen: f.fallen}, nil
}

func (tx *txn) Invalidate(roots []artifact.Edge) (*artifact.Fallout, error) {
	if err := tx.usable(); err != nil {
		return nil, err
	}
	f := tx.invalidation(roots)
	tx.bringDown(f)
	return &artifact.Fallout{Revision: tx.Cursor().Revision, Count: len(f.fallen), Fallen: f.fallen[:min(len(f.fallen), maxListed)]}, nil
}

// bringDown writes what a walk found.
func (tx *txn) bringDown(f *fall) {
	revision := tx.revise()
	var codes []artifact.Digest
	keys := make([][]byte, len(f.broken))
	for i, e := range f.broken {
		if keys[i] = edgeKey(e); e.Kind == artifact.OnCode {
			code, _ := artifact.ParseDigest(e.To)
			codes = append(codes, code)
		}
	}
	slices.SortFunc(keys, bytes.Compare) // writes in order touch each page once
	for _, key := range keys {
		tx.kv.Put(brokenTable, key, appendFields(nil, &revision))
	}
	closures, roots := make([]closure, len(f.fallen)), make([]string, len(f.fallen))
	for i, entry := range f.fallen {
		cause := entry.Via.String()
		if roots[i] = cause; entry.After >= 0 {
			roots[i] = roots[entry.After]
			cause = roots[i] + ", through " + cause + ","
		}
		closures[i] = closure{entryPlace{code: entry.Code, serial: f.serials[i]}, "invalidated by " + cause}
	}
	tx.closeEntries(closures)
	if len(codes) > maxEvents {
		tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventResync})
		return
	}
	for _, code := range codes {
		tx.emit(storeapi.CodeFeed, artifact.Event{Kind: artifact.EventInvalidate, Code: code})
	}
}
