package service

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/service/upload"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// CheckPublication refuses a publication that is malformed, or whose guards no worker could load.
func CheckPublication(p *artifact.Publication) error {
	if err := storeapi.CheckPublication(p); err != nil {
		return err
	}
	for i := range p.Entries {
		if _, err := guard.Parse(p.Entries[i].Guards); err != nil {
			return artifact.Refuse(artifact.Invalid, "entry %d: %v", i, err)
		}
	}
	return checkSignatures(p)
}

// Publish applies a publication whole or not at all. It opens only the blobs that the store lacks.
// It is for a publisher in this process; one over HTTP calls Upload and PublishUpload.
func (c CodeWriter) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (revision artifact.Revision, err error) {
	id, keepUpload := storeapi.NewID(), false
	publish := func() (err error) {
		revision, err = c.PublishUpload(ctx, id, &p)
		keepUpload = mayCommit(err)
		return err
	}
	err = upload.Publish(ctx, publish, open, func(_ context.Context, blob artifact.Blob, content io.Reader) error {
		staged, err := c.Upload(id, blob.Digest, content, blob.Size)
		if err == nil && staged != blob {
			return artifact.Refuse(artifact.Invalid, "blob %s has %d bytes, not %d", blob.Digest.Short(), staged.Size, blob.Size)
		}
		return err
	})
	if !keepUpload {
		c.backend.Blobs.Abandon(id)
	}
	return revision, err
}

// Upload adds body, whose length is size or -1, to an upload.
func (c CodeWriter) Upload(id storeapi.ID, digest artifact.Digest, body io.Reader, size int64) (artifact.Blob, error) {
	return c.backend.recent.splitting(body, size, func(body io.Reader) (artifact.Blob, error) {
		return c.backend.Blobs.StageBlob(id, digest, body, size)
	})
}

// PublishUpload applies a publication, taking the blobs that the store lacks from
// an upload. If some are not there either, the refusal lists them.
func (c CodeWriter) PublishUpload(ctx context.Context, id storeapi.ID, p *artifact.Publication) (artifact.Revision, error) {
	if err := cmp.Or(CheckPublication(p), c.checkEntriesFit(p)); err != nil {
		return 0, storeapi.NotAppliedError{Err: err}
	}
	payload, err := c.backend.Blobs.Pack(ctx, id, p)
	if refusal, refused := errors.AsType[*artifact.Refusal](err); refused && len(refusal.Missing) > 0 {
		err = cmp.Or(c.checkQuota(ctx, refusal.Missing), err)
	}
	if err != nil {
		return 0, storeapi.NotAppliedError{Err: err}
	}
	return c.backend.writeWithBlobs(ctx, &raftcmd.Publish{Publication: *p}, payload, nil)
}

// checkEntriesFit refuses a job's entry that would evict all the others, and then be evicted itself.
func (c CodeWriter) checkEntriesFit(p *artifact.Publication) error {
	for i := range p.Entries {
		if p.Entries[i].Origin.Label == "" {
			continue
		}
		var size int64
		for _, blob := range p.Entries[i].Blobs() {
			size += blob.Size
		}
		if err := checkFits("entry", size, c.backend.MaxSize); err != nil {
			return err
		}
	}
	return nil
}
