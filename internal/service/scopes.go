package service

import (
	"context"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A handle's backend reads through the scopes of its request, and writes in the first of them.
// So an operation needs no code of its own to keep to them, and cannot forget to.

// In returns the same operations in some scopes, with no access check.
func (c Codes) In(scopes storeapi.Scopes) Codes { return c.in(scopes, true) }

// in is [Codes.In]. Unless anyBlob is set, a blob can be opened only if the scopes own it.
func (c Codes) in(scopes storeapi.Scopes, anyBlob bool) Codes {
	whole := c.backend.whole
	b := *whole
	b.scopes, b.Reader, b.Writer = scopes, scopedReader{whole.Reader, scopes}, scopedWriter{whole.Writer, scopes}
	b.Blobs = scopedBlobs{whole.Blobs, &b, anyBlob}
	return Codes{CodeWriter{CodeReader{&b}}}
}

// codesOf returns the operations in the scopes of ctx's request.
func (s *Service) codesOf(ctx context.Context) Codes {
	return s.codes.in(access.Scopes(ctx), access.IsAdmin(ctx))
}

// Scopes returns those in which the handle works.
func (c CodeReader) Scopes() storeapi.Scopes { return c.backend.scopes }

// noteUse records a use of a code in each scope that may have served its entries.
func (b *Backend) noteUse(code artifact.Digest, revision artifact.Revision) {
	for _, scope := range b.scopes.All() {
		b.NoteUse(storeapi.CodeItem(code).In(scope), revision)
	}
}

// through has read see the state through some scopes.
func through(scopes storeapi.Scopes, read func(storeapi.View) error) func(storeapi.View) error {
	return func(v storeapi.View) error { return read(v.Through(scopes)) }
}

type scopedReader struct {
	whole  Reader
	scopes storeapi.Scopes
}

func (r scopedReader) View(ctx context.Context, read func(storeapi.View) error) error {
	return r.whole.View(ctx, through(r.scopes, read))
}

func (r scopedReader) ViewLocal(ctx context.Context, read func(storeapi.View) error) error {
	return r.whole.ViewLocal(ctx, through(r.scopes, read))
}

type scopedWriter struct {
	whole  Writer
	scopes storeapi.Scopes
}

func (w scopedWriter) Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error) {
	return w.whole.Write(storeapi.WithScopes(ctx, w.scopes), request, command, payload, result)
}

func (w scopedWriter) Claim(ctx context.Context, request storeapi.ID, claim artifact.Claim) (artifact.Lease, error) {
	return w.whole.Claim(storeapi.WithScopes(ctx, w.scopes), request, claim)
}

type scopedBlobs struct {
	Blobs
	backend *Backend
	anyBlob bool
}

func (b scopedBlobs) Pack(ctx context.Context, upload storeapi.ID, p *artifact.Publication) (storeapi.Payload, error) {
	return b.Blobs.Pack(storeapi.WithScopes(ctx, b.backend.scopes), upload, p)
}

func (b scopedBlobs) OpenDigest(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error) {
	if !b.anyBlob {
		if _, err := read(ctx, b.backend.Reader.ViewLocal, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(digest) }); err != nil {
			return nil, err
		}
	}
	return b.Blobs.OpenDigest(ctx, digest)
}
