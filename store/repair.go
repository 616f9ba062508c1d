package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// markMissing needs f.mu to be held; reportMissing takes it.
func (f *files) markMissing(blob artifact.Blob) {
	f.missing[blob] = struct{}{}
	f.moreMissing.wake()
}

func (s *replica) reportMissing(blob artifact.Blob) {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	s.files.markMissing(blob)
}

func (s *replica) KnownMissing(blob artifact.Blob) bool {
	s.files.mu.Lock()
	_, reported := s.files.missing[blob]
	anyReported := len(s.files.missing) > 0
	s.files.mu.Unlock()
	if anyReported && chunks.HasList(blob.Size) {
		sources, _ := query(s, func(v *view) []artifact.Blob { return v.Sources(blob) })
		if len(sources) > 0 {
			return slices.ContainsFunc(sources, s.KnownMissing)
		}
	}
	return reported && !s.HasCopy(blob.Digest)
}

func (s *replica) MissingBlobs() ([]artifact.Blob, <-chan struct{}, error) {
	more := s.files.moreMissing.next()
	if err := s.scanForMissing(); err != nil {
		return nil, more, err
	}
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	err := s.view(func(v *view) error {
		maps.DeleteFunc(s.files.missing, func(blob artifact.Blob, _ struct{}) bool {
			record, found := v.blob(blob.Digest)
			return !found || s.hasCopy(v, blob.Digest, record)
		})
		return nil
	})
	return slices.Collect(maps.Keys(s.files.missing)), more, err
}

// scanForMissing looks for every record's file, once after the state was opened or replaced.
func (s *replica) scanForMissing() error {
	s.files.scanning.Lock()
	defer s.files.scanning.Unlock()
	generation := s.db.Generation()
	if s.files.scanned == generation {
		return nil
	}
	s.files.scanned = generation // an error below fails the store, so there is no retry
	// A snapshot may have skipped the change that names an upload.
	_ = eachFile(s.path(uploadsDir), func(entry fs.DirEntry) error {
		if upload, err := storeapi.ParseID(entry.Name()); err == nil {
			_ = s.linkUpload(upload) // what fails here is found missing below
		}
		return nil
	})
	return s.eachBlob(func(b listedBlob) error {
		if b.isFile && !b.placement.Good() && !disk.Exists(s.blobPath(b.Digest)) {
			s.reportMissing(b.Blob)
		}
		return nil
	})
}

func (s *replica) RewriteDeleted() (rewritten bool, err error) {
	if err := s.makeFolders(); err != nil {
		return false, err
	}
	recreated := s.blobsRecreated.Swap(false)
	if recreated {
		s.rescan()
	}
	rewritten, err = s.db.RewriteDeleted()
	return rewritten || recreated, s.failIfDamaged(err)
}

// rescan makes [replica.MissingBlobs] look for every record's file once more.
func (s *replica) rescan() {
	s.files.scanning.Lock()
	defer s.files.scanning.Unlock()
	s.files.scanned = 0
	s.files.moreMissing.wake()
}

// quarantine marks a blob as missing. With move it also moves its damaged file to damagedDir.
func (s *replica) quarantine(blob artifact.Blob, cause error, move bool) error {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	if path := s.blobPath(blob.Digest); move {
		if os.MkdirAll(s.path(damagedDir), 0o700) != nil || os.Rename(path, s.damagedPath(blob.Digest)) != nil {
			_ = os.Remove(path)
		}
	} else if errors.Is(cause, os.ErrNotExist) {
		cause = errors.New("its file is missing")
	}
	s.files.markMissing(blob)
	return fmt.Errorf("blob %s: %w: %w", blob.Digest.Short(), storeapi.ErrNoCopy, cause)
}

func (s *replica) Repair(blob artifact.Blob, r io.Reader) error {
	record, err := query(s, func(v *view) blobRecord { return parseBlobRecord(v.kv.Get(blobsTable, blob.Digest[:])) })
	if err != nil {
		return err
	}
	r = io.LimitReader(r, blob.Size+1)
	if record.inline() {
		return s.repairInline(blob, r)
	}
	temp, _, err := s.receive(s.path(uploadsDir), blob.Digest, r)
	if err != nil {
		return noSpace(err)
	}
	defer os.Remove(temp)
	if err := disk.Install("mend", temp, s.blobPath(blob.Digest)); err != nil {
		return noSpace(err)
	}
	return s.copyInstalled(blob.Digest)
}

// copyInstalled follows the arrival in the blob folder of a copy from elsewhere.
func (s *replica) copyInstalled(digest artifact.Digest) error {
	if os.Remove(s.damagedPath(digest)) == nil {
		s.repairs.Add(1)
	}
	return s.deleteIfUnrecorded(digest) // it may have been collected meanwhile
}

func (s *replica) repairInline(blob artifact.Blob, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	if artifact.BlobOf(data) != blob {
		return fmt.Errorf("the bytes given for blob %s have another digest", blob.Digest.Short())
	}
	return s.failIfDamaged(s.db.Update(func(rows *kv.Tx) error {
		v := newView(rows)
		if record, _ := v.blob(blob.Digest); record.inline() {
			rows.Put(kv.Bulk, ordered(record.serial), blobfile.Pack(data))
			s.repairs.Add(1)
		}
		return nil
	}))
}

func (s *replica) Repairs() int64 { return s.repairs.Load() }
