package storeapi

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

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

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// A Change is all that a write may depend on, besides the state and its own arguments.
type Change struct {
	Index   uint64    // a change whose index is not above the store's is skipped
	Request ID        // a recently applied request gets its old outcome, and is not applied again
	Time    time.Time // the proposer's clock
	Arrived Period    // when the request reached a node, or earlier; 0 means now
	Payload Payload
	Actor   artifact.Actor
	Scopes  Scopes // it is applied in the first, and its writer has read through all
}

// An Outcome is the result of a change.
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

// A NotAppliedError ends a write that was not applied and never will be, so its upload
// can be deleted. After any other error, the write may still commit.
type NotAppliedError struct{ Err error }

func (e NotAppliedError) Error() string { return e.Err.Error() }
func (e NotAppliedError) Unwrap() error { return e.Err }

// A Payload is the blobs that come with a change.
type Payload struct {
	Inline []Inline
	Upload ID              // deleted once the change has succeeded
	Files  []artifact.Blob // staged in Upload, and durable on enough replicas or in the bucket
	Placed []Placement     // with a bucket, one for each of Files
	Lists  []ChunkList     // of large blobs, which are either in Files or have sources; only from [Version2]
}

// A ChunkList is a blob with its encoded [chunks.List]. The writer has compared each chunk with its source.
type ChunkList struct {
	artifact.Blob
	Encoded []byte
}

// An Inline is a blob that is small enough to travel inside a change.
type Inline struct {
	artifact.Blob
	Stored []byte // compressed if shorter than Size
}

// A RestoreStep is one change of a restore. A backup goes in through ordinary
// changes, so that replicas need nothing special; from the first step to the
// last the store refuses everything else.
type RestoreStep struct {
	Session int64  `json:"session"` // a later restore takes over from an interrupted one
	Action  string `json:"action"`
	Rows    []byte `json:"rows,omitempty"`
	// SavedIndex marks the restore of an index that was saved in the bucket, not of a backup.
	SavedIndex bool `json:"saved_index,omitzero" since:"2"`
}

// A Trail is a part of the audit log that is trimmed separately, so that a
// writer cannot push an administrator's records out.
type Trail byte

// The trails.
const (
	EntryTrail Trail = iota
	AdminTrail
)
