package store

import (
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	// unusedGrace is how long pruning keeps a blob that has no references. A collection does not wait.
	unusedGrace = time.Hour
	// pruneBatch bounds the rows of one table that one change prunes.
	pruneBatch = 2048
)

// freeUnused drops up to limit blobs that have had no reference since the given time, and counts them.
func (tx *txn) freeUnused(since time.Time, limit int) int {
	keys := tx.keysDue(unusedTable, since, limit)
	for _, key := range keys {
		digest := digestAt(key[8:])
		record, _ := tx.blob(digest)
		tx.endUnused(digest, record)
		tx.dropBlob(digest, record)
	}
	return len(keys)
}

// dropCodeIfUnused removes a code that has neither a name nor an entry, and is in no name's history.
func (tx *txn) dropCodeIfUnused(hash artifact.Digest, mode freeMode) bool {
	if !tx.HasCode(hash) || tx.hasRows(codeNamesTable, hash[:]) || tx.hasRows(entriesTable, hash[:]) || tx.isInHistory(hash) {
		return false
	}
	tx.dropCode(hash, mode)
	return true
}

// dropCode removes a stored code whose names and entries are gone.
func (tx *txn) dropCode(hash artifact.Digest, mode freeMode) {
	code := tx.code(hash)
	tx.kv.Delete(codesTable, hash[:])
	tx.kv.Delete(settingsTable, hash[:])
	tx.kv.Delete(hitsTable, hash[:])
	tx.dropSignaturesOfNames(hash)
	tx.releaseOwned(mode, sourceBlobs(&code)...)
	tx.countInCatalog(usageRecord{codes: -1})
	tx.emitCode(artifact.EventDelete, hash)
}

func (tx *txn) Collect() (freed artifact.Collection, err error) {
	before := tx.head.usage.Bytes
	if _, err := tx.Expire(artifact.Retention, 0); err != nil {
		return freed, err
	}
	for _, scope := range tx.scopesWith(codesTable) {
		tx.within(scope, func() {
			for key := range tx.kv.Scan(codesTable, nil, nil) {
				if tx.dropCodeIfUnused(digestAt(key), freeLater) {
					freed.Codes++
				}
			}
		})
	}
	blobs := tx.head.usage.Blobs
	tx.freeUnused(tx.now(), -1)
	freed.Blobs = int(blobs - tx.head.usage.Blobs) // with the sources that went with a composite
	freed.Bytes = before - tx.head.usage.Bytes
	return freed, nil
}

func (v *view) Prunable(now time.Time) bool {
	stale := len(v.staleRequests(now, 1)) + len(v.keysDue(unusedTable, now.Add(-unusedGrace), 1)) + len(v.keysDue(deadlinesTable, now, 1))
	for feed := range storeapi.Feed(len(feeds)) {
		stale += len(v.staleEvents(feed, now, 1))
	}
	return stale+len(v.staleLeases(now, 1)) > 0 || v.retiredBy(now.Add(-artifact.Retention))
}

func (tx *txn) Prune() {
	if tx.checkNotRestoring() != nil {
		return
	}
	for _, key := range tx.staleRequests(tx.now(), pruneBatch) {
		tx.kv.Delete(requestsTable, key)
	}
	for feed := range storeapi.Feed(len(feeds)) {
		tx.dropEvents(feed, tx.staleEvents(feed, tx.now(), pruneBatch))
	}
	for _, key := range tx.staleLeases(tx.now(), pruneBatch) {
		tx.kv.Delete(leasesTable, key)
	}
	for _, key := range tx.keysDue(deadlinesTable, tx.now(), pruneBatch) {
		tx.dropObject(objectKeyOf(itemAt(key)), artifact.EventEvict)
	}
	_, _ = tx.Expire(artifact.Retention, pruneBatch) // fails only during a restore
	tx.freeUnused(tx.now().Add(-unusedGrace), pruneBatch)
}
