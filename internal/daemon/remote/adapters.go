package remote

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/precompile"
)

// replica is this node as a [precompile.Store].
type replica struct{ *cluster.Cluster }

func (r replica) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	return cluster.Read(ctx, r.Cluster, func(v storeapi.View) (artifact.Digest, error) { return v.Resolve(ref) })
}

func (r replica) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	return r.Cluster.OpenBlob(ctx, blob.Digest)
}

func (r replica) Claim(ctx context.Context, claim artifact.Claim) (artifact.Lease, error) {
	return r.Cluster.Claim(ctx, storeapi.NewID(), claim)
}

// Publish tries twice: once to learn which blobs are lacking, and once with them.
// If even that fails, the entry still serves this node's calls.
func (r replica) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	upload := storeapi.NewID()
	revision, err := r.Cluster.Publish(ctx, storeapi.NewID(), upload, &p)
	refusal, _ := errors.AsType[*artifact.Refusal](err)
	if refusal == nil || refusal.Reason != artifact.MissingBlobs {
		return revision, err
	}
	for _, blob := range refusal.Missing {
		if err := r.stage(upload, blob, open); err != nil {
			r.Store().Abandon(upload)
			return 0, err
		}
	}
	return r.Cluster.Publish(ctx, storeapi.NewID(), upload, &p)
}

func (r replica) stage(upload storeapi.ID, blob artifact.Blob, open artifact.BlobOpener) error {
	if err := r.Store().Room(blob.Size); err != nil {
		return err
	}
	content, err := open(blob)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = r.Store().Stage(upload, blob.Digest, content)
	return err
}

// compileOnly is a compiler that will not interpret, since that would compute in
// the daemon's own process, outside every limit.
type compileOnly struct{ precompile.Compiler }

func (c compileOnly) Open(code artifact.Code, open func(artifact.Blob) (*os.File, error)) (precompile.Source, error) {
	source, err := c.Compiler.Open(code, open)
	return uninterpreted{source}, err
}

type uninterpreted struct{ precompile.Source }

func (uninterpreted) Interpret(context.Context, []artifact.Tensor, uint64) ([]artifact.Tensor, error) {
	return nil, errors.New("the call would be interpreted, which a daemon does not do; load a variant for it, or run it without --remote")
}
