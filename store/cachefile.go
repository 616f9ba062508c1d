package store

import (
	"cmp"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func (s *replica) NewCacheFile(blob artifact.Blob) (_ storeapi.CacheFile, err error) {
	downloading := s.headroom.downloading.Add(blob.Size)
	defer func() {
		if err != nil {
			s.headroom.downloading.Add(-blob.Size)
		}
	}()
	if limit := s.options.MaxDisk; limit > 0 && (blob.Size > limit/2 || downloading > limit-limit/4) {
		return nil, artifact.Refuse(artifact.NoSpace, "blob %s would take too much of --max-size", blob.Digest.Short())
	}
	if err := cmp.Or(s.checkFree(blob.Size), s.makeFolders()); err != nil {
		return nil, noSpace(err)
	}
	file, err := os.CreateTemp(s.path(uploadsDir), "download-")
	if err != nil {
		return nil, noSpace(err)
	}
	return &cacheFile{s, blob, file}, nil
}

// A cacheFile is never synced. If a power cut tears it, it fails its checks and is downloaded again.
type cacheFile struct {
	store *replica
	blob  artifact.Blob
	file  *os.File
}

func (c *cacheFile) File() *os.File { return c.file }

func (c *cacheFile) WriteAt(p []byte, offset int64) (int, error) {
	c.store.headroom.take(len(p))
	n, err := c.file.WriteAt(p, offset)
	return n, noSpace(err)
}

func (c *cacheFile) Finish(complete bool) {
	if complete && os.Link(c.file.Name(), c.store.blobPath(c.blob.Digest)) == nil { // a link leaves a synced copy in place
		_ = c.store.copyInstalled(c.blob.Digest) // a store that has failed says so at its next use
	}
	_ = os.Remove(c.file.Name())
	c.store.headroom.downloading.Add(-c.blob.Size)
}
