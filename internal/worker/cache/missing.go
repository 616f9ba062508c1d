package cache

import "github.com/artifactd/artifactd/artifact"

// Missing returns the blobs of which the cache has no copy that passes its check.
func (c *Cache) Missing(blobs []artifact.Blob) (missing []artifact.Blob) {
	for _, blob := range blobs {
		if f, err := c.Open(blob); err == nil {
			f.Close()
		} else {
			missing = append(missing, blob)
		}
	}
	return missing
}
