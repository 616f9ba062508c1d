package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An entry that is reset, replaced or evicted takes nothing with it. What was
// built on it takes over its edges instead, so that an invalidation still gets there.
const bequestsTable kv.Table = "bequests" // an entry's serial, edge key → the edge

// maxBequests bounds the edges that one change hands on. Past it, the heirs fall.
const maxBequests = 1 << 18

func (v *view) bequests(serial int64) (edges []artifact.Edge) {
	for _, row := range v.kv.Scan(bequestsTable, ordered(serial), nil) {
		edges = append(edges, decode[artifact.Edge](row))
	}
	return edges
}

// departureKey is where the broken table has the last revision at which an entry of a code
// left edges behind. Codes share 65,536 such rows, or eviction would add them without end.
func departureKey(code artifact.Digest) []byte {
	return edgeKey(artifact.Edge{Kind: "left", To: code.String()[:4]})
}

// leftAt returns the last revision at which an entry of the code that e leads to may
// have left edges behind, or 0. A compile that was under way then has not inherited them.
func (v *view) leftAt(e artifact.Edge) artifact.Revision {
	var revision int64
	if code, _ := artifact.ParseDigest(e.To); e.Kind == artifact.OnCode {
		readFields(v.kv.Get(brokenTable, departureKey(code)), &revision)
	} else if row := v.kv.Get(namesTable, []byte(e.To)); e.Kind == artifact.OnName && row != nil {
		return v.leftAt(onCode(digestAt(row)))
	}
	return artifact.Revision(revision)
}

// bequeath gives the edges of some entries of one code, which have just been
// closed, to each valid entry that would have fallen with any of them.
func (tx *txn) bequeath(closed []closure) {
	if len(closed) == 0 {
		return
	}
	var edges []artifact.Edge
	heirs := tx.newFall()
	for _, c := range closed {
		r := tx.record(c.place)
		edges = append(append(edges, edgesOf(&r)...), tx.bequests(c.place.serial)...)
		heirs.breakEdge(artifact.Edge{Kind: artifact.OnEntry, To: r.ID().String()}, -1)
	}
	edges = slices.DeleteFunc(artifact.JoinEdges(edges), func(e artifact.Edge) bool {
		id, _ := artifact.ParseDigest(e.To)
		return e.Kind == artifact.OnEntry && !tx.hasEntry(id) // its edges are among these
	})
	if len(edges) > 1 { // or there is only the one to their own code, whose dependents fall with it anyway
		heirs.breakEdge(onCode(closed[0].place.code), -1)
		revision := tx.revise()
		tx.kv.Put(brokenTable, departureKey(closed[0].place.code), appendFields(nil, &revision))
	}
	if len(edges)*len(heirs.fallen) > maxBequests {
		tx.bringDown(heirs.spread())
		return
	}
	for _, e := range edges {
		for i, heir := range heirs.fallen {
			if serial := heirs.serials[i]; tx.kv.Get(backedgesTable, backedgeKey(e, serial)) == nil {
				tx.kv.Put(backedgesTable, backedgeKey(e, serial), slices.Concat(heir.Code[:], heir.Entry[:]))
				tx.kv.Put(bequestsTable, append(ordered(serial), edgeKey(e)...), encode(e))
			}
		}
	}
}
