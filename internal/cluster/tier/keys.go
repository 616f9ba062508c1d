package tier

import (
	"fmt"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The layout of a prefix. Numbers have a fixed width, so that keys sort by them. A key of any other form is left alone.
const (
	blobsFolder  = "blobs/"  // DIGEST-ID
	claimsFolder = "claims/" // GENERATION-CLUSTER
	indexFolder  = "index/"  // GENERATION-INDEX.zst, where INDEX is that of the Raft log

	writeTestKey = "write-test" // which a node writes and deletes to try its credentials

	claimFormat = claimsFolder + "%08d-%s"
	indexFormat = indexFolder + "%08d-%020d.zst"
)

func blobKey(key storeapi.BucketKey) string {
	return blobsFolder + key.Digest.String() + "-" + key.ID.String()
}

func parseBlobKey(text string) (key storeapi.BucketKey, ok bool) {
	digest, id, _ := strings.Cut(strings.TrimPrefix(text, blobsFolder), "-")
	key.Digest, _ = artifact.ParseDigest(digest)
	key.ID, _ = storeapi.ParseID(id)
	return key, blobKey(key) == text
}

func indexKey(generation int64, index uint64) string {
	return fmt.Sprintf(indexFormat, generation, index)
}

func parseIndexKey(text string) (generation int64, ok bool) {
	var index uint64
	_, _ = fmt.Sscanf(text, indexFormat, &generation, &index)
	return generation, indexKey(generation, index) == text
}

func isIndexKey(text string) bool {
	_, ok := parseIndexKey(text)
	return ok
}

// A claim says that a cluster has taken a prefix. The one with the highest generation holds.
type claim struct {
	generation int64
	cluster    string
}

func (c claim) key() string { return fmt.Sprintf(claimFormat, c.generation, c.cluster) }

func parseClaim(text string) (c claim, ok bool) {
	_, _ = fmt.Sscanf(text, claimFormat, &c.generation, &c.cluster)
	return c, c.key() == text && c.generation > 0 && !strings.Contains(c.cluster, "/")
}
