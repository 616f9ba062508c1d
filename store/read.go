package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"weak"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/disk"
	"github.com/artifactd/artifactd/internal/storeapi"
	"github.com/artifactd/artifactd/store/internal/blobfile"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func (s *replica) OpenBlob(digest artifact.Digest) (reader io.ReadSeekCloser, err error) {
	blob := artifact.Blob{Digest: digest}
	err = s.view(func(v *view) error {
		record, found := v.blob(digest)
		if blob.Size = record.size; !found {
			return noSuchBlob(digest)
		}
		if !record.inline() {
			return nil
		}
		if record.size > maxInline {
			defer blobfile.Buffering()()
		}
		data, err := v.inlineData(digest, record)
		reader = newInlineReader(data, v.kv.Get(kv.Bulk, ordered(record.serial)))
		return err
	})
	if errors.Is(err, storeapi.ErrNoCopy) {
		s.noteLacking(blob)
	}
	if err != nil {
		return nil, err
	} else if reader != nil {
		return reader, nil
	}
	return s.openFile(blob)
}

func (s *replica) openFile(blob artifact.Blob) (io.ReadSeekCloser, error) {
	file, err := blobfile.Open(s.blobPath(blob.Digest), blob)
	if errors.Is(err, os.ErrNotExist) {
		file, err = s.openUnlinked(blob)
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, blobfile.ErrDamaged) {
		return nil, s.setAside(blob, err, errors.Is(err, blobfile.ErrDamaged))
	} else if err != nil {
		return nil, err
	}
	return &fileReader{Reader: file, store: s, blob: blob}, nil
}

// openUnlinked opens a blob in its upload, or in the blob folder if a flush has just linked it.
func (s *replica) openUnlinked(blob artifact.Blob) (*blobfile.Reader, error) {
	s.files.mu.Lock() // which keeps the upload from being deleted
	defer s.files.mu.Unlock()
	if upload, unlinked := s.files.unlinked[blob.Digest]; unlinked {
		return blobfile.Open(s.stagedPath(upload, blob.Digest), blob)
	}
	return blobfile.Open(s.blobPath(blob.Digest), blob)
}

// setAside notes that a blob's file is gone or, if move is set, moves it out of the way.
func (s *replica) setAside(blob artifact.Blob, cause error, move bool) error {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if path := s.blobPath(blob.Digest); move {
		if os.MkdirAll(s.path(damagedDir), 0o700) != nil || os.Rename(path, s.damagedPath(blob.Digest)) != nil {
			_ = os.Remove(path)
		}
	} else if errors.Is(cause, os.ErrNotExist) {
		cause = errors.New("its file is missing")
	}
	s.files.lack(blob)
	return fmt.Errorf("blob %s: %w: %w", blob.Digest.Short(), storeapi.ErrNoCopy, cause)
}

type inlineReader struct{ io.ReadSeeker }

// newInlineReader reads the checked data that was unpacked from stored.
func newInlineReader(data, stored []byte) inlineReader {
	if len(data) <= maxInline {
		return inlineReader{bytes.NewReader(data)}
	}
	packed := &packedBlob{bytes.Clone(stored), len(data), weak.Make(&data)}
	return inlineReader{io.NewSectionReader(packed, 0, int64(len(data)))}
}

// A packedBlob lets the collector take its unpacked bytes, so that a client who stops reading holds only the stored ones.
type packedBlob struct {
	stored   []byte
	size     int
	unpacked weak.Pointer[[]byte]
}

func (b *packedBlob) ReadAt(p []byte, offset int64) (int, error) {
	defer blobfile.Buffering()()
	data := b.unpacked.Value()
	if data == nil {
		unpacked, err := blobfile.Unpack(nil, b.stored, b.size)
		if err != nil {
			return 0, err
		}
		data, b.unpacked = &unpacked, weak.Make(&unpacked)
	}
	return bytes.NewReader(*data).ReadAt(p, offset)
}

func (inlineReader) Close() error { return nil }

type fileReader struct {
	*blobfile.Reader
	store *replica
	blob  artifact.Blob
}

func (r *fileReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, blobfile.ErrDamaged) {
		// Another reader may have had the file replaced by now.
		err = r.store.setAside(r.blob, err, r.Is(r.store.blobPath(r.blob.Digest)))
	}
	return n, err
}

func (s *replica) Mend(blob artifact.Blob, r io.Reader) error {
	var record blobRecord
	err := s.view(func(v *view) error {
		record, _ = v.blob(blob.Digest)
		return nil
	})
	if err != nil {
		return err
	}
	r = io.LimitReader(r, blob.Size+1)
	if record.inline() {
		return s.mendInline(blob, r)
	}
	temp, _, err := s.receive(s.path(uploadsDir), blob.Digest, r)
	if err != nil {
		return noSpace(err)
	}
	defer os.Remove(temp)
	if err := disk.Install("mend", temp, s.blobPath(blob.Digest)); err != nil {
		return noSpace(err)
	}
	if os.Remove(s.damagedPath(blob.Digest)) == nil {
		s.repairs.Add(1)
	}
	return s.deleteIfUnrecorded(blob.Digest) // it may have been collected meanwhile
}

func (s *replica) mendInline(blob artifact.Blob, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	if artifact.BlobOf(data) != blob {
		return fmt.Errorf("the bytes given for blob %s have another digest", blob.Digest.Short())
	}
	return s.check(s.db.Update(func(rows *kv.Tx) error {
		v := newView(rows)
		if record, _ := v.blob(blob.Digest); record.inline() {
			rows.Put(kv.Bulk, ordered(record.serial), blobfile.Pack(data))
			s.repairs.Add(1)
		}
		return nil
	}))
}

func (s *replica) Repairs() int64 { return s.repairs.Load() }

func (s *replica) HasCopy(digest artifact.Digest) (has bool) {
	_ = s.view(func(v *view) error {
		record, found := v.blob(digest)
		has = found && s.hasCopy(v, digest, record)
		return nil
	})
	return has
}
