package store

import (
	"iter"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An edge leads from an entry to something that it depends on. A backedge is the
// same edge indexed by its target, so that an invalidation can find the dependents.
// An entry that was published through shared scopes has each of its edges in those too.
const (
	backedgesTable   kv.Table = "backedges" // scoped edge key, the dependent's serial → its code, its ID, its scope
	transferredTable kv.Table = "bequests"  // the dependent's serial, scoped edge key → an edge that its record lacks
)

// ownedBy is the implicit edge from every entry to its own code. An invalidation follows
// it only if the code is a root, so invalidating one entry leaves the code's others valid.
const ownedBy artifact.EdgeKind = "own"

// labelled is the implicit edge from an entry to the label of its origin. An invalidation
// follows it only if the name is a root, so moving the name leaves those entries valid.
const labelled artifact.EdgeKind = "label"

func onLabel(label string) artifact.Edge { return artifact.Edge{Kind: labelled, To: label} }

// maxTransferred bounds the edges that one transfer adds in its own scope, and again in all others.
// Above this limit the dependents are invalidated instead, which is safe and bounds the transaction.
const maxTransferred = 1 << 18

func edgeKey(e artifact.Edge) []byte {
	key := artifact.Sum([]byte(string(e.Kind) + " " + e.To))
	return key[:]
}

// A scopedEdge leads to something in one scope.
type scopedEdge struct {
	artifact.Edge
	Scope storeapi.Scope `json:"scope,omitempty"`
}

// here returns an edge in the view's scope.
func (v *view) here(e artifact.Edge) scopedEdge { return scopedEdge{e, v.kv.scope} }

func (e scopedEdge) key() []byte {
	return edgeKey(artifact.Edge{Kind: artifact.EdgeKind(scopePrefix(e.Scope)) + e.Kind, To: e.To})
}

func backedgeKey(e scopedEdge, serial int64) []byte { return append(e.key(), ordered(serial)...) }

func transferredKey(e scopedEdge, serial int64) []byte { return append(ordered(serial), e.key()...) }

// A dependent is an entry as a backedge names it.
type dependent struct {
	loc   entryLocation
	id    artifact.Digest
	scope storeapi.Scope
}

func (d *dependent) row() []byte { return slices.Concat(d.loc.code[:], d.id[:], []byte(d.scope)) }

// dependents yields the entries of any scope, valid or closed, that have an edge.
func (v *view) dependents(e scopedEdge) iter.Seq[dependent] {
	const size = len(artifact.Digest{})
	return func(yield func(dependent) bool) {
		for key, row := range v.kv.Scan(backedgesTable, e.key(), nil) {
			if !yield(dependent{entryLocation{code: digestAt(row), serial: numberAt(key[size:])}, digestAt(row[size:]), storeapi.Scope(row[2*size:])}) {
				return
			}
		}
	}
}

func edgeTo(kind artifact.EdgeKind, to artifact.Digest) artifact.Edge {
	return artifact.Edge{Kind: kind, To: to.String()}
}

func onCode(code artifact.Digest) artifact.Edge { return edgeTo(artifact.OnCode, code) }

// target returns the code hash or entry ID that an edge leads to.
func target(e artifact.Edge) artifact.Digest {
	digest, _ := artifact.ParseDigest(e.To) // storeapi.CheckEdges has passed it
	return digest
}

// public returns an edge as users see it. They know nothing of the implicit ones.
func public(e artifact.Edge) artifact.Edge {
	switch e.Kind {
	case ownedBy:
		e.Kind = artifact.OnCode
	case labelled:
		e.Kind = artifact.OnName
	}
	return e
}

func edgesOf(r *artifact.Record) []artifact.Edge {
	return artifact.JoinEdges(r.Edges, r.Inherited, []artifact.Edge{edgeTo(ownedBy, r.Code)})
}

func (tx *txn) addBackedges(r *artifact.Record, id artifact.Digest, serial int64) {
	d := dependent{entryLocation{code: r.Code, serial: serial}, id, tx.kv.scope}
	for _, e := range edgesOf(r) {
		tx.kv.Put(backedgesTable, backedgeKey(tx.here(e), serial), d.row())
	}
	for _, e := range tx.layers().layeredEdges(r) {
		tx.giveEdge(d, e)
	}
}

// layeredEdges returns the edges that a record has in each scope if it is published through shared ones, and otherwise none.
func (l *layers) layeredEdges(r *artifact.Record) (all []scopedEdge) {
	if len(l.scopes) == 1 {
		return nil
	}
	edges := edgesOf(r)
	for _, e := range edges { // one scope may have entries of the code that another's name stands for
		if code, named := l.codeNamed(e.To); named && e.Kind == artifact.OnName {
			edges = append(edges, onCode(code))
		}
	}
	for i, scope := range l.scopes {
		for _, e := range edges {
			all = append(all, scopedEdge{e, scope})
		}
		if i > 0 && r.Origin.Label != "" { // in its own scope, originsTable finds it
			all = append(all, scopedEdge{onLabel(r.Origin.Label), scope})
		}
	}
	return all
}

// giveEdge adds an edge to those of an entry's record.
func (tx *txn) giveEdge(d dependent, e scopedEdge) {
	if tx.kv.Get(backedgesTable, backedgeKey(e, d.loc.serial)) == nil {
		tx.kv.Put(backedgesTable, backedgeKey(e, d.loc.serial), d.row())
		tx.kv.Put(transferredTable, transferredKey(e, d.loc.serial), encode(e))
	}
}

func (tx *txn) removeBackedges(r *artifact.Record, serial int64) {
	for _, e := range edgesOf(r) {
		tx.kv.Delete(backedgesTable, backedgeKey(tx.here(e), serial))
	}
	for _, e := range tx.transferredEdges(serial) {
		tx.kv.Delete(backedgesTable, backedgeKey(e, serial))
		tx.kv.Delete(transferredTable, transferredKey(e, serial))
	}
}

// transferEdges keeps dependencies transitive when entries of one code have just been
// reset, replaced or evicted. That leaves their dependents valid, so each dependent takes
// over their edges: if A depends on B and B on C, invalidating C still reaches A without B.
func (tx *txn) transferEdges(closed []closing) {
	if len(closed) == 0 {
		return
	}
	edges := map[scopedEdge]bool{}
	code, dependents := closed[0].loc.code, tx.newInvalidation() // not propagated, so only the direct ones
	for _, c := range closed {
		r := tx.record(c.loc)
		for _, e := range edgesOf(&r) {
			edges[tx.here(e)] = true
		}
		for _, e := range tx.transferredEdges(c.loc.serial) {
			edges[e] = true
		}
		dependents.follow(edgeTo(artifact.OnEntry, r.ID()), isRoot)
	}
	maps.DeleteFunc(edges, func(e scopedEdge, _ bool) bool {
		isGone := e.Kind == artifact.OnEntry && !tx.in(e.Scope).hasEntry(target(e.Edge)) // then its edges are in the list
		return isGone || e.Kind == labelled
	})
	// The code's dependents do not need its ownedBy edges: they depend on the code already.
	for e := range edges {
		if e.Edge != edgeTo(ownedBy, code) {
			dependents.follow(onCode(code), isRoot)
			tx.putNumber(invalidatedTable, lastTransferKey(code), tx.takeRevision())
			break
		}
	}
	others := tx.newInvalidation() // counted apart, or another scope's writer could have this one's entries invalidated
	for _, d := range dependents.found {
		if d.scope != tx.kv.scope {
			others.add(d)
		}
	}
	if len(edges)*(len(dependents.found)-len(others.found)) > maxTransferred {
		tx.applyInvalidation(dependents.propagate())
		return
	} else if len(edges)*len(others.found) > maxTransferred {
		tx.applyInvalidation(others.propagate())
		dependents.found = slices.DeleteFunc(dependents.found, func(d invalidated) bool { return tx.isClosed(d.loc.serial) })
	}
	for e := range edges { // in any order, since each writes only its own rows
		for _, d := range dependents.found {
			tx.giveEdge(d.dependent, e)
		}
	}
}

func (v *view) transferredEdges(serial int64) (edges []scopedEdge) {
	for _, row := range v.kv.Scan(transferredTable, ordered(serial), nil) {
		edges = append(edges, decode[scopedEdge](row))
	}
	return edges
}

// lastTransferKey is the row of invalidatedTable with the revision of a code's last transfer.
// These rows are never deleted, so codes share 65,536 of them, by the start of their hash.
func lastTransferKey(code artifact.Digest) []byte {
	return edgeKey(artifact.Edge{Kind: "left", To: code.String()[:4]})
}

// lastTransfer returns the last revision at which the code that e leads to may have transferred
// edges, or 0. A compile that was running then had no entry yet, and so did not receive them.
func (v *view) lastTransfer(e artifact.Edge) artifact.Revision {
	code, isCode := target(e), e.Kind == artifact.OnCode
	if e.Kind == artifact.OnName {
		code, isCode = v.codeNamed(e.To)
	}
	if !isCode {
		return 0
	}
	return artifact.Revision(v.number(invalidatedTable, lastTransferKey(code)))
}
