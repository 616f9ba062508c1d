package store

import (
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// An entry that is reset or invalidated is only closed. It keeps its rows and
// blobs for [artifact.Retention], so that a job pinned to a revision still sees it.
const (
	closedTable   kv.Table = "closed"    // an entry's serial → revision, cause
	oldNamesTable kv.Table = "old-names" // name, 0, the revision that moved it → the code before
	expiryTable   kv.Table = "expiry"    // serial → expiry
	horizonTable  kv.Table = "horizon"   // the oldest revision that can still be pinned; see also skippedKey
)

// expiryBatch bounds the entries in one row of the expiry table, and so in one pruning.
const expiryBatch = 2048

// An expiry lists what one change made history of.
type expiry struct {
	Time     int64    `json:"time"`
	Revision int64    `json:"revision"`
	Entries  [][]byte `json:"entries,omitempty"` // keys of the entries table
	Name     []byte   `json:"name,omitempty"`    // a key of the old names table
}

type closure struct {
	place entryPlace
	cause string // completes "... at revision N"
}

func (v *view) isClosed(serial int64) bool { return v.kv.Get(closedTable, ordered(serial)) != nil }

// closeEntry ends the range of revisions over which a valid entry is valid.
func (tx *txn) closeEntry(c closure) {
	tx.kv.Put(closedTable, ordered(c.place.serial), append(ordered(tx.revise()), c.cause...))
	tx.kv.Delete(validTable, c.place.key())
	tx.head.usage.Entries--
}

// closeEntries closes valid entries, and has them dropped once their retention is over.
func (tx *txn) closeEntries(closures []closure) {
	for batch := range slices.Chunk(closures, expiryBatch) {
		var keys [][]byte
		for _, c := range batch {
			tx.closeEntry(c)
			keys = append(keys, c.place.key())
		}
		tx.expireLater(expiry{Entries: keys})
	}
}

func (tx *txn) expireLater(e expiry) {
	e.Time, e.Revision = tx.head.clock, tx.revise()
	tx.kv.Put(expiryTable, ordered(tx.nextSerial()), encode(e))
}

func oldNameKey(name string, revision int64) []byte {
	return append([]byte(name+"\x00"), ordered(revision)...)
}

// retireName records, for those who pin a revision, that a name is leaving a code.
func (tx *txn) retireName(name string, old artifact.Digest) {
	key := oldNameKey(name, tx.revise())
	tx.kv.Put(oldNamesTable, key, old[:])
	tx.expireLater(expiry{Name: key})
}

func (v *view) Timeline(ref string, at artifact.Revision) (*artifact.State, error) {
	cursor := v.Cursor()
	if err := v.checkPin(at); err != nil {
		return nil, err
	}
	code, err := v.resolveAt(ref, at)
	if err != nil {
		return nil, err
	}
	if !v.hasCode(code) {
		return &artifact.State{History: cursor.History, Revision: cursor.Revision, Invalidated: v.brokenAt(onCode(code))}, nil
	}
	state, err := v.outline(code)
	if err != nil {
		return nil, err
	}
	for key, row := range v.kv.Scan(entriesTable, code[:], nil) {
		r := decode[artifact.Record](row)
		if closed := v.kv.Get(closedTable, ordered(placeAt(key).serial)); closed != nil {
			r.Closed, r.Cause = artifact.Revision(numberAt(closed)), string(closed[8:])
		}
		state.Entries = append(state.Entries, r)
	}
	return state, nil
}

// checkPin refuses a revision whose names and entries the store cannot give.
func (v *view) checkPin(at artifact.Revision) error {
	var horizon, skipped int64
	readFields(v.kv.Get(horizonTable, []byte(horizonTable)), &horizon)
	readFields(v.kv.Get(horizonTable, []byte(skippedKey)), &skipped)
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

func (v *view) resolveAt(ref string, at artifact.Revision) (artifact.Digest, error) {
	if code, err := artifact.ParseDigest(ref); err == nil {
		return code, nil
	}
	if at != 0 {
		for _, row := range v.kv.Scan(oldNamesTable, []byte(ref+"\x00"), oldNameKey(ref, int64(at)+1)) {
			return digestAt(row), nil
		}
	}
	return v.Resolve(ref)
}

// expired reports whether anything became history at or before a time.
func (v *view) expired(before time.Time) bool {
	for _, row := range v.kv.Scan(expiryTable, nil, nil) {
		return decode[expiry](row).Time <= before.UnixMilli()
	}
	return false
}

func (tx *txn) Expire(age time.Duration, limit int) (dropped int, err error) {
	if err := tx.usable(); err != nil {
		return 0, err
	}
	for key, row := range tx.kv.Scan(expiryTable, nil, nil) {
		e := decode[expiry](row)
		if e.Time > tx.now().Add(-age).UnixMilli() || limit > 0 && dropped >= limit {
			break
		}
		for _, entryKey := range e.Entries {
			if tx.dropClosed(placeAt(entryKey), linger) {
				dropped++
			}
		}
		if e.Name != nil {
			tx.kv.Delete(oldNamesTable, e.Name)
		}
		tx.revise()
		tx.kv.Delete(expiryTable, key)
		tx.kv.Put(horizonTable, []byte(horizonTable), appendFields(nil, &e.Revision))
	}
	return dropped, nil
}

// dropClosed removes a closed entry, unless it has been evicted already.
func (tx *txn) dropClosed(place entryPlace, then fate) bool {
	if !tx.isClosed(place.serial) {
		return false
	}
	row := tx.kv.Get(entriesTable, place.key())
	r := decode[artifact.Record](row)
	id := r.ID()
	if latest, _ := tx.place(id); latest.serial == place.serial { // or its ID has been published again since
		tx.restamp(entryItem(id), latest.used, 0)
		tx.kv.Delete(entryIDsTable, id[:])
	}
	tx.kv.Delete(closedTable, ordered(place.serial))
	tx.unlink(&r, place.serial)
	tx.kv.Delete(entriesTable, place.key())
	tx.release(then, r.Blobs()...)
	tx.head.usage.Bytes -= int64(len(row))
	return true
}
