package store

import (
	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// What a job publishes is a cache, whatever its kind: a later job can compile it again. So it
// may be evicted, and its code and name go with the last entry. A job's entry has an origin,
// or is a PyTorch frame from a client or a cluster that knew no origins.

const frameLanguage = "torch-frame"

// migrationsTable has a row for each change to older rows that is done. A restore clears it.
const migrationsTable kv.Table = "migrations" // name → nothing

const framesMigration = "evictable-frames"

func (v *view) code(hash artifact.Digest) artifact.Code {
	code, _ := lookup[artifact.Code](v, codesTable, hash[:])
	return code
}

// isFrame reports whether a code's entries count as a job's even without an origin.
func (v *view) isFrame(code artifact.Digest) bool {
	return v.Version() >= storeapi.Version2 && v.code(code).Language == frameLanguage
}

func (v *view) isFromJob(e *artifact.Entry) bool { return !e.Origin.IsZero() || v.isFrame(e.Code) }

// framesNeedStamps reports whether there may be frames from version 1, which recencyTable does not list.
func (v *view) framesNeedStamps() bool {
	return v.Version() >= storeapi.Version2 && !v.hasRows(migrationsTable, []byte(framesMigration))
}

// stampFrames makes the frames from version 1 evictable, as last used when they were published.
// Those that have been read since the upgrade have their stamps from [txn.Touch].
func (tx *txn) stampFrames() {
	for key := range tx.kv.Scan(codesTable, nil, nil) {
		if !tx.isFrame(digestAt(key)) {
			continue
		}
		for _, id := range tx.validEntries(digestAt(key)) {
			if loc, _ := tx.locate(id); loc.lastUsed == 0 {
				tx.stampEntry(id, loc, writeStamp(int64(tx.record(loc).Published)))
			}
		}
	}
	tx.kv.Put(migrationsTable, []byte(framesMigration), nil)
}

// dropJobCode removes a job's code, with its names, if it has no entry left and nothing else needs it.
func (tx *txn) dropJobCode(code artifact.Digest) {
	s := tx.settings(code)
	configured := s.Strategy != (artifact.Strategy{}) || len(s.Depends) > 0 || tx.isInHistory(code)
	if configured || tx.hasRows(entriesTable, code[:]) || len(tx.code(code).Source) > 0 {
		return
	}
	for _, name := range tx.NamesOf(code) {
		// Dependents keep the name, since pointing it at other code must still invalidate them.
		if tx.hasRows(backedgesTable, tx.here(onName(name)).key()) {
			continue
		}
		tx.putInvalidation(edgeKey(onName(name)), tx.takeRevision()) // refuses a dependent that is being compiled
		tx.dropName(name, code)
	}
	tx.dropCodeIfUnused(code, freeNow)
}
