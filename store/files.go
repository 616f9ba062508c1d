package store

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// files keeps the blob folder in step with the blob records, which alone are replicated.
//
// A file is staged in an upload. Applying the change that names the upload hard-links it into
// the blob folder, before any reader can see its record. A flush then syncs the folder,
// commits the database, and only after that deletes the upload and the files of dropped records.
//
// So a change that is applied again after a crash still finds its upload. A record whose file is
// absent anyway (never received, damaged or deleted) is listed in missing until [replica.Repair]
// supplies it. A file is deleted only under mu, after a check that it has no record, and
// not during a backup. sweep.go has the exceptions for a full disk, and cache.go those for a bucket.
type files struct {
	mu          sync.Mutex // held while a change is applied, and from reading a record to acting on its file
	cleanup     cleanup
	missing     map[artifact.Blob]struct{}
	moreMissing broadcast
	unlinked    map[artifact.Digest]storeapi.ID // blobs that a full disk has left in their uploads
	backups     int                             // in progress

	scanning sync.Mutex
	scanned  int // the generation of the database for which missing is complete

	sweeping sync.Mutex // held from reading an upload's age to deleting it
}

// A cleanup lists what to delete once the changes applied so far are durable.
type cleanup struct {
	uploads []storeapi.ID
	dropped []artifact.Digest
}

func (f *files) takeCleanup() cleanup {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.cleanup
	f.cleanup = cleanup{}
	if f.backups > 0 {
		taken.dropped, f.cleanup.dropped = nil, taken.dropped
	}
	return taken
}

// requeue leaves uploads for the next flush.
func (f *files) requeue(uploads []storeapi.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cleanup.uploads = append(f.cleanup.uploads, uploads...)
}

func (s *replica) blobPath(digest artifact.Digest) string { return s.path(blobsDir, digest.String()) }

func (s *replica) damagedPath(digest artifact.Digest) string {
	return s.path(damagedDir, digest.String())
}

// installPayload puts a successful change's blobs in place, before any reader can see it.
func (s *replica) installPayload(tx *txn) error {
	payload := tx.change.Payload
	for _, blob := range payload.Files {
		if record, found := tx.blob(blob.Digest); !found || !record.isFile() {
			continue
		}
		err := s.link(payload.Upload, blob.Digest)
		if errors.Is(err, fs.ErrNotExist) || disk.IsFull(err) && s.options.HasLog { // each flush tries again
			if !tx.placement(blob.Digest).Good() {
				s.files.markMissing(blob)
			}
		} else if err != nil {
			return err
		}
		if disk.IsFull(err) {
			s.files.unlinked[blob.Digest] = payload.Upload
		}
	}
	for _, blob := range payload.Inline {
		// A blob that was here before may be damaged, and these bytes repair it.
		if record, found := tx.blob(blob.Digest); found && record.inline() && record.serial <= tx.firstSerial {
			if _, err := tx.inlineData(blob.Digest, record); err != nil {
				tx.kv.Put(kv.Bulk, ordered(record.serial), blob.Stored)
			}
		}
	}
	for _, blob := range tx.suspected {
		s.files.markMissing(blob)
	}
	if payload.Upload != (storeapi.ID{}) {
		s.files.cleanup.uploads = append(s.files.cleanup.uploads, payload.Upload)
	}
	s.files.cleanup.dropped = append(s.files.cleanup.dropped, tx.dropped...)
	return nil
}

// link gives a staged file its name in the blob folder, unless a copy is there,
// or this very file has been quarantined.
func (s *replica) link(upload storeapi.ID, digest artifact.Digest) error {
	path := s.stagedPath(upload, digest)
	if damaged, err := os.Stat(s.damagedPath(digest)); err == nil {
		if staged, err := os.Stat(path); err == nil && os.SameFile(staged, damaged) {
			return nil
		}
	}
	err := os.Link(path, s.blobPath(digest))
	if errors.Is(err, fs.ErrNotExist) && disk.Exists(path) {
		err = s.makeFolders()
		if err == nil {
			err = os.Link(path, s.blobPath(digest))
		}
	}
	if err != nil && disk.Exists(s.blobPath(digest)) {
		return nil
	}
	return err
}

// cleanUp deletes the uploads and dropped files of changes that are now durable.
func (s *replica) cleanUp(work cleanup) error {
	s.files.mu.Lock()
	maps.DeleteFunc(s.files.unlinked, func(_ artifact.Digest, upload storeapi.ID) bool { return slices.Contains(work.uploads, upload) })
	s.files.mu.Unlock()
	for _, upload := range work.uploads {
		s.Abandon(upload)
	}
	for _, digest := range work.dropped {
		if err := s.deleteIfUnrecorded(digest); err != nil {
			return err
		}
	}
	return nil
}

// syncUploads puts the uploads' files that have a record durably in place, and
// returns the uploads that can now be deleted.
func (s *replica) syncUploads(uploads []storeapi.ID) (synced []storeapi.ID, _ error) {
	for _, upload := range uploads {
		if err := s.linkUpload(upload); err == nil {
			synced = append(synced, upload)
		} else if disk.IsFull(err) {
			return nil, err
		}
	}
	if len(synced) == 0 {
		return nil, nil
	}
	err := disk.Sync("blobs.dirsync", s.path(blobsDir))
	if errors.Is(err, fs.ErrNotExist) { // the folder has just been deleted; the next scan links the uploads again
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return synced, nil
}

// linkUpload links those of an upload's files that have a record.
func (s *replica) linkUpload(upload storeapi.ID) error {
	staged, err := os.ReadDir(s.path(uploadsDir, upload.String()))
	for _, file := range staged {
		if digest, notBlob := artifact.ParseDigest(file.Name()); notBlob == nil {
			err = errors.Join(err, s.withRecord(digest, func(isFile bool) error {
				if isFile {
					return s.link(upload, digest)
				}
				return nil
			}))
		}
	}
	return err
}

// withRecord tells act whether a blob is recorded as a file, and keeps that from changing until act returns.
func (s *replica) withRecord(digest artifact.Digest, act func(isFile bool) error) error {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	return s.view(func(v *view) error {
		record, found := v.blob(digest)
		return act(found && record.isFile())
	})
}

// deleteIfUnrecorded deletes a blob's file unless it has a record. Readers that have it open can finish.
func (s *replica) deleteIfUnrecorded(digest artifact.Digest) error {
	var file *os.File
	defer func() { _ = file.Close() }()
	return s.withRecord(digest, func(isFile bool) error {
		if !isFile && s.files.backups > 0 {
			s.files.cleanup.dropped = append(s.files.cleanup.dropped, digest)
		} else if !isFile {
			file, _ = os.Open(s.blobPath(digest)) // so that the slow freeing of its blocks happens at Close, outside the lock
			_ = os.Remove(s.blobPath(digest))     // a later sweep tries again
		}
		return nil
	})
}

// eachFile visits a folder of any size in bounded memory.
func eachFile(dir string, visit func(fs.DirEntry) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	for {
		entries, _ := folder.ReadDir(1024)
		if len(entries) == 0 {
			return nil
		}
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
	}
}

func eachBlobFile(dir string, visit func(artifact.Digest) error) error {
	return eachFile(dir, func(entry fs.DirEntry) error {
		if digest, err := artifact.ParseDigest(entry.Name()); err == nil {
			return visit(digest)
		}
		return nil
	})
}
