package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/admit"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store"
)

const (
	stagers = 4
	// publishRounds allows for collections that take blobs away between two rounds.
	publishRounds = 8
)

// Publish applies a publication whole or not at all. It opens only the blobs that
// the store lacks, or has damaged.
func (s *Store) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (revision artifact.Revision, err error) {
	if err := admit.Publication(&p); err != nil {
		return 0, err
	}
	s.findDamage(ctx, &p)
	uploads, upload := store.NewUploads(s.dir, 0), storeapi.NewID()
	applied := false
	defer func() {
		if !applied {
			uploads.Abandon(upload)
		}
	}()
	for range publishRounds {
		err = s.exclusive(ctx, func(opened storeapi.Store) error {
			payload, err := opened.Pack(upload, &p)
			if err != nil {
				return err
			}
			revision, err = apply(opened, payload, nil, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(&p) })
			_, refused := errors.AsType[*artifact.Refusal](err)
			applied = !refused // after a failed write it may have been, so the store decides about the files
			return err
		})
		refusal, _ := errors.AsType[*artifact.Refusal](err)
		if refusal == nil || refusal.Reason != artifact.MissingBlobs {
			break
		}
		if err := stage(ctx, uploads, upload, refusal.Missing, open); err != nil {
			return 0, err
		}
	}
	return revision, err
}

// findDamage reads the blobs that a publication shares with the store, which sets
// the damaged ones aside. No scrub runs here that would find them otherwise.
func (s *Store) findDamage(ctx context.Context, p *artifact.Publication) {
	if _, err := s.State(ctx, p.Code.Hash); err != nil {
		return
	}
	blobs := map[artifact.Blob]bool{}
	for _, file := range p.Code.Source {
		blobs[file.Blob] = true
	}
	for i := range p.Entries {
		for _, blob := range p.Entries[i].Blobs() {
			blobs[blob] = true
		}
	}
	for blob := range blobs {
		if r, err := s.OpenBlob(ctx, blob); err == nil {
			_, _ = io.Copy(io.Discard, r)
			r.Close()
		}
	}
}

func stage(ctx context.Context, uploads storeapi.Uploads, upload storeapi.ID, blobs []artifact.Blob, open artifact.BlobOpener) error {
	if open == nil {
		return fmt.Errorf("the store lacks blob %s, and the publication came without blobs", blobs[0].Digest.Short())
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(stagers)
	for _, blob := range blobs {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			r, err := open(blob)
			if err != nil {
				return fmt.Errorf("opening blob %s: %w", blob.Digest.Short(), err)
			}
			defer r.Close()
			staged, err := uploads.Stage(upload, blob.Digest, r)
			if err == nil && staged != blob {
				return artifact.Refuse(artifact.Invalid, "blob %s has %d bytes, not %d", blob.Digest.Short(), staged.Size, blob.Size)
			}
			return err
		})
	}
	return group.Wait()
}
