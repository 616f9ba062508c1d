// Package upload is the publisher's side of a publication: send it, upload the blobs that
// the store says it lacks, and send it again. The client and the service both use it.
package upload

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
)

const (
	parallel = 4
	// rounds allows for collections that take blobs away between two rounds.
	rounds = 8
)

// Publish calls publish until the store lacks no blob, and passes each one that it lacks from open to put.
// If open is nil, the refusal that lists them is returned.
func Publish(ctx context.Context, publish func() error, open artifact.BlobOpener, put func(context.Context, artifact.Blob, io.Reader) error) (err error) {
	for range rounds {
		err = publish()
		refusal, _ := errors.AsType[*artifact.Refusal](err)
		if refusal == nil || refusal.Reason != artifact.MissingBlobs || open == nil {
			break
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallel)
		for _, blob := range refusal.Missing {
			group.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				content, err := open(blob)
				if err != nil {
					return fmt.Errorf("opening blob %s: %w", blob.Digest.Short(), err)
				}
				defer content.Close()
				return put(ctx, blob, content)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return err
}
