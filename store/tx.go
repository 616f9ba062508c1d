package store

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const headTable kv.Table = "head" // one row

// An ID names a request or an upload.
type ID [16]byte

// NewID returns a random ID. It starts with the time, so that IDs made
// together are neighbours in the database.
func NewID() (id ID) {
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16)
	_, _ = rand.Read(id[6:]) // never fails
	return id
}

// ParseID reads the 32 hexadecimal digits of an ID.
func ParseID(s string) (ID, error) {
	raw, err := hex.DecodeString(s)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, artifact.Refuse(artifact.Invalid, "an ID has 32 hexadecimal digits")
	}
	return ID(raw), nil
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// head is the row that describes the state as a whole.
type head struct {
	history   ID
	revision  int64 // of the last change that had an effect
	base      int64 // revision minus index; a restore raises it
	clock     int64 // the latest time of any change, in Unix milliseconds
	serial    int64 // orders entries and inline blobs
	restoring int64 // the session of an unfinished restore, or 0
	usage     artifact.Usage
}

func (h *head) fields() []*int64 {
	u := &h.usage
	return []*int64{&h.revision, &h.base, &h.clock, &h.serial, &h.restoring, &u.Codes, &u.Entries, &u.Objects, &u.Blobs, &u.Bytes}
}

func parseHead(row []byte) (h head) {
	readFields(row[copy(h.history[:], row):], h.fields()...)
	return h
}

// A View is the state at one moment. It must not be kept across network I/O.
type View struct {
	kv   *kv.Tx
	head head
}

func newView(tx *kv.Tx) View {
	return View{kv: tx, head: parseHead(tx.Get(headTable, []byte(headTable)))}
}

// Cursor returns the history and revision of the view.
func (v *View) Cursor() artifact.Cursor {
	cursor := artifact.Cursor{Revision: artifact.Revision(v.head.revision)}
	if v.head.history != (ID{}) {
		cursor.History = artifact.History(v.head.history.String())
	}
	return cursor
}

// Usage counts what the store holds.
func (v *View) Usage() artifact.Usage { return v.head.usage }

// Read calls read with the present state.
func Read[T any](s *Store, read func(*View) (T, error)) (result T, err error) {
	err = s.view(func(v *View) (err error) {
		if err = v.usable(); err == nil {
			result, err = read(v)
		}
		return err
	})
	return result, err
}

// Status returns the store's cursor and usage, even during a restore.
func (s *Store) Status() (status artifact.Status, err error) {
	err = s.view(func(v *View) error {
		cursor := v.Cursor()
		status = artifact.Status{History: cursor.History, Revision: cursor.Revision, Usage: v.Usage()}
		return nil
	})
	return status, err
}

func (s *Store) view(read func(*View) error) error {
	if err := s.Err(); err != nil {
		return err
	}
	return s.check(s.db.View(func(tx *kv.Tx) error {
		v := newView(tx)
		return read(&v)
	}))
}

func (v *View) usable() error {
	if v.head.restoring != 0 {
		return artifact.Refuse(artifact.Conflict, "a restore is unfinished: wait for it, or run it again if it was interrupted")
	}
	return nil
}

// A Change is all that a write may depend on, besides the state and its own arguments.
type Change struct {
	Index   uint64    // a change whose index is not above the store's is skipped
	Request ID        // a request that was applied lately is answered, not repeated
	Time    time.Time // the proposer's clock
	Payload Payload
	Actor   artifact.Actor
}

// An Outcome is what a change came to.
type Outcome struct {
	Revision artifact.Revision `json:"revision"`
	Value    json.RawMessage   `json:"value,omitempty"`
	Refusal  *artifact.Refusal `json:"refusal,omitempty"`
}

// Result returns the outcome's refusal, or else decodes its value into value, which may be nil.
func (o Outcome) Result(value any) error {
	if o.Refusal != nil {
		return o.Refusal
	}
	if value == nil || o.Value == nil {
		return nil
	}
	return json.Unmarshal(o.Value, value)
}

// A Tx is a change in progress.
type Tx struct {
	View
	change  Change
	offered map[artifact.Digest]offer
	dropped []artifact.Digest // files that lost their record
	emitted [len(feeds)]uint32

	firstSerial int64 // serials above it were given out by this change
}

// Now returns the time of the change. It never goes backwards.
func (tx *Tx) Now() time.Time { return time.UnixMilli(tx.head.clock) }

// revise marks the change as one that has an effect, and returns its revision.
func (tx *Tx) revise() int64 {
	tx.head.revision = tx.head.base + int64(tx.change.Index)
	return tx.head.revision
}

func (tx *Tx) nextSerial() int64 {
	tx.head.serial++
	return tx.head.serial
}

// Apply runs do as one atomic change. If do returns an [*artifact.Refusal], its
// writes are undone and the outcome says so. Any other error fails the store,
// since a replica that skipped a change would differ from the rest.
func (s *Store) Apply(change Change, do func(*Tx) (any, error)) (Outcome, error) {
	outcomes, err := s.ApplyAll([]Change{change}, func(_ int, tx *Tx) (any, error) { return do(tx) })
	return outcomes[0], err
}

// ApplyAll is [Store.Apply] for each change in turn, but quicker. Readers see them all at once.
func (s *Store) ApplyAll(changes []Change, do func(i int, tx *Tx) (any, error)) ([]Outcome, error) {
	outcomes := make([]Outcome, len(changes))
	if err := s.Err(); err != nil {
		return outcomes, err
	}
	var emitted [len(feeds)]bool
	s.files.mu.Lock()
	err := s.db.Update(func(rows *kv.Tx) (err error) {
		for i, change := range changes {
			if change.Index <= rows.Head().Index {
				continue
			}
			tx := &Tx{change: change}
			if outcomes[i], err = tx.run(rows, func(tx *Tx) (any, error) { return do(i, tx) }); err != nil {
				return err
			}
			if outcomes[i].Refusal == nil {
				if err := s.settle(tx); err != nil {
					return err
				}
			}
			for feed, count := range tx.emitted {
				emitted[feed] = emitted[feed] || count > 0
			}
		}
		return nil
	})
	if err != nil {
		s.fail(err) // before a flush can act on what was settled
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

func (tx *Tx) run(rows *kv.Tx, do func(*Tx) (any, error)) (Outcome, error) {
	rows.Savepoint()
	tx.begin(rows)
	outcome, repeated := tx.recall()
	if !repeated {
		value, err := do(tx)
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
		tx.remember(outcome)
	}
	rows.Put(headTable, []byte(headTable), appendFields(tx.head.history[:], tx.head.fields()...))
	rows.SetIndex(tx.change.Index)
	return outcome, nil
}

func (tx *Tx) begin(rows *kv.Tx) {
	*tx = Tx{View: newView(rows), change: tx.change}
	tx.firstSerial = tx.head.serial
	tx.head.clock = max(tx.head.clock, tx.change.Time.UnixMilli())
	if tx.head.history == (ID{}) {
		tx.head.history = tx.change.Request
	}
}
