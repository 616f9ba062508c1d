package store

import (
	"os"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storeapi"
)

const (
	// lingerTime is how long an unused blob stays if nobody asks for a collection.
	lingerTime = time.Hour
	// pruneBatch bounds the rows of one table that one change prunes.
	pruneBatch = 2048
)

// unusedBlobs lists up to limit blobs that have had no reference since the given time.
func (v *view) unusedBlobs(since time.Time, limit int) (digests []artifact.Digest) {
	for key := range v.kv.Scan(unusedTable, nil, nil) {
		if len(digests) == limit || numberAt(key) > since.UnixMilli() {
			break
		}
		digests = append(digests, digestAt(key[8:]))
	}
	return digests
}

func (tx *txn) freeUnused(digests []artifact.Digest) int {
	for _, digest := range digests {
		record, _ := tx.blob(digest)
		tx.kv.Delete(unusedTable, record.unusedKey(digest))
		tx.dropBlob(digest, record)
	}
	return len(digests)
}

func (tx *txn) Collect() (freed artifact.Collection, err error) {
	if err := tx.usable(); err != nil {
		return freed, err
	}
	before := tx.head.usage.Bytes
	if _, err := tx.Expire(artifact.Retention, 0); err != nil {
		return freed, err
	}
	for key := range tx.kv.Scan(codesTable, nil, nil) {
		if tx.dropCodeIfBare(digestAt(key), linger) {
			freed.Codes++
		}
	}
	freed.Blobs = tx.freeUnused(tx.unusedBlobs(tx.now(), -1))
	freed.Bytes = before - tx.head.usage.Bytes
	return freed, nil
}

func (v *view) Prunable(now time.Time) bool {
	stale := len(v.staleRequests(now, 1)) + len(v.unusedBlobs(now.Add(-lingerTime), 1)) + len(v.expiredObjects(now, 1))
	for feed := range storeapi.Feed(len(feeds)) {
		stale += len(v.staleEvents(feed, now, 1))
	}
	return stale+len(v.staleLeases(now, 1)) > 0 || v.expired(now.Add(-artifact.Retention))
}

func (tx *txn) Prune() {
	if tx.usable() != nil {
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
	for _, key := range tx.expiredObjects(tx.now(), pruneBatch) {
		tx.dropObject(key, artifact.EventEvict)
	}
	_, _ = tx.Expire(artifact.Retention, pruneBatch) // fails only when the store is not usable
	tx.freeUnused(tx.unusedBlobs(tx.now().Add(-lingerTime), pruneBatch))
}

func (s *replica) Reclaim(compact bool) error {
	if err := s.Sweep(); err != nil {
		return err
	}
	if s.Room(s.db.Size()) != nil { // a compaction may not fit, and this needs no room
		if err := s.check(s.db.ReleaseFreePages()); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(s.path(damagedDir)); err != nil || !compact {
		return err
	}
	return noSpace(s.check(s.db.Compact()))
}
