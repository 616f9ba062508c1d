package storeapi

import (
	"io"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
)

// A Bucket is the replicated state of a cluster's S3 tier. The zero value means that it has none.
type Bucket struct {
	Attachment
	// Epoch rises before objects that nothing names are deleted. A placement from an earlier one is refused.
	Epoch int64 `json:"epoch"`
	// FileBytes is the part of the usage that is in blobs too large for the database.
	FileBytes int64 `json:"file_bytes"`
	// Unplaced counts those of them that have no good placement, and so depend on the nodes' disks.
	Unplaced int64 `json:"unplaced"`
}

// An Attachment ties a store to a prefix that its cluster has claimed.
type Attachment struct {
	URL        string `json:"url"`
	Cluster    string `json:"cluster"`
	Generation int64  `json:"generation"` // of the claim
	// Recovering is set until the index that a lost cluster saved there has been restored.
	Recovering bool `json:"recovering"`
}

// Attached reports whether the store has a bucket.
func (a Attachment) Attached() bool { return a.URL != "" }

// A BucketKey names one object in the bucket. Each upload has a new ID, so
// the deletion of a blob's object can never hit a later upload of that blob.
type BucketKey struct {
	Digest artifact.Digest `json:"digest"`
	ID     ID              `json:"id"`
}

// A Placement says that a blob is in the bucket.
type Placement struct {
	BucketKey
	Size   int64           `json:"size"`   // of the blob
	Header artifact.Digest `json:"header"` // see [blobfile.ParseHeader]
	Epoch  int64           `json:"epoch"`  // as of before the upload
	// Suspect is set once the object has been found missing or changed. It is kept, since the fault may pass.
	Suspect bool `json:"suspect"`
}

// Blob returns the blob that is placed.
func (p Placement) Blob() artifact.Blob { return artifact.Blob{Digest: p.Digest, Size: p.Size} }

// Exists reports whether p names an object.
func (p Placement) Exists() bool { return p.ID != ID{} }

// Good reports whether p names an object with no known fault.
func (p Placement) Good() bool { return p.Exists() && !p.Suspect }

// Tiered is the part of a [Store] that an S3 tier needs. All but SaveIndex and RestoreIndex work during a restore too.
type Tiered interface {
	// Bucket returns the state of the tier.
	Bucket() Bucket
	// Placement returns a blob's placement, which may not exist.
	Placement(digest artifact.Digest) Placement
	// EachFile visits every blob that is too large for the database, with its placement, which may not exist.
	EachFile(visit func(artifact.Blob, Placement) error) error
	// Tombstones lists up to limit objects that are no longer needed, and have yet to be deleted.
	Tombstones(limit int) ([]BucketKey, error)
	// Unknown returns the keys that neither a placement nor a tombstone names.
	Unknown(keys []BucketKey) ([]BucketKey, error)

	// OpenFile opens the file of a blob in an upload or, if that is zero, in the blob folder.
	OpenFile(upload ID, blob artifact.Blob) (*blobfile.Reader, error)
	// HasLocalCopy reports whether this replica can read a blob without the bucket or its peers.
	HasLocalCopy(digest artifact.Digest) bool
	// NewCacheFile returns an empty file for a copy of a placed blob. It
	// refuses with [artifact.NoSpace] if the blob is too large for this disk.
	NewCacheFile(blob artifact.Blob) (CacheFile, error)

	// SaveIndex writes the state without its blob files, and returns its index. See [Store.WriteSnapshot] about w.
	SaveIndex(w io.Writer) (index uint64, err error)
	// RestoreIndex puts what SaveIndex wrote into a store that is recovering. See [Store.Restore] about commit.
	RestoreIndex(saved io.Reader, commit func(RestoreStep, Payload) (more bool, err error)) error
}

// A CacheFile is a blob's file while it is downloaded.
type CacheFile interface {
	io.WriterAt
	// File is for reading. Its owner closes it.
	File() *os.File
	// Finish makes the file this replica's copy if it is complete, and otherwise deletes it.
	Finish(complete bool)
}
