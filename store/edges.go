package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An edge leads from an entry to something that it depends on. A backedge is the
// same edge indexed by its target, so that an invalidation can find the dependents.
const (
	backedgesTable   kv.Table = "backedges" // edge key, the dependent's serial → its code, its ID
	transferredTable kv.Table = "bequests"  // the dependent's serial, edge key → an edge that transferEdges gave it
)

// ownedBy is the implicit edge from every entry to its own code. An invalidation follows
// it only if the code is a root, so invalidating one entry leaves the code's others valid.
const ownedBy artifact.EdgeKind = "own"

// maxTransferred bounds the edges that one transfer adds. Above this limit the
// dependents are invalidated instead, which is safe and bounds the transaction.
const maxTransferred = 1 << 18

func edgeKey(e artifact.Edge) []byte {
	key := artifact.Sum([]byte(string(e.Kind) + " " + e.To))
	return key[:]
}

func backedgeKey(e artifact.Edge, serial int64) []byte { return append(edgeKey(e), ordered(serial)...) }

func transferredKey(e artifact.Edge, serial int64) []byte {
	return append(ordered(serial), edgeKey(e)...)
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

// public returns an edge as users see it. They know nothing of ownedBy.
func public(e artifact.Edge) artifact.Edge {
	if e.Kind == ownedBy {
		e.Kind = artifact.OnCode
	}
	return e
}

func edgesOf(r *artifact.Record) []artifact.Edge {
	return artifact.JoinEdges(r.Edges, r.Inherited, []artifact.Edge{edgeTo(ownedBy, r.Code)})
}

func (tx *txn) addBackedges(r *artifact.Record, id artifact.Digest, serial int64) {
	for _, e := range edgesOf(r) {
		tx.kv.Put(backedgesTable, backedgeKey(e, serial), slices.Concat(r.Code[:], id[:]))
	}
}

func (tx *txn) removeBackedges(r *artifact.Record, serial int64) {
	for _, e := range edgesOf(r) {
		tx.kv.Delete(backedgesTable, backedgeKey(e, serial))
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
	var edges []artifact.Edge
	code, dependents := closed[0].loc.code, tx.newInvalidation() // not propagated, so only the direct ones
	for _, c := range closed {
		r := tx.record(c.loc)
		edges = append(append(edges, edgesOf(&r)...), tx.transferredEdges(c.loc.serial)...)
		dependents.follow(edgeTo(artifact.OnEntry, r.ID()), isRoot)
	}
	edges = slices.DeleteFunc(artifact.JoinEdges(edges), func(e artifact.Edge) bool {
		return e.Kind == artifact.OnEntry && !tx.hasEntry(target(e)) // it has gone too, and its edges are in the list
	})
	// A single edge is the ownedBy one, which the code's dependents do not need: they depend on the code already.
	if len(edges) > 1 {
		dependents.follow(onCode(code), isRoot)
		tx.putNumber(invalidatedTable, lastTransferKey(code), tx.takeRevision())
	}
	if len(edges)*len(dependents.entries) > maxTransferred {
		tx.applyInvalidation(dependents.propagate())
		return
	}
	for _, e := range edges {
		for i, dependent := range dependents.entries {
			if serial := dependents.serials[i]; tx.kv.Get(backedgesTable, backedgeKey(e, serial)) == nil {
				tx.kv.Put(backedgesTable, backedgeKey(e, serial), slices.Concat(dependent.Code[:], dependent.Entry[:]))
				tx.kv.Put(transferredTable, transferredKey(e, serial), encode(e))
			}
		}
	}
}

func (v *view) transferredEdges(serial int64) (edges []artifact.Edge) {
	for _, row := range v.kv.Scan(transferredTable, ordered(serial), nil) {
		edges = append(edges, decode[artifact.Edge](row))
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
