package store

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/disk"
	"github.com/artifactd/artifactd/internal/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// How long an upload may lie untouched before it counts as abandoned.
const (
	uploadLife      = time.Hour
	shortUploadLife = 5 * time.Minute // on a nearly full disk, which refuses uploads halfway
)

// files is the bookkeeping that keeps the blob folder in line with the records.
type files struct {
	mu       sync.Mutex // held while a change is applied, and from a look at a record to the act on its file
	settled  settled
	lacking  map[artifact.Blob]struct{}
	lacked   signal
	unlinked map[artifact.Digest]storeapi.ID // blobs that a full disk has left in their uploads
	retained int                             // backups in progress, during which no file is deleted

	surveying sync.Mutex
	surveyed  int // the generation of the database for which lacking is complete

	sweeping sync.Mutex // held from a look at an upload's age to its deletion
}

// settled is the file work that must wait until its changes are durable: were an
// upload deleted sooner, a change applied again after a crash would not find it.
type settled struct {
	uploads []storeapi.ID
	dropped []artifact.Digest
}

func (f *files) takeSettled() settled {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := f.settled
	f.settled = settled{}
	if f.retained > 0 {
		taken.dropped, f.settled.dropped = nil, taken.dropped
	}
	return taken
}

// putBack leaves uploads for the next flush.
func (f *files) putBack(uploads []storeapi.ID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settled.uploads = append(f.settled.uploads, uploads...)
}

func (f *files) lack(blob artifact.Blob) {
	f.lacking[blob] = struct{}{}
	f.lacked.wake()
}

func (s *replica) blobPath(digest artifact.Digest) string { return s.path(blobsDir, digest.String()) }

func (s *replica) damagedPath(digest artifact.Digest) string {
	return s.path(damagedDir, digest.String())
}

// settle puts a successful change's blobs in place, before any reader can see it.
func (s *replica) settle(tx *txn) error {
	payload := tx.change.Payload
	for _, blob := range payload.Files {
		if record, found := tx.blob(blob.Digest); !found || record.inline() {
			continue
		}
		err := s.link(payload.Upload, blob.Digest)
		if errors.Is(err, fs.ErrNotExist) || disk.IsFull(err) && s.options.Logged { // each flush tries again
			s.files.lack(blob)
		} else if err != nil {
			return err
		}
		if disk.IsFull(err) {
			s.files.unlinked[blob.Digest] = payload.Upload
		}
	}
	for _, blob := range payload.Inline {
		// A blob that was here before may be damaged, and these bytes mend it.
		if record, found := tx.blob(blob.Digest); found && record.inline() && record.serial <= tx.firstSerial {
			if _, err := tx.inlineData(blob.Digest, record); err != nil {
				tx.kv.Put(kv.Bulk, ordered(record.serial), blob.Stored)
			}
		}
	}
	if payload.Upload != (storeapi.ID{}) {
		s.files.settled.uploads = append(s.files.settled.uploads, payload.Upload)
	}
	s.files.settled.dropped = append(s.files.settled.dropped, tx.dropped...)
	return nil
}

// link gives a staged file its name in the blob folder, unless a copy is there,
// or it had that name before and was set aside.
func (s *replica) link(upload storeapi.ID, digest artifact.Digest) error {
	path := s.stagedPath(upload, digest)
	if damaged, err := os.Stat(s.damagedPath(digest)); err == nil {
		if staged, err := os.Stat(path); err == nil && os.SameFile(staged, damaged) {
			return nil
		}
	}
	err := os.Link(path, s.blobPath(digest))
	if errors.Is(err, fs.ErrNotExist) && disk.Exists(path) {
		if err = s.makeFolders(); err == nil {
			err = os.Link(path, s.blobPath(digest))
		}
	}
	if err != nil && disk.Exists(s.blobPath(digest)) {
		return nil
	}
	return err
}

// tidy does the file work of changes that are now durable.
func (s *replica) tidy(work settled) error {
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

// secure puts the uploads' files that have a record durably in place, and
// returns the uploads that can now be deleted.
func (s *replica) secure(uploads []storeapi.ID) (secured []storeapi.ID, _ error) {
	for _, upload := range uploads {
		if err := s.adopt(upload); err == nil {
			secured = append(secured, upload)
		} else if disk.IsFull(err) {
			return nil, err
		}
	}
	if len(secured) == 0 {
		return nil, nil
	}
	err := disk.Sync("blobs.dirsync", s.path(blobsDir))
	if errors.Is(err, fs.ErrNotExist) { // the folder has just been deleted; the next survey links the uploads again
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return secured, nil
}

// adopt links those of an upload's files that have a record.
func (s *replica) adopt(upload storeapi.ID) error {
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

// withRecord tells act whether a blob is recorded as a file, and keeps that true until it returns.
func (s *replica) withRecord(digest artifact.Digest, act func(isFile bool) error) error {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	return s.view(func(v *view) error {
		record, found := v.blob(digest)
		return act(found && !record.inline())
	})
}

// deleteIfUnrecorded leaves those who have the file open able to read it to the end.
func (s *replica) deleteIfUnrecorded(digest artifact.Digest) error {
	var file *os.File
	defer func() { _ = file.Close() }()
	return s.withRecord(digest, func(isFile bool) error {
		if !isFile && s.files.retained > 0 {
			s.files.settled.dropped = append(s.files.settled.dropped, digest)
		} else if !isFile {
			file, _ = os.Open(s.blobPath(digest)) // so that freeing its blocks waits until the lock is released
			_ = os.Remove(s.blobPath(digest))     // a later sweep tries again
		}
		return nil
	})
}

func (s *replica) Sweep() error {
	if err := errors.Join(s.flushIfRoom(), s.makeFolders()); err != nil {
		return err
	}
	var err error
	short := s.Room(1) != nil
	switch {
	case s.full.Load(): // changes that a crash would apply again may need any upload
	case short:
		err = s.sweepUploads(shortUploadLife)
	default:
		err = s.sweepUploads(uploadLife)
		s.surveyAgain() // finds the files that someone has deleted
	}
	err = errors.Join(err, eachBlobFile(s.path(blobsDir), s.deleteIfUnrecorded))
	if short {
		err = errors.Join(err, s.check(s.db.ReleaseFreePages()))
	}
	return err
}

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
	stale, secureErr := s.secure(stale)
	for _, upload := range stale {
		s.files.sweeping.Lock()
		if time.Since(lastWritten(s.path(uploadsDir, upload.String()))) >= life {
			s.Abandon(upload)
		}
		s.files.sweeping.Unlock()
	}
	return errors.Join(err, secureErr)
}

// renew keeps an upload, if it is still there, from being swept for another uploadLife.
func (s *replica) renew(upload storeapi.ID) {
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

func (s *replica) Lacking() ([]artifact.Blob, <-chan struct{}, error) {
	more := s.files.lacked.next()
	if err := s.survey(); err != nil {
		return nil, more, err
	}
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	err := s.view(func(v *view) error {
		maps.DeleteFunc(s.files.lacking, func(blob artifact.Blob, _ struct{}) bool {
			record, found := v.blob(blob.Digest)
			return !found || s.hasCopy(v, blob.Digest, record)
		})
		return nil
	})
	return slices.Collect(maps.Keys(s.files.lacking)), more, err
}

// survey looks for every record's file, once after the state was opened or replaced.
func (s *replica) survey() error {
	s.files.surveying.Lock()
	defer s.files.surveying.Unlock()
	generation := s.db.Generation()
	if s.files.surveyed == generation {
		return nil
	}
	s.files.surveyed = generation // what fails below has failed the store
	// A snapshot may have skipped the change that names an upload.
	_ = eachFile(s.path(uploadsDir), func(entry fs.DirEntry) error {
		if upload, err := storeapi.ParseID(entry.Name()); err == nil {
			_ = s.adopt(upload) // what fails here is found lacking below
		}
		return nil
	})
	return s.eachBlob(func(blob artifact.Blob, inline bool) error {
		if !inline && !disk.Exists(s.blobPath(blob.Digest)) {
			s.noteLacking(blob)
		}
		return nil
	})
}

func (s *replica) noteLacking(blob artifact.Blob) {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	s.files.lack(blob)
}

// eachBlob visits every blob, and holds no view while it does.
func (s *replica) eachBlob(visit func(blob artifact.Blob, inline bool) error) error {
	const pageSize = 1024
	for from := []byte{}; from != nil; {
		var blobs []artifact.Blob
		var inline []bool
		err := s.view(func(v *view) error {
			start := from
			from = nil
			for key, row := range v.kv.Scan(blobsTable, nil, start) {
				if len(blobs) == pageSize {
					from = slices.Clone(key)
					break
				}
				record := parseBlobRecord(row)
				blobs, inline = append(blobs, artifact.Blob{Digest: digestAt(key), Size: record.size}), append(inline, record.inline())
			}
			return nil
		})
		for i := 0; err == nil && i < len(blobs); i++ {
			err = visit(blobs[i], inline[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
