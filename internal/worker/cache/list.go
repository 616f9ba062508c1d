package cache

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
)

// Blobs lists the blobs of at least the given size, the last to be added first. [Cache.Open] may yet refuse them.
func (c *Cache) Blobs(least int64) (blobs []artifact.Blob) {
	dir := filepath.Join(c.root, "blobs")
	entries, _ := os.ReadDir(dir) // a cache that cannot be read has none
	added := map[artifact.Blob]int64{}
	for _, entry := range entries {
		digest, err := artifact.ParseDigest(entry.Name())
		if err != nil {
			continue
		}
		if file, err := statPath(filepath.Join(dir, entry.Name()), unix.Stat); err == nil && file.Size >= least {
			blob := artifact.Blob{Digest: digest, Size: file.Size}
			blobs, added[blob] = append(blobs, blob), file.Ctime
		}
	}
	slices.SortFunc(blobs, func(a, b artifact.Blob) int { return cmp.Compare(added[b], added[a]) })
	return blobs
}
