package artifact

import (
	"io"
	"time"
)

// A Revision is the position of a change in a store's history.
type Revision uint64

// A History names one line of revisions. A restore or a recovery starts a new
// one, and revisions of different histories cannot be compared.
type History string

// A Publication is one atomic change: it stores a code, points a name at it and
// adds entries. Publishing the same thing again changes nothing.
type Publication struct {
	Code    Code    `json:"code"`
	Name    string  `json:"name,omitempty"`
	Entries []Entry `json:"entries,omitempty"`

	// Began is the revision that the compile saw. The entries are refused as
	// [Stale] if something that they depend on has been invalidated since.
	Began   Revision   `json:"began,omitempty"`
	Depends []Edge     `json:"depends,omitempty"` // inherited by these entries and all later ones of the code
	Frame   FrameState `json:"frame,omitempty"`   // added to the code's

	NameSignatures []Signature `json:"name_signatures,omitzero" since:"2"` // of Name for this code
}

// A BlobOpener gives the bytes of a blob that a publication names. A store calls
// it only for blobs that it lacks, and may call it more than once for each.
type BlobOpener func(Blob) (io.ReadCloser, error)

// A State is all that a store holds for one code, as of Revision.
type State struct {
	History  History  `json:"history"`
	Revision Revision `json:"revision"`
	Code     Code     `json:"code"`
	Names    []string `json:"names"`
	Entries  []Record `json:"entries"` // oldest first

	Strategy Strategy   `json:"strategy,omitzero"`
	Frame    FrameState `json:"frame,omitempty"`
	Depends  []Edge     `json:"depends,omitempty"` // what new entries inherit
	// Invalidated is the last revision that invalidated the code, one of its
	// entries or something in Depends.
	Invalidated Revision `json:"invalidated,omitempty"`
	// NameSignatures are by name. Names that pointed at the code earlier keep theirs.
	NameSignatures map[string][]Signature `json:"name_signatures,omitempty"`
}

// A Record is an entry as a store holds it.
type Record struct {
	Entry
	Published Revision  `json:"published"`
	Time      time.Time `json:"time,omitzero"`       // when it was published; zero if that was at cluster version 1
	Publisher string    `json:"publisher,omitempty"` // the name of the token, where there are tokens
	Inherited []Edge    `json:"inherited,omitempty"` // the code's Depends at that revision
	Closed    Revision  `json:"closed,omitempty"`    // the first revision without the entry; 0 while it is valid
	Cause     string    `json:"cause,omitempty"`     // why it was closed
	Scope     string    `json:"scope,omitempty"`     // the shared scope that has it; empty if the reader's own does
}

// A Summary is one line of a store's list of codes.
type Summary struct {
	Code        Digest   `json:"code"`
	Names       []string `json:"names"`
	Precompiled int      `json:"precompiled"`
	JIT         int      `json:"jit"`
	Bytes       int64    `json:"bytes"` // source and entries, each blob counted once

	Language string   `json:"language,omitempty"`
	Label    string   `json:"label,omitempty"` // of the newest entry that has one
	Jobs     []string `json:"jobs,omitempty"`  // that published its valid entries, sorted

	// These describe its newest valid entry.
	Time      time.Time `json:"time,omitzero"`
	Publisher string    `json:"publisher,omitempty"`
	Host      string    `json:"host,omitempty"`

	// These sum up what clients have reported as [Served].
	Hits         int64     `json:"hits,omitempty"`
	SecondsSaved float64   `json:"seconds_saved,omitempty"`
	LastHit      time.Time `json:"last_hit,omitzero"`
}

// A Status describes a cluster, or the embedded store as a cluster of one.
type Status struct {
	Leader   string   `json:"leader"`
	History  History  `json:"history"`
	Revision Revision `json:"revision"`
	Usage    Usage    `json:"usage"`
	Nodes    []Node   `json:"nodes"`
	// Version is the cluster version, which rises once every node speaks a later one.
	// A node that speaks only version 1 leaves it out.
	Version int `json:"version,omitempty"`
	// Bucket is the URL of the cluster's S3 tier, if it has one.
	Bucket string `json:"bucket,omitempty"`
	// BucketLacks counts the large blobs that have yet to be moved there, or that it has lost.
	BucketLacks int64 `json:"bucket_lacks,omitempty"`
}

// Usage counts what a store holds.
type Usage struct {
	Codes   int64 `json:"codes"`
	Entries int64 `json:"entries"`
	Objects int64 `json:"objects"`
	Blobs   int64 `json:"blobs"`
	Bytes   int64 `json:"bytes"` // what --max-size limits
}

// A Node is one member of a cluster.
type Node struct {
	ID       string   `json:"id"`
	Address  string   `json:"address"`
	Role     string   `json:"role"` // leader, follower, replica or embedded
	Revision Revision `json:"revision"`
	Problem  string   `json:"problem,omitempty"` // why the node is unreachable or unwell
	// Version is the latest cluster version that the node speaks. It is 0 if that is 1, or if the node did not answer.
	Version int `json:"version,omitempty"`
}

// A Cursor is a place in a store's stream of events.
type Cursor struct {
	History  History  `json:"history"`
	Revision Revision `json:"revision"`
}

// An Event is one change, as a watch reports it.
type Event struct {
	Cursor
	Kind      EventKind `json:"kind"`
	Code      Digest    `json:"code,omitzero"`
	Name      string    `json:"name,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Key       string    `json:"key,omitempty"`
	Scope     string    `json:"scope,omitempty"` // empty for the default scope
}

// An EventKind says what happened. Watchers should treat a kind that they do
// not know as a change to the event's code.
type EventKind string

// The kinds of event.
const (
	EventPublish EventKind = "publish" // Code is new, or has new entries or signatures
	EventName    EventKind = "name"    // Name now points at Code
	EventReset   EventKind = "reset"   // Code lost entries to a reset
	EventEvict   EventKind = "evict"   // Code lost an entry, or an object is gone, for lack of space
	EventPut     EventKind = "put"     // an object was written
	EventDelete  EventKind = "delete"  // an object was deleted, or Code was collected or removed; with Name, only that name was

	EventInvalidate EventKind = "invalidate" // Code, or some of its entries, was invalidated
	EventStrategy   EventKind = "strategy"   // Code has another strategy

	// EventResync says that events were missed, or that the history is another
	// one: forget everything and read it again.
	EventResync EventKind = "resync"
	// EventProgress says that every event up to its cursor has been delivered.
	EventProgress EventKind = "progress"
)

// A Backup describes a backup file: the moment it was taken, and what it holds.
type Backup struct {
	Cursor
	Usage Usage `json:"usage"`
	// Loss is empty unless the store had lost blobs. It then names them and their users, in lines for a person to read.
	Loss string `json:"loss,omitempty"`
}

// A Collection says what a garbage collection freed.
type Collection struct {
	Codes int   `json:"codes"`
	Blobs int   `json:"blobs"`
	Bytes int64 `json:"bytes"`
	// Problems names the nodes that could not give the space back yet.
	Problems []string `json:"problems,omitempty"`
}

// A Verification is the result of one node's check of all that it stores.
type Verification struct {
	Node     string   `json:"node"`
	Revision Revision `json:"revision"`
	Checksum string   `json:"checksum"` // of the whole state; equal on every node
	Blobs    int      `json:"blobs"`
	Bytes    int64    `json:"bytes"`
	Repaired int      `json:"repaired"`
	Problems []string `json:"problems"` // what is still wrong
}
