package service

import (
	"context"
	"io"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A CodeReader reads codes and their entries.
type CodeReader struct{ backend *Backend }

// A CodeWriter also changes them.
type CodeWriter struct{ CodeReader }

// Codes is every operation on codes.
type Codes struct{ CodeWriter }

// NewCodes returns the operations on a backend's codes, with no access check.
func NewCodes(backend Backend) Codes {
	backend.recent, backend.patches = new(recentLists), semaphore.NewWeighted(patchMemory)
	backend.whole = &backend
	return Codes{CodeWriter{CodeReader{&backend}}}.In(nil)
}

// Resolve finds the code that a name, or a unique prefix of a hash, stands for.
func (c CodeReader) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) (artifact.Digest, error) { return v.Resolve(ref) })
}

// List summarises every code.
func (c CodeReader) List(ctx context.Context) ([]artifact.Summary, error) {
	return read(ctx, c.backend.Reader.View, storeapi.View.List)
}

// State returns all that the store holds for a code.
func (c CodeReader) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	return c.use(ctx, func(v storeapi.View) (*artifact.State, error) { return v.State(code) })
}

// Timeline is like State, but lists closed entries too; see [storeapi.View.Timeline].
func (c CodeReader) Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	return c.use(ctx, func(v storeapi.View) (*artifact.State, error) { return v.Timeline(ref, at) })
}

// use reads the state of a code, and counts that as a use.
func (c CodeReader) use(ctx context.Context, get func(storeapi.View) (*artifact.State, error)) (*artifact.State, error) {
	state, err := read(ctx, c.backend.Reader.View, get)
	if err == nil && !state.Code.Hash.IsZero() {
		c.backend.noteUse(state.Code.Hash, state.Revision)
	}
	return state, err
}

// OpenDigest opens a blob. Damaged bytes are never returned.
func (c CodeReader) OpenDigest(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error) {
	return c.backend.Blobs.OpenDigest(ctx, digest)
}

// OpenBlob is [CodeReader.OpenDigest] in the form that a worker uses.
func (c CodeReader) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	return c.OpenDigest(ctx, blob.Digest)
}

// PreviewInvalidation lists the entries that reach one of the roots.
func (c CodeReader) PreviewInvalidation(ctx context.Context, roots []artifact.Edge) (*artifact.Fallout, error) {
	roots, err := InvalidationRoots(roots)
	if err != nil {
		return nil, err
	}
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) (*artifact.Fallout, error) { return v.Fallout(roots) })
}

// Invalidate closes every entry that reaches one of the roots, or only lists them.
func (c CodeWriter) Invalidate(ctx context.Context, inv artifact.Invalidation) (fallout *artifact.Fallout, err error) {
	if inv.DryRun {
		return c.PreviewInvalidation(ctx, inv.Roots)
	}
	roots, err := InvalidationRoots(inv.Roots)
	if err == nil {
		_, err = c.backend.write(ctx, &raftcmd.Invalidate{Roots: roots}, &fallout)
	}
	return fallout, err
}

// InvalidationRoots checks the roots that a user has named, and adds those that they imply.
func InvalidationRoots(named []artifact.Edge) ([]artifact.Edge, error) {
	if err := storeapi.CheckEdges(named); err != nil {
		return nil, err
	}
	return storeapi.WithBuiltFor(named), nil
}

// Reset drops a code's precompiled entries, or all of them.
func (c CodeWriter) Reset(ctx context.Context, code artifact.Digest, all bool) (dropped int, revision artifact.Revision, err error) {
	revision, err = c.backend.write(ctx, &raftcmd.Reset{Code: code, All: all}, &dropped)
	return dropped, revision, err
}

// SetStrategy sets how workers serve a code.
func (c CodeWriter) SetStrategy(ctx context.Context, code artifact.Digest, strategy artifact.Strategy) (artifact.Revision, error) {
	if err := storeapi.CheckStrategy(strategy); err != nil {
		return 0, err
	}
	return c.backend.write(ctx, &raftcmd.SetStrategy{Code: code, Strategy: strategy}, nil)
}

// Claim asks for, renews or releases a compile lease.
func (c CodeWriter) Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error) {
	if err := storeapi.CheckClaim(&claim); err != nil {
		return artifact.Lease{}, err
	}
	return c.backend.Writer.Claim(ctx, requestID(ctx), claim)
}

// Expire drops the entries that were closed at least age ago, and counts them.
func (c Codes) Expire(ctx context.Context, age time.Duration) (int, error) {
	dropped, _, err := c.ExpireWithRevision(ctx, age)
	return dropped, err
}

// ExpireWithRevision is [Codes.Expire], and also returns the revision of the change.
func (c Codes) ExpireWithRevision(ctx context.Context, age time.Duration) (dropped int, revision artifact.Revision, err error) {
	revision, err = c.backend.write(ctx, &raftcmd.Expire{Age: age}, &dropped)
	return dropped, revision, err
}
