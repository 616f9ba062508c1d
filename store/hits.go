package store

import (
	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// Only a stored code has a row here, and the row goes with it, so reports cannot grow the state.
const hitsTable kv.Table = "hits" // code hash → hitRecord

type hitRecord struct {
	storeapi.HitCount
	last int64 // in Unix milliseconds
}

func (r *hitRecord) fields() []*int64 { return []*int64{&r.Hits, &r.SavedMillis, &r.last} }

func (v *view) hits(code artifact.Digest) (r hitRecord) {
	readFields(v.kv.Get(hitsTable, code[:]), r.fields()...)
	return r
}

func (tx *txn) CountHits(code artifact.Digest, count storeapi.HitCount) {
	if tx.checkNotRestoring() != nil || !tx.HasCode(code) {
		return
	}
	r := hitRecord{tx.hits(code).Plus(count), tx.head.clock}
	tx.kv.Put(hitsTable, code[:], appendFields(nil, r.fields()...))
	tx.Touch(storeapi.CodeItem(code).In(tx.kv.scope), tx.Cursor().Revision)
}
