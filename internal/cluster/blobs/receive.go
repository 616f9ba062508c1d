package blobs

import (
	"bytes"
	"context"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The store takes up to 1 MiB of buffers to receive an upload, and keeps them for as long as
// the sender takes. So only directUploads reach it straight from the network. Any others
// are first spooled to a file through a small buffer, and reach it from there.
const (
	directUploads  = 64
	spooledUploads = 16 // that are read back at once
	spoolBuffer    = 16 << 10
	smallUpload    = 32 << 10 // it waits in memory, in a buffer of its own size
)

// receive calls stage with the bytes of body, whose length is size or -1.
func (b *Replicator) receive(body io.Reader, size int64, stage func(io.Reader) error) error {
	if size >= 0 && size <= smallUpload {
		return stage(body)
	}
	if b.direct.TryAcquire(1) {
		defer b.direct.Release(1)
		return stage(body)
	}
	if err := b.store.CheckSpace(max(size, 0)); err != nil {
		return err
	}
	file, err := b.store.Scratch()
	if err != nil {
		return err
	}
	defer file.Close()
	size, err = io.CopyBuffer(spoolFile{file, b.store}, body, make([]byte, spoolBuffer))
	if err != nil {
		return err
	}
	b.spooled <- struct{}{} // those ahead wait only for the disk
	defer func() { <-b.spooled }()
	return stage(io.NewSectionReader(file, 0, size))
}

// A spoolFile leaves the disk its reserve.
type spoolFile struct {
	file    io.Writer
	uploads storeapi.Uploads
}

func (f spoolFile) Write(p []byte) (int, error) {
	if err := f.uploads.CheckSpace(int64(len(p))); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

// StageBlob adds body, whose length is size or -1, to an upload.
func (b *Replicator) StageBlob(upload storeapi.ID, digest artifact.Digest, body io.Reader, size int64) (blob artifact.Blob, err error) {
	if err := b.store.CheckSpace(size); err != nil {
		return blob, err
	}
	if size >= 0 && size <= smallUpload { // the store would wait for it with a buffer of full size
		whole, err := io.ReadAll(body)
		if err != nil {
			return blob, err
		}
		body = bytes.NewReader(whole)
	}
	err = b.receive(body, size, func(r io.Reader) (err error) {
		blob, err = b.store.Stage(upload, digest, r)
		return err
	})
	return blob, err
}

// StageObject reads body, whose length is size or -1, into a payload of one blob.
func (b *Replicator) StageObject(body io.Reader, size int64) (payload storeapi.Payload, blob artifact.Blob, err error) {
	err = b.receive(body, size, func(r io.Reader) (err error) {
		payload, blob, err = b.store.PackStream(r, size)
		return err
	})
	return payload, blob, err
}

// Pack is [storeapi.Store.Pack] on a replica that is up to date, or blobs that the cluster has would seem to be lacking.
func (b *Replicator) Pack(ctx context.Context, upload storeapi.ID, p *artifact.Publication) (storeapi.Payload, error) {
	if err := b.raft.Sync(ctx); err != nil {
		return storeapi.Payload{}, err
	}
	return b.store.Pack(upload, p, storeapi.ScopesOf(ctx)...)
}

// OpenStaged opens a blob of an upload.
func (b *Replicator) OpenStaged(upload storeapi.ID, blob artifact.Blob) (io.ReadSeekCloser, error) {
	return b.store.OpenStaged(upload, blob)
}

// Abandon deletes an upload.
func (b *Replicator) Abandon(upload storeapi.ID) { b.store.Abandon(upload) }
