package service

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/semaphore"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// A Backend is where the codes are kept: a cluster, or a local folder.
type Backend struct {
	Reader Reader
	Writer Writer
	Blobs  Blobs
	// NoteUse tells eviction that an item was read at a revision.
	NoteUse func(storeapi.Item, artifact.Revision)
	// MaxSize is the store's limit in bytes, or 0.
	MaxSize int64
	// Capacity, if set, gives the size to which the store evicts, where that is not MaxSize.
	Capacity func() int64

	whole   *Backend // the backend without scopes; see scopes.go
	scopes  storeapi.Scopes
	recent  *recentLists
	patches *semaphore.Weighted // see patchMemory
}

// A Reader reads the state.
type Reader interface {
	// View calls read with a state that has every change acknowledged before the call.
	View(ctx context.Context, read func(storeapi.View) error) error
	// ViewLocal needs no quorum. If read finds nothing, it is called again on a newer state, when there is a leader to ask.
	ViewLocal(ctx context.Context, read func(storeapi.View) error) error
}

// A Writer changes the state. It applies a request once, however often it is written,
// in the scopes of its context; see [storeapi.WithScopes].
type Writer interface {
	// Write applies a command and decodes its value into result, which may be nil.
	// An error may be a [storeapi.NotAppliedError].
	Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error)
	// Claim asks for, renews or releases a compile lease.
	Claim(ctx context.Context, request storeapi.ID, claim artifact.Claim) (artifact.Lease, error)
}

// Blobs receives and serves the blobs of codes.
type Blobs interface {
	// StageBlob adds body, whose length is size or -1, to an upload.
	StageBlob(upload storeapi.ID, digest artifact.Digest, body io.Reader, size int64) (artifact.Blob, error)
	// Pack is [storeapi.Store.Pack], on a state as new as [Reader.View]'s.
	Pack(ctx context.Context, upload storeapi.ID, p *artifact.Publication) (storeapi.Payload, error)
	// OpenStaged opens a blob of an upload.
	OpenStaged(upload storeapi.ID, blob artifact.Blob) (io.ReadSeekCloser, error)
	// Abandon deletes an upload.
	Abandon(upload storeapi.ID)
	// OpenDigest opens a blob. One of which there is no good copy is not found, so that a worker publishes it again.
	OpenDigest(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error)
}

// A Node is a member of a cluster, or an embedded store. It adds to a [Backend] what is served only over a network.
type Node struct {
	Store    LocalStore
	Replica  Replica
	Writer   Writer
	Blobs    NodeBlobs
	Eviction Eviction
	Hits     Hits
	Health   Health
	// Capacity is as in [Backend].
	Capacity func() int64

	// An embedded store leaves this nil, and so serves no action result.
	ListOutputs OutputLister

	// An embedded store leaves these nil. Only an [Admin] uses them.
	Tokens     Tokens
	Membership Membership
	Operations Operations
}

// A LocalStore is this node's replica, for reads that may be stale. See [storeapi.Store] for its methods.
type LocalStore interface {
	storeapi.Viewer
	Status() (artifact.Status, error)
	Index() uint64
	HasCopy(digest artifact.Digest) bool
	KnownMissing(blob artifact.Blob) bool
	Watch(ctx context.Context, feed storeapi.Feed, since artifact.Cursor, send func([]artifact.Event) error, scopes ...storeapi.Scope) error
}

// A Replica knows how up to date this node's copy of the state is.
type Replica interface {
	Reader
	// Sync returns once the replica has every change acknowledged before the call.
	Sync(ctx context.Context) error
	// CheckLeader returns an error once the node has been without a leader for longer than an election.
	CheckLeader() error
}

// NodeBlobs also receives and serves the content of objects.
type NodeBlobs interface {
	Blobs
	// StageObject reads body, whose length is size or -1, into a payload of one blob.
	StageObject(body io.Reader, size int64) (storeapi.Payload, artifact.Blob, error)
	// Open opens a blob that the state lists. Its error may match [storeapi.ErrLost].
	Open(ctx context.Context, blob artifact.Blob) (io.ReadSeekCloser, error)
	// Readable returns false for a blob that is only in a bucket, if that is down or has lost it.
	Readable(blob artifact.Blob) bool
}

// Eviction keeps the store within its size.
type Eviction interface {
	NoteUse(storeapi.Item, artifact.Revision)
	// Hold returns nil if none of the objects will be evicted for some time, and otherwise a miss.
	Hold(ctx context.Context, keys []storeapi.ObjectKey) error
	// MaxSize returns the store's size in bytes, or 0 if it has no limit.
	MaxSize() int64
}

// Hits keeps the hits of each code.
type Hits interface {
	// Count adds hits to those of a scope's stored codes, now or soon, and ignores the rest.
	Count(ctx context.Context, scope storeapi.Scope, hits storeapi.Hits) error
}

// Tokens revokes tokens.
type Tokens interface {
	// AwaitRevocation returns once no node accepts the tokens that were revoked before the call.
	AwaitRevocation(ctx context.Context) error
}

// Health describes the node and its cluster.
type Health interface {
	ID() string
	Ready() error
	Status(ctx context.Context) (*artifact.Status, error)
	Vitals() stats.Vitals
	Survey(ctx context.Context) []stats.Vitals
}

// Membership changes the members of the cluster.
type Membership interface {
	Promote(ctx context.Context, id string) error
	Remove(ctx context.Context, id string, force bool) error
	Transfer(ctx context.Context, id string) error
}

// Operations is an operator's work on all that the cluster stores.
type Operations interface {
	Verify(ctx context.Context) ([]artifact.Verification, error)
	// Reclaim has every node give freed space back to its file system, and returns their problems.
	Reclaim(ctx context.Context, compact bool) (problems []string)
	Backup(ctx context.Context, w io.Writer) error
	Restore(ctx context.Context, backup io.Reader, limit int64) (artifact.Backup, error)
}

// read is a view, such as [Reader.View], for a function with a result.
func read[T any](ctx context.Context, view func(context.Context, func(storeapi.View) error) error, get func(storeapi.View) (T, error)) (result T, err error) {
	err = view(ctx, func(v storeapi.View) (err error) {
		result, err = get(v)
		return err
	})
	return result, err
}

// write applies a command that brings no blobs.
func (b *Backend) write(ctx context.Context, command raftcmd.Command, result any) (artifact.Revision, error) {
	return b.Writer.Write(ctx, requestID(ctx), command, storeapi.Payload{}, result)
}

// mayCommit reports whether a write that ended with err may have been applied, or may yet be. If so, it needs its upload.
func mayCommit(err error) bool {
	return !errors.Is(err, artifact.TooLarge) && !errors.As(err, new(storeapi.NotAppliedError))
}

type requestKey struct{}

// WithRequestID gives a write the ID under which its client may repeat it. Otherwise each write gets a new one.
func WithRequestID(ctx context.Context, id storeapi.ID) context.Context {
	return context.WithValue(ctx, requestKey{}, id)
}

func requestID(ctx context.Context) storeapi.ID {
	if id, given := ctx.Value(requestKey{}).(storeapi.ID); given {
		return id
	}
	return storeapi.NewID()
}
