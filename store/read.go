package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"weak"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func (s *replica) OpenBlob(digest artifact.Digest) (io.ReadSeekCloser, error) {
	reader, err := s.openBlob(digest)
	switch reader := reader.(type) {
	case *fileReader:
		s.markUsed(digest)
	case compositeReader:
		for _, source := range reader.sources {
			s.markUsed(source.Digest)
		}
	}
	return reader, err
}

func (s *replica) OpenFile(upload storeapi.ID, blob artifact.Blob) (*blobfile.Reader, error) {
	if upload == (storeapi.ID{}) {
		return blobfile.Open(s.blobPath(blob.Digest), blob)
	}
	return blobfile.Open(s.stagedPath(upload, blob.Digest), blob)
}

// openBlob is [replica.OpenBlob] for a read that does not count as a use.
func (s *replica) openBlob(digest artifact.Digest) (reader io.ReadSeekCloser, err error) {
	blob := artifact.Blob{Digest: digest}
	var list *chunks.List
	err = s.view(func(v *view) error {
		record, found := v.blob(digest)
		if !found {
			return noSuchBlob(digest)
		}
		blob.Size = record.size
		if record.isComposite() {
			list = v.Chunks(digest)
		}
		if !record.inline() {
			return nil
		}
		if record.size > maxInline {
			defer blobfile.AcquireBuffer()()
		}
		data, err := v.inlineData(digest, record)
		reader = newInlineReader(data, v.kv.Get(kv.Bulk, ordered(record.serial)))
		return err
	})
	if errors.Is(err, storeapi.ErrNoCopy) {
		s.reportMissing(blob)
	}
	switch {
	case err != nil:
		return nil, err
	case reader != nil:
		return reader, nil
	case list != nil:
		return s.openComposite(list)
	}
	return s.openFile(blob)
}

type compositeReader struct {
	*chunks.Reader
	sources []artifact.Blob
}

func (s *replica) openComposite(list *chunks.List) (io.ReadSeekCloser, error) {
	reader, err := list.Open(s.openFile)
	if err != nil {
		return nil, err
	}
	return compositeReader{reader, list.Sources}, nil
}

func (s *replica) openFile(blob artifact.Blob) (io.ReadSeekCloser, error) {
	file, err := blobfile.Open(s.blobPath(blob.Digest), blob)
	if errors.Is(err, os.ErrNotExist) {
		file, err = s.openUnlinked(blob)
	}
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, blobfile.ErrDamaged) {
		return nil, s.quarantine(blob, err, errors.Is(err, blobfile.ErrDamaged))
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

type inlineReader struct{ io.ReadSeeker }

// newInlineReader reads the checked data that was unpacked from stored.
func newInlineReader(data, stored []byte) inlineReader {
	if len(data) <= maxInline {
		return inlineReader{bytes.NewReader(data)}
	}
	packed := &packedBlob{bytes.Clone(stored), len(data), weak.Make(&data)}
	return inlineReader{io.NewSectionReader(packed, 0, int64(len(data)))}
}

// A packedBlob holds its unpacked bytes weakly, so a client that stops reading pins only the compressed ones.
type packedBlob struct {
	stored   []byte
	size     int
	unpacked weak.Pointer[[]byte]
}

func (b *packedBlob) ReadAt(p []byte, offset int64) (int, error) {
	defer blobfile.AcquireBuffer()()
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
		err = r.store.quarantine(r.blob, err, r.Is(r.store.blobPath(r.blob.Digest)))
	}
	return n, err
}

func (s *replica) HasCopy(digest artifact.Digest) bool { return s.testBlob(digest, s.hasCopy) }

func (s *replica) HasLocalCopy(digest artifact.Digest) bool {
	return s.testBlob(digest, s.hasLocalCopy)
}

// testBlob reports whether a blob has a record that passes a test.
func (s *replica) testBlob(digest artifact.Digest, test func(*view, artifact.Digest, blobRecord) bool) bool {
	passes, _ := query(s, func(v *view) bool {
		record, found := v.blob(digest)
		return found && test(v, digest, record)
	})
	return passes
}

func (s *replica) hasCopy(v *view, digest artifact.Digest, record blobRecord) bool {
	if record.isComposite() {
		return v.testSources(digest, record, s.hasCopy)
	}
	return record.isFile() && v.placement(digest).Good() || s.hasLocalCopy(v, digest, record)
}

// testSources reports whether all the sources of a composite pass a test.
func (v *view) testSources(digest artifact.Digest, record blobRecord, test func(*view, artifact.Digest, blobRecord) bool) bool {
	return !slices.ContainsFunc(v.Sources(artifact.Blob{Digest: digest, Size: record.size}), func(source artifact.Blob) bool {
		record, _ := v.blob(source.Digest)
		return !test(v, source.Digest, record)
	})
}

func (s *replica) hasLocalCopy(v *view, digest artifact.Digest, record blobRecord) bool {
	if record.inline() {
		_, err := v.inlineData(digest, record)
		return err == nil
	}
	if record.isComposite() {
		return v.testSources(digest, record, s.hasLocalCopy)
	}
	return disk.Exists(s.blobPath(digest))
}
