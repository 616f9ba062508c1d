package tier

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	maxUploads      = 32 // of a node, at once
	uploadsPerWrite = 8
)

// Upload puts a payload's files in the bucket, unless they are there. It returns the placements for the
// change that names them. The caller must call end once that change has been committed or given up.
func (t *Tier) Upload(ctx context.Context, payload storeapi.Payload) (placed []storeapi.Placement, end func(), err error) {
	epoch := t.Store.Bucket().Epoch
	var ends []func()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(uploadsPerWrite)
	placed = make([]storeapi.Placement, len(payload.Files))
	for i, blob := range payload.Files {
		p := &placed[i]
		p.Digest, p.Size, p.Epoch = blob.Digest, blob.Size, epoch
		if !t.Store.Placement(blob.Digest).Good() {
			p.ID = storeapi.NewID()
			ends = append(ends, t.beginUpload(blobKey(p.BucketKey)))
			group.Go(func() error { return t.uploadFile(ctx, payload.Upload, p) })
		}
	}
	end = func() {
		for _, end := range ends {
			end()
		}
	}
	return placed, end, group.Wait()
}

// uploadFile writes the object of p, and sets p.Header.
func (t *Tier) uploadFile(ctx context.Context, upload storeapi.ID, p *storeapi.Placement) error {
	select {
	case t.uploadSlots <- struct{}{}:
		defer func() { <-t.uploadSlots }()
	case <-ctx.Done():
		return artifact.Refuse(artifact.Unavailable, "the upload to %s was given up: %v", t.client, context.Cause(ctx))
	}
	if err := t.available(); err != nil {
		return notStored(p, err)
	}
	file, err := t.Store.OpenFile(upload, p.Blob())
	if err != nil {
		return err
	}
	defer file.Close()
	content, header, err := file.ForBucket()
	if err != nil {
		return err
	}
	p.Header = header
	if err := disk.Step("bucket.put", func() error { return t.client.Put(ctx, blobKey(p.BucketKey), content) }); err != nil {
		return notStored(p, t.noteFailure(err))
	}
	t.counters.uploaded.Add(content.Size())
	return nil
}

func notStored(p *storeapi.Placement, cause error) error {
	message := fmt.Sprintf("blob %s is too large for the database, and was not stored: %v", p.Digest.Short(), cause)
	refusal, isRefusal := errors.AsType[*artifact.Refusal](cause)
	return &artifact.Refusal{Reason: artifact.Unavailable, Message: message, Lasting: isRefusal && refusal.Lasting}
}
