// Package storeapi is all that the daemon and the embedded store can ask of
// package store: a [Store], a [View] to read it and a [Tx] to change it. It is
// declared here so that it can change between releases.
package storeapi

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/artifactd/artifactd/artifact"
)

// A Store is an open store. It is safe for concurrent use.
type Store interface {
	Uploads
	Viewer
	Tiered

	// Status returns the store's cursor and usage, even during a restore.
	Status() (status artifact.Status, err error)
	// Version returns the version of the state, even during a restore.
	Version() Version
	// Token returns the token whose secret has the given digest, even during a restore.
	Token(digest artifact.Digest) (token artifact.Token, found bool, err error)
	// Watch calls send with the feed's events in some scopes after since, in order, until ctx ends
	// or send fails. Each batch holds whole revisions and ends with a progress or
	// resync event, whose cursor is safe to resume from.
	Watch(ctx context.Context, feed Feed, since artifact.Cursor, send func([]artifact.Event) error, scopes ...Scope) error

	// Pack makes the payload for a publication out of an upload. If the upload
	// lacks something, the refusal lists it. Blobs of which this replica has lost
	// its copy count as missing, so that publishing again restores them. So do those that the scopes do not own.
	Pack(upload ID, p *artifact.Publication, scopes ...Scope) (Payload, error)
	// Apply runs do as one atomic change. If do returns an [*artifact.Refusal], its
	// writes are undone and the outcome says so. Any other error fails the store,
	// since a replica that skipped a change would differ from the rest.
	Apply(change Change, do func(Tx) (any, error)) (Outcome, error)
	// ApplyAll is [Store.Apply] for each change in turn, but quicker. Readers see them all at once.
	ApplyAll(changes []Change, do func(i int, tx Tx) (any, error)) ([]Outcome, error)
	// Index returns the index of the last change.
	Index() uint64
	// WaitFor returns once the change with the given index has been applied.
	WaitFor(ctx context.Context, index uint64) error
	// Period returns the current period. Before [Version2] it is always 1.
	Period() Period
	// Renew returns the current period if a request that arrived in the given
	// one is known not to have been applied. Otherwise it returns the given one.
	Renew(request ID, arrived Period) Period
	// Flush makes every change so far durable, and updates the blob files to match. On a full
	// disk a logged store refuses with [artifact.NoSpace], and keeps the changes for the next flush.
	Flush() error

	// OpenBlob opens this replica's copy of a blob. The reader checks bytes before
	// it returns them; on damage it sets the copy aside and fails with [ErrNoCopy].
	OpenBlob(digest artifact.Digest) (reader io.ReadSeekCloser, err error)
	// HasCopy reports whether this replica or the bucket has a copy of a blob, without reading a file.
	HasCopy(digest artifact.Digest) (has bool)
	// MissingBlobs lists the blobs for which HasCopy is false. The channel is
	// closed when there are more.
	MissingBlobs() ([]artifact.Blob, <-chan struct{}, error)
	// KnownMissing reports whether MissingBlobs would list a blob. It is quick for one that has not been found missing.
	KnownMissing(blob artifact.Blob) bool
	// Repair makes the bytes of r, if they are right, this replica's copy of a blob.
	Repair(blob artifact.Blob, r io.Reader) error
	// Repairs counts the damaged copies that [Store.Repair] has replaced since the store was opened.
	Repairs() int64
	// Scrub reads every row and hashes every blob. Damage to the database fails the
	// store; damage to a blob is repaired or reported.
	Scrub(ctx context.Context, how Scrub) (report artifact.Verification, err error)
	// Sweep deletes the files that crashes and abandoned uploads have left behind.
	// A replica must be up to date first, or it could delete copies that counted toward a quorum.
	Sweep() error
	// SweepUploads is the part of [Store.Sweep] that deletes abandoned uploads, which is quick.
	SweepUploads() error
	// Reclaim gives this replica's freed space back to the file system. With
	// compact it also rewrites the database, which never shrinks by itself. See
	// [Store.Sweep] for when that is safe.
	Reclaim(compact bool) error
	// DropUnused frees space on a replica that is too full to catch up. ask queries a replica
	// that is further ahead, and the blob files that it reports as unused are deleted.
	DropUnused(ask func([]artifact.Digest) (Unused, error)) error
	// RewriteDeleted makes the database and the folders again, if they have been
	// deleted while the store was open. The blobs that were lost are then missing.
	RewriteDeleted() (rewritten bool, err error)

	// WriteSnapshot writes the current state, without its blob files. It holds a
	// view throughout, so w should be a local file.
	WriteSnapshot(w io.Writer) error
	// LoadSnapshot replaces the state, whole or not at all, unless it is ahead of the
	// snapshot. One in an unknown format fails the store, which can then never catch up.
	LoadSnapshot(r io.Reader) error
	// Backup writes the current state and its blobs, while changes go on. copies may be nil.
	// If blobs are lost it writes a sound backup of the rest, and then refuses with [artifact.MissingBlobs].
	Backup(ctx context.Context, w io.Writer, copies Copies) error
	// Restore puts a backup into an empty store, under a new history. commit must
	// apply [Tx.Restore] with the step and the payload, and return its value. After a
	// failure, such as rows and blobs of over limit bytes, it tries to leave the store empty;
	// unless the backup itself is at fault, the store refuses other work until a restore ends.
	Restore(backup io.Reader, limit int64, commit func(RestoreStep, Payload) (more bool, err error)) (artifact.Backup, error)

	// Failed is closed once the store is damaged or cannot write. It then refuses everything.
	Failed() <-chan struct{}
	// Err returns why the store has failed, or nil.
	Err() error
	// Close flushes the store and closes it.
	Close() error
}

// A Viewer gives views of a store.
type Viewer interface {
	// View calls read with the current state, and refuses during a restore.
	View(read func(View) error) error
}

// Read is [Viewer.View] for a function with a result.
func Read[T any](s Viewer, read func(View) (T, error)) (result T, err error) {
	err = s.View(func(v View) (err error) {
		result, err = read(v)
		return err
	})
	return result, err
}

// Satisfies reports whether the current state meets a condition. A store that cannot be read meets none.
func Satisfies(s Viewer, condition func(View) bool) bool {
	met, _ := Read(s, func(v View) (bool, error) { return condition(v), nil })
	return met
}

// Uploads is the part of a store's folder where blobs wait for the change that
// names them. It needs no lock on the store.
type Uploads interface {
	// CheckSpace refuses if writing size more bytes would leave the disk nearly full.
	// The cached files that an upload would evict count as free.
	CheckSpace(size int64) error
	// Stage durably adds the bytes of r to an upload. They must have the digest
	// want, unless that is zero.
	Stage(upload ID, want artifact.Digest, r io.Reader) (artifact.Blob, error)
	// PackStream reads r into a payload of one blob. size is r's length, or -1.
	PackStream(r io.Reader, size int64) (Payload, artifact.Blob, error)
	// OpenStaged opens a blob of an upload.
	OpenStaged(upload ID, blob artifact.Blob) (io.ReadSeekCloser, error)
	// Abandon deletes an upload that no change names or ever will.
	Abandon(upload ID)
	// Scratch returns a temporary file, on the store's disk if that has room, which vanishes when closed.
	Scratch() (*os.File, error)
}

// DatabaseFile is the name of the database in a store's folder.
const DatabaseFile = "state.db"

// ErrDamaged is matched by errors about a database that fails its checks.
var ErrDamaged = errors.New("the database is damaged")

// ErrNoCopy is matched when a blob is in the store but this replica has no good
// copy of it. [Store.Repair] takes one from elsewhere.
var ErrNoCopy = errors.New("no good copy here")

// A FrameReader is an open blob that can give parts of itself as they are stored, with no need to compress them again.
type FrameReader interface {
	// ReadFrame consumes the next size bytes, and puts a checked zstd frame of them in p[:length].
	// If it has no such frame, for any reason, it returns zeros and the caller must use Read.
	ReadFrame(p []byte) (length, size int)
}

// ErrLost is matched when every member has answered, and none has a good copy of a blob.
var ErrLost = errors.New("no node has a good copy")

// A Feed is one stream of events. Objects have their own, so that their traffic
// neither wakes the watchers of codes nor pushes their events out.
type Feed int

// The feeds.
const (
	CodeFeed Feed = iota
	ObjectFeed
)

// Unused lists blobs that a replica had no record of, at or after an index.
type Unused struct {
	Index   uint64            `json:"index"`
	Digests []artifact.Digest `json:"digests"`
}

// A Fetcher repairs a blob of which a replica has no good copy.
type Fetcher func(context.Context, artifact.Blob) error

// Copies gives the blobs of which a replica has no good copy.
type Copies interface {
	// Fetch is a [Fetcher].
	Fetch(context.Context, artifact.Blob) error
	// Stream reads a blob from the bucket, and keeps no copy.
	Stream(context.Context, Placement) (io.ReadSeekCloser, error)
}

// A Scrub says how to check a replica.
type Scrub struct {
	// Fetch, if set, repairs a blob of which there is no good copy.
	Fetch Fetcher
	// Pace, if set, is called with the bytes read, and may sleep to limit the rate.
	Pace func(bytes int64)
}
