package store

import (
	"errors"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const headTable kv.Table = "head" // one row

// head is the row that describes the state as a whole.
type head struct {
	history   storeapi.ID
	revision  int64 // of the last change that had an effect
	base      int64 // revision minus index; a restore raises it
	clock     int64 // the latest time of any change, in Unix milliseconds
	serial    int64 // orders entries, inline blobs and lists of chunks
	restoring int64 // the session of an unfinished restore, or 0
	usage     artifact.Usage
	periods   periods

	ownersCounted int64 // 1 once ownersTable and usageTable are complete
}

func (h *head) fields() []*int64 {
	u := &h.usage
	return []*int64{&h.revision, &h.base, &h.clock, &h.serial, &h.restoring, &u.Codes, &u.Entries, &u.Objects, &u.Blobs, &u.Bytes}
}

// fieldsAt returns the fields that the row has at a version.
func (h *head) fieldsAt(version storeapi.Version) []*int64 {
	if version < storeapi.Version2 {
		return h.fields()
	}
	return append(h.fields(), &h.periods.number, &h.periods.began, &h.periods.slot, &h.ownersCounted)
}

func parseHead(row []byte) (h head) {
	readFields(row[copy(h.history[:], row):], h.fieldsAt(storeapi.Latest)...)
	return h
}

// A view implements [storeapi.View].
type view struct {
	kv   scopedRows
	head head
}

func newView(tx *kv.Tx) view {
	return view{kv: scopedRows{Tx: tx}, head: parseHead(tx.Get(headTable, []byte(headTable)))}
}

func (v *view) Cursor() artifact.Cursor {
	cursor := artifact.Cursor{Revision: artifact.Revision(v.head.revision)}
	if v.head.history != (storeapi.ID{}) {
		cursor.History = artifact.History(v.head.history.String())
	}
	return cursor
}

func (v *view) Usage() artifact.Usage { return v.head.usage }

func (s *replica) View(read func(storeapi.View) error) error {
	return s.view(func(v *view) error {
		if err := v.checkNotRestoring(); err != nil {
			return err
		}
		return read(v)
	})
}

func (s *replica) Status() (artifact.Status, error) {
	return query(s, func(v *view) artifact.Status {
		cursor, bucket := v.Cursor(), v.Bucket()
		return artifact.Status{
			History: cursor.History, Revision: cursor.Revision, Usage: v.Usage(), Version: int(v.Version()),
			Bucket: bucket.URL, BucketLacks: max(bucket.Unplaced, 0), // a restore counts them only at its end
		}
	})
}

// view is like [replica.View], but works during a restore too.
func (s *replica) view(read func(*view) error) error {
	if err := s.Err(); err != nil {
		return err
	}
	return s.failIfDamaged(s.db.View(func(tx *kv.Tx) error {
		v := newView(tx)
		return read(&v)
	}))
}

// query is [replica.view] for a read that returns a value, and fails only if the store has.
func query[T any](s *replica, read func(*view) T) (result T, err error) {
	err = s.view(func(v *view) error {
		result = read(v)
		return nil
	})
	return result, err
}

func (v *view) checkNotRestoring() error {
	if v.head.restoring != 0 {
		return artifact.Refuse(artifact.Conflict, "a restore is unfinished: wait for it, or run it again if it was interrupted")
	}
	return nil
}

// A txn implements [storeapi.Tx].
type txn struct {
	view
	change    storeapi.Change
	dropped   []artifact.Digest  // files that lost their record
	suspected []artifact.Blob    // files whose placement has become suspect
	emitted   [len(feeds)]uint32 // events so far, by feed

	firstSerial int64 // serials above it were given out by this change

	charges          map[account]usageRecord // not yet in usageTable
	addedToCodes     int64                   // bytes that its scope's codes have gained
	addedUnevictable bool                    // some of those are in a source, or in an entry that is never evicted
	namedSource      int64                   // bytes of the source of a code that has got its first name
}

// now returns the time of the change. It never goes backwards, so it stands still after a leader whose clock was ahead.
func (tx *txn) now() time.Time { return time.UnixMilli(tx.head.clock) }

// changeTime is the proposer's clock. Unlike [txn.now], it may go backwards.
func (tx *txn) changeTime() time.Time { return tx.change.Time.UTC() }

// takeRevision marks the change as one that has an effect, and returns its revision.
func (tx *txn) takeRevision() int64 {
	tx.head.revision = tx.head.base + int64(tx.change.Index)
	return tx.head.revision
}

func (tx *txn) Revised() bool { return tx.head.revision == tx.head.base+int64(tx.change.Index) }

func (tx *txn) nextSerial() int64 {
	tx.head.serial++
	return tx.head.serial
}

func (s *replica) Apply(change storeapi.Change, do func(storeapi.Tx) (any, error)) (storeapi.Outcome, error) {
	outcomes, err := s.ApplyAll([]storeapi.Change{change}, func(_ int, tx storeapi.Tx) (any, error) { return do(tx) })
	return outcomes[0], err
}

func (s *replica) ApplyAll(changes []storeapi.Change, do func(i int, tx storeapi.Tx) (any, error)) ([]storeapi.Outcome, error) {
	outcomes := make([]storeapi.Outcome, len(changes))
	if err := s.beforeChange(); err != nil {
		return outcomes, err
	}
	var emitted [len(feeds)]bool
	s.files.mu.Lock()
	err := s.db.Update(func(rows *kv.Tx) (err error) {
		for i, change := range changes {
			if change.Index <= rows.Head().Index {
				continue
			}
			tx := &txn{change: change}
			outcomes[i], err = tx.run(rows, func(tx *txn) (any, error) { return do(i, tx) })
			if err == nil && outcomes[i].Refusal == nil {
				err = s.installPayload(tx)
			}
			if err != nil {
				return err
			}
			for feed, count := range tx.emitted {
				emitted[feed] = emitted[feed] || count > 0
			}
		}
		return nil
	})
	if err != nil {
		s.fail(err) // before the unlock, so that no flush cleans up after the abandoned changes
	}
	s.files.mu.Unlock()
	if err != nil {
		return outcomes, err
	}
	s.advanced.wake()
	for feed := range emitted {
		if emitted[feed] {
			s.feeds[feed].wake()
		}
	}
	return outcomes, s.afterChange()
}

// run applies one change. A refusal undoes its writes, but still advances the index and is recorded.
func (tx *txn) run(rows *kv.Tx, do func(*txn) (any, error)) (storeapi.Outcome, error) {
	rows.Savepoint()
	tx.begin(rows)
	outcome, answered := tx.earlierOutcome()
	if !answered {
		tx.countOwners()
		var value any
		oldSources, err := tx.renewBlobs()
		if err == nil {
			value, err = do(tx)
		}
		if err == nil {
			tx.release(freeNow, oldSources...)
			tx.writeCharges()
			err = tx.checkCodesFit()
		}
		if err == nil {
			err = tx.placeFiles()
		}
		switch {
		case errors.As(err, &outcome.Refusal):
			rows.Discard()
			tx.begin(rows)
		case err != nil:
			return outcome, err
		case value != nil:
			outcome.Value = encode(value)
		}
		outcome.Revision = artifact.Revision(tx.head.revision)
		tx.recordOutcome(outcome)
	}
	rows.Put(headTable, []byte(headTable), appendFields(tx.head.history[:], tx.head.fieldsAt(tx.Version())...))
	rows.SetIndex(tx.change.Index)
	return outcome, nil
}

func (tx *txn) begin(rows *kv.Tx) {
	*tx = txn{view: newView(rows), change: tx.change}
	tx.kv.scope, tx.firstSerial = tx.change.Scopes.Own(), tx.head.serial
	tx.head.clock = max(tx.head.clock, tx.change.Time.UnixMilli())
	tx.advancePeriod()
	if tx.head.history == (storeapi.ID{}) {
		tx.head.history = tx.change.Request
	}
}
