package cluster

import (
	"bytes"
	"io"

	"golang.org/x/sync/semaphore"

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

// A spooler bounds the memory of the uploads in progress, without refusing any.
type spooler struct {
	uploads storeapi.Uploads
	direct  *semaphore.Weighted
	spooled chan nothing
}

func (s *spooler) init(uploads storeapi.Uploads) {
	s.uploads, s.direct, s.spooled = uploads, semaphore.NewWeighted(directUploads), make(chan nothing, spooledUploads)
}

// receive calls stage with the bytes of body, whose length is size or -1.
func (s *spooler) receive(body io.Reader, size int64, stage func(io.Reader) error) error {
	if size >= 0 && size <= smallUpload {
		return stage(body)
	}
	if s.direct.TryAcquire(1) {
		defer s.direct.Release(1)
		return stage(body)
	}
	if err := s.uploads.Room(max(size, 0)); err != nil {
		return err
	}
	file, err := s.uploads.Scratch()
	if err != nil {
		return err
	}
	defer file.Close()
	size, err = io.CopyBuffer(spoolFile{file, s.uploads}, body, make([]byte, spoolBuffer))
	if err != nil {
		return err
	}
	s.spooled <- nothing{} // those ahead wait only for the disk
	defer func() { <-s.spooled }()
	return stage(io.NewSectionReader(file, 0, size))
}

// A spoolFile leaves the disk its reserve.
type spoolFile struct {
	file    io.Writer
	uploads storeapi.Uploads
}

func (f spoolFile) Write(p []byte) (int, error) {
	if err := f.uploads.Room(int64(len(p))); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

// stageBlob adds body, whose length is size or -1, to an upload.
func (s *spooler) stageBlob(upload storeapi.ID, digest artifact.Digest, body io.Reader, size int64) (blob artifact.Blob, err error) {
	if size >= 0 && size <= smallUpload { // the store would wait for it with a buffer of full size
		whole, err := io.ReadAll(body)
		if err != nil {
			return blob, err
		}
		body = bytes.NewReader(whole)
	}
	err = s.receive(body, size, func(r io.Reader) (err error) {
		blob, err = s.uploads.Stage(upload, digest, r)
		return err
	})
	return blob, err
}
