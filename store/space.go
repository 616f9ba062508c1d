package store

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// freeAhead deletes the content that unflushed changes have dropped, to make room for
// their flush. That is safe only with a log, which drops the records again after a crash.
func (s *replica) freeAhead(work settled) error {
	if err := s.tidy(settled{dropped: work.dropped}); err != nil {
		return err
	}
	for _, upload := range work.uploads { // they hold a second link to each file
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
		if s.Index() <= unused.Index && s.files.retained == 0 {
			for _, digest := range unused.Digests {
				_ = os.Remove(s.blobPath(digest))
				for _, upload := range s.files.settled.uploads { // applied but not yet durable, so they still link to it
					_ = os.Remove(s.stagedPath(upload, digest))
				}
			}
		}
		s.files.mu.Unlock()
	}
	return errors.Join(err, s.db.ReleaseFreePages())
}

func eachBlobFile(dir string, visit func(artifact.Digest) error) error {
	return eachFile(dir, func(entry fs.DirEntry) error {
		if digest, err := artifact.ParseDigest(entry.Name()); err == nil {
			return visit(digest)
		}
		return nil
	})
}
