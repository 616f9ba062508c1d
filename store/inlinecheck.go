package store

import (
	"context"
	"hash/maphash"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// The records of blobs are ordered by digest and their bytes by serial, so checking each
// against the other takes a random read per blob. An inlineCheck reads both tables in order
// instead. It divides the serials into groups, and for each group adds a hash of what every record
// says and subtracts a hash of what every row of bytes holds. A group that sums to zero is intact.
// Any other may be intact too, so its blobs are read one by one.
type inlineCheck struct {
	sums       [1 << 14]uint64
	lastSerial int64 // later blobs were not checked
}

func (v *view) checkInlineBlobs(ctx context.Context) (*inlineCheck, error) {
	type inlineBlob struct {
		serial int64
		artifact.Blob
	}
	check, seed := &inlineCheck{lastSerial: v.head.serial}, maphash.MakeSeed()
	for key, row := range v.kv.Scan(blobsTable, nil, nil) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if record := parseBlobRecord(row); record.inline() {
			*check.sum(record.serial) += maphash.Comparable(seed, inlineBlob{record.serial, artifact.Blob{Digest: digestAt(key), Size: record.size}})
		}
	}
	buffer := make([]byte, blobfile.MaxPacked)
	for key, stored := range v.kv.Scan(kv.Bulk, nil, nil) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if len(key) == len(ordered(v.head.serial)) { // no row checksum covers this table
			serial := numberAt(key)
			*check.sum(serial) -= maphash.Comparable(seed, inlineBlob{serial, artifact.BlobOf(blobfile.GuessUnpacked(buffer, stored))})
		}
	}
	return check, nil
}

func (c *inlineCheck) sum(serial int64) *uint64 { return &c.sums[uint64(serial)%uint64(len(c.sums))] }

// isIntact reports whether an inline blob has the right bytes. It reads them unless check, which may be nil, has cleared their group.
func (v *view) isIntact(check *inlineCheck, digest artifact.Digest, record blobRecord) bool {
	if check != nil && record.serial <= check.lastSerial && *check.sum(record.serial) == 0 {
		return true
	}
	_, err := v.inlineData(digest, record)
	return err == nil
}
