package store

import "time"

// A restore or a recovery may lose the latest revisions, and a job may still be
// pinned to one of them. So that no number is used twice, the new history starts
// at the time in microseconds: no store makes a million changes a second, and the
// number stays below 2^53, where JSON is exact.

// skippedKey is the row of the horizon table that has the last revision before the present history.
const skippedKey = "skipped"

// lastSkipped returns the revision after which a new history starts, given the last one known.
func lastSkipped(known int64, now time.Time) int64 { return max(known, now.UnixMicro()) }

func (tx *txn) SkipRevisions() {
	skipped := lastSkipped(tx.head.revision, tx.change.Time)
	tx.head.base = max(tx.head.base, skipped+1-int64(tx.change.Index))
	tx.putNumber(horizonTable, []byte(skippedKey), skipped)
	tx.takeRevision()
}

// skipRevisions is SkipRevisions for a restore. It edits the backup's head row and adds to
// its last batch of rows, so that a node of any release reaches the same state from them.
func (s *replica) skipRevisions(headRow, rows []byte) (newHeadRow, newRows []byte) {
	h := parseHead(headRow)
	present, _ := s.Status() // a store that has failed refuses the next step
	h.revision = lastSkipped(max(h.revision, int64(present.Revision)), time.Now())
	return appendFields(h.history[:], h.fields()...), appendRow(rows, horizonTable, []byte(skippedKey), appendFields(nil, &h.revision))
}

func (tx *txn) NewHistory() {
	tx.head.history = tx.change.Request
	tx.takeRevision()
	for feed := range tx.emitted {
		tx.emitted[feed]++ // wakes the watchers, who then resync
	}
}
