package store

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// How long an upload may lie untouched before it counts as abandoned.
const (
	uploadLife      = time.Hour
	shortUploadLife = 5 * time.Minute // on a nearly full disk, where many uploads fail halfway
)

func (s *replica) Reclaim(compact bool) error {
	if err := s.Sweep(); err != nil {
		return err
	}
	if s.checkFree(s.db.Size()) != nil { // a compaction may not fit, and this needs no room
		if err := s.failIfDamaged(s.db.ReleaseFreePages()); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(s.path(damagedDir)); err != nil || !compact {
		return err
	}
	return noSpace(s.failIfDamaged(s.db.Compact()))
}

func (s *replica) Sweep() error {
	if err := errors.Join(s.flushIfRoom(), s.makeFolders()); err != nil {
		return err
	}
	var err error
	short := s.CheckSpace(1) != nil
	switch {
	case s.full.Load(): // changes that a crash would apply again may need any upload
	case short:
		err = s.sweepUploads(shortUploadLife)
	default:
		err = s.sweepUploads(uploadLife)
		s.rescan() // finds the files that someone has deleted
	}
	err = errors.Join(err, eachBlobFile(s.path(blobsDir), s.deleteIfUnrecorded))
	if short {
		err = errors.Join(err, s.failIfDamaged(s.db.ReleaseFreePages()))
	}
	return err
}

func (s *replica) SweepUploads() error { return s.sweepUploads(uploadLife) }

func (s *replica) sweepUploads(life time.Duration) error {
	var stale []storeapi.ID
	err := eachFile(s.path(uploadsDir), func(entry fs.DirEntry) error {
		path := s.path(uploadsDir, entry.Name())
		if time.Since(lastWritten(path)) < life {
			return nil
		}
		if upload, err := storeapi.ParseID(entry.Name()); err == nil {
			stale = append(stale, upload)
			return nil
		}
		return os.RemoveAll(path)
	})
	stale, syncErr := s.syncUploads(stale)
	for _, upload := range stale {
		s.files.sweeping.Lock()
		if time.Since(lastWritten(s.path(uploadsDir, upload.String()))) >= life {
			s.Abandon(upload)
		}
		s.files.sweeping.Unlock()
	}
	return errors.Join(err, syncErr)
}

// touchUpload keeps an upload, if it is still there, from being swept for another uploadLife.
func (s *replica) touchUpload(upload storeapi.ID) {
	s.files.sweeping.Lock()
	defer s.files.sweeping.Unlock()
	_ = os.Chtimes(s.path(uploadsDir, upload.String()), time.Time{}, time.Now())
}

// lastWritten returns when path, or a file directly in it, last changed.
func lastWritten(path string) (last time.Time) {
	note := func(info fs.FileInfo, err error) error {
		if err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
		return nil
	}
	_ = note(os.Stat(path))
	_ = eachFile(path, func(entry fs.DirEntry) error { return note(entry.Info()) })
	return last
}

// freeBeforeFlush deletes the content that unflushed changes have dropped, to make room for
// their flush. That is safe only with a log, which drops the records again after a crash.
func (s *replica) freeBeforeFlush(work cleanup) error {
	if err := s.cleanUp(cleanup{dropped: work.dropped}); err != nil {
		return err
	}
	for _, upload := range work.uploads { // each holds a second hard link to its files
		_ = eachBlobFile(s.path(uploadsDir, upload.String()), func(digest artifact.Digest) error {
			return s.withRecord(digest, func(isFile bool) error {
				if !isFile {
					_ = os.Remove(s.stagedPath(upload, digest))
				}
				return nil
			})
		})
	}
	return s.db.FlushBulkDeletions()
}

func (s *replica) DropUnused(ask func([]artifact.Digest) (storeapi.Unused, error)) error {
	const batch = 4096
	var all []artifact.Digest
	err := eachBlobFile(s.path(blobsDir), func(digest artifact.Digest) error {
		all = append(all, digest)
		return nil
	})
	for digests := range slices.Chunk(all, batch) {
		unused, err := ask(digests)
		if err != nil {
			return err
		}
		s.files.mu.Lock()
		if s.Index() <= unused.Index && s.files.backups == 0 {
			for _, digest := range unused.Digests {
				_ = os.Remove(s.blobPath(digest))
				for _, upload := range s.files.cleanup.uploads { // applied but not yet durable, so they still link to it
					_ = os.Remove(s.stagedPath(upload, digest))
				}
			}
		}
		s.files.mu.Unlock()
	}
	return errors.Join(err, s.db.ReleaseFreePages())
}
