package store

import (
	"iter"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An entry that is reset or invalidated is only closed. It keeps its rows and
// blobs for [artifact.Retention], so that a job pinned to a revision still sees it.
const (
	closedTable      kv.Table = "closed"    // an entry's serial → revision, cause
	oldNamesTable    kv.Table = "old-names" // name, 0, the revision that moved it → its row in namesTable before
	retirementsTable kv.Table = "expiry"    // serial → retirement
	horizonTable     kv.Table = "horizon"   // the oldest revision that can still be pinned; see also skippedKey
)

// retirementBatch bounds the entries in one retirement, since pruning drops a whole one at a time.
const retirementBatch = 2048

// A retirement lists the entries that one change closed, or the name that it moved, for [txn.Expire] to drop later.
type retirement struct {
	Time     int64          `json:"time"`
	Revision int64          `json:"revision"`
	Entries  [][]byte       `json:"entries,omitempty"` // keys of the entries table
	Name     []byte         `json:"name,omitempty"`    // a key of the old names table
	Scope    storeapi.Scope `json:"scope,omitempty"`
}

// A closing is a valid entry that is to be closed, and why.
type closing struct {
	loc   entryLocation
	cause string // completes "... at revision N"
}

func (v *view) isClosed(serial int64) bool { return v.kv.Get(closedTable, ordered(serial)) != nil }

// closeEntry makes a valid entry invalid from this revision on.
func (tx *txn) closeEntry(c closing) {
	tx.kv.Put(closedTable, ordered(c.loc.serial), append(ordered(tx.takeRevision()), c.cause...))
	tx.kv.Delete(validTable, c.loc.key())
	tx.countInCatalog(usageRecord{entries: -1})
}

// closeEntries closes valid entries, and has them dropped once their retention is over.
func (tx *txn) closeEntries(closings []closing) {
	for batch := range slices.Chunk(closings, retirementBatch) {
		var keys [][]byte
		for _, c := range batch {
			tx.closeEntry(c)
			keys = append(keys, c.loc.key())
		}
		tx.retire(retirement{Entries: keys})
	}
}

func (tx *txn) retire(e retirement) {
	e.Time, e.Revision, e.Scope = tx.head.clock, tx.takeRevision(), tx.kv.scope
	tx.kv.Put(retirementsTable, ordered(tx.nextSerial()), encode(e))
}

func oldNameKey(name string, revision int64) []byte {
	return append([]byte(name+"\x00"), ordered(revision)...)
}

// retireName records the code that a name pointed at until now, for reads at an earlier revision.
func (tx *txn) retireName(name string) {
	old := slices.Clone(tx.kv.Get(namesTable, []byte(name)))
	if old == nil { // only a shared scope has had it
		return
	}
	key := oldNameKey(name, tx.takeRevision())
	tx.kv.Put(oldNamesTable, key, old)
	tx.retire(retirement{Name: key})
}

func (v *view) Timeline(ref string, at artifact.Revision) (*artifact.State, error) {
	return v.alone().Timeline(ref, at)
}

// records yields the serial and record of a code's valid entries, and with withClosed of the others too, oldest first.
func (v *view) records(code artifact.Digest, withClosed bool) iter.Seq2[int64, artifact.Record] {
	table := validTable
	if withClosed {
		table = entriesTable
	}
	return func(yield func(int64, artifact.Record) bool) {
		for key := range v.kv.Scan(table, code[:], nil) {
			loc := locationAt(key)
			r := v.record(loc)
			if withClosed {
				r = v.withClosing(r, loc.serial)
			}
			if !yield(loc.serial, r) {
				return
			}
		}
	}
}

// withClosing adds to a record when and why it was closed, if it was.
func (v *view) withClosing(r artifact.Record, serial int64) artifact.Record {
	if closed := v.kv.Get(closedTable, ordered(serial)); closed != nil {
		r.Closed, r.Cause = artifact.Revision(numberAt(closed)), string(closed[8:])
	}
	return r
}

// checkPin refuses a revision whose names and entries the store cannot give.
func (v *view) checkPin(at artifact.Revision) error {
	horizon, skipped := v.number(horizonTable, []byte(horizonTable)), v.number(horizonTable, []byte(skippedKey))
	switch now := v.Cursor().Revision; {
	case at == 0:
	case at > now:
		return artifact.Refuse(artifact.Invalid, "revision %d is in the future: the store is at %d", at, now)
	case at <= artifact.Revision(skipped):
		return artifact.Refuse(artifact.Conflict, "revision %d is from before the store was restored or recovered: pin a new one, such as %d", at, now)
	case at < artifact.Revision(horizon):
		return artifact.Refuse(artifact.Conflict, "revision %d has expired: the oldest that can be pinned is %d", at, horizon)
	}
	return nil
}

// codeNamedAt is [view.codeNamed] as of a revision, or now if that is 0. since is when the name got that code, or 0 at
// version 1. If the scope lacked the name at the revision, the code is the first that it had afterwards.
func (v *view) codeNamedAt(name string, at artifact.Revision) (code artifact.Digest, since artifact.Revision, named bool) {
	row := v.kv.Get(namesTable, []byte(name))
	if at != 0 {
		for _, old := range v.kv.Scan(oldNamesTable, []byte(name+"\x00"), oldNameKey(name, int64(at)+1)) {
			row = old
			break
		}
	}
	var revision int64
	readFields(row[copy(code[:], row):], &revision)
	return code, artifact.Revision(revision), row != nil
}

// retiredBy reports whether anything was retired at or before a time.
func (v *view) retiredBy(before time.Time) bool {
	for _, row := range v.kv.Scan(retirementsTable, nil, nil) {
		return decode[retirement](row).Time <= before.UnixMilli()
	}
	return false
}

func (tx *txn) Expire(age time.Duration, limit int) (dropped int, err error) {
	if err := tx.checkNotRestoring(); err != nil {
		return 0, err
	}
	for key, row := range tx.kv.Scan(retirementsTable, nil, nil) {
		e := decode[retirement](row)
		if e.Time > tx.now().Add(-age).UnixMilli() || limit > 0 && dropped >= limit {
			break
		}
		tx.within(e.Scope, func() {
			for _, entryKey := range e.Entries {
				if tx.dropClosed(locationAt(entryKey), freeLater) {
					dropped++
				}
			}
			if e.Name != nil {
				tx.kv.Delete(oldNamesTable, e.Name)
			}
		})
		tx.takeRevision()
		tx.kv.Delete(retirementsTable, key)
		tx.putNumber(horizonTable, []byte(horizonTable), e.Revision)
	}
	return dropped, nil
}

// dropClosed removes a closed entry, unless it has been evicted already.
func (tx *txn) dropClosed(loc entryLocation, mode freeMode) bool {
	if !tx.isClosed(loc.serial) {
		return false
	}
	row := tx.kv.Get(entriesTable, loc.key())
	r := decode[artifact.Record](row)
	id := r.ID()
	if latest, _ := tx.locate(id); latest.serial == loc.serial { // otherwise a later entry has the ID, and these rows
		tx.setRecency(tx.entryItem(id), latest.lastUsed, 0)
		tx.kv.Delete(entryIDsTable, id[:])
	}
	tx.kv.Delete(closedTable, ordered(loc.serial))
	tx.removeBackedges(&r, loc.serial)
	tx.kv.Delete(entriesTable, loc.key())
	tx.releaseOwned(mode, r.Blobs()...)
	tx.countInCatalog(usageRecord{bytes: -int64(len(row))})
	for _, key := range originKeys(r.Origin, loc.serial) {
		tx.kv.Delete(originsTable, key)
	}
	if tx.isFromJob(&r.Entry) {
		tx.dropJobCode(loc.code)
	}
	return true
}
