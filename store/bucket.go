package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// These tables say what is in the bucket, so that nobody has to ask it. Package
// internal/cluster/tier explains the protocol. A store without a bucket has no row in them.
const (
	bucketTable     kv.Table = "bucket"     // one row: storeapi.Bucket
	placementsTable kv.Table = "placements" // digest → ID, header digest, size, suspect
	tombstonesTable kv.Table = "tombstones" // digest, ID → nothing
)

func isBucketTable(table kv.Table) bool {
	return table == bucketTable || table == placementsTable || table == tombstonesTable
}

func (v *view) Bucket() storeapi.Bucket {
	bucket, _ := lookup[storeapi.Bucket](v, bucketTable, []byte(bucketTable))
	return bucket
}

// updateBucket changes the bucket's row, if the store has one.
func (tx *txn) updateBucket(change func(*storeapi.Bucket)) {
	if bucket := tx.Bucket(); bucket.Attached() {
		change(&bucket)
		tx.kv.Put(bucketTable, []byte(bucketTable), encode(bucket))
	}
}

func (v *view) placement(digest artifact.Digest) (p storeapi.Placement) {
	row := v.kv.Get(placementsTable, digest[:])
	row = row[copy(p.ID[:], row):]
	var suspect int64
	readFields(row[copy(p.Header[:], row):], &p.Size, &suspect)
	p.Digest, p.Suspect = digest, suspect != 0
	return p
}

func (tx *txn) putPlacement(p storeapi.Placement) {
	var suspect int64
	if p.Suspect {
		suspect = 1
	}
	tx.kv.Put(placementsTable, p.Digest[:], appendFields(slices.Concat(p.ID[:], p.Header[:]), &p.Size, &suspect))
}

func tombstoneKey(key storeapi.BucketKey) []byte { return slices.Concat(key.Digest[:], key.ID[:]) }

// dropPlacement leaves a tombstone in the stead of a blob's placement, if it has one.
func (tx *txn) dropPlacement(p storeapi.Placement) {
	if p.Exists() {
		tx.kv.Delete(placementsTable, p.Digest[:])
		tx.kv.Put(tombstonesTable, tombstoneKey(p.BucketKey), nil)
	}
}

// fileAdded and fileDropped keep the bucket's rows in step with the records of files.
func (tx *txn) fileAdded(record blobRecord) {
	tx.updateBucket(func(b *storeapi.Bucket) {
		b.FileBytes += record.cost
		b.Unplaced++
	})
}

func (tx *txn) fileDropped(digest artifact.Digest, record blobRecord) {
	tx.updateBucket(func(b *storeapi.Bucket) {
		p := tx.placement(digest)
		b.FileBytes -= record.cost
		if !p.Good() {
			b.Unplaced--
		}
		tx.dropPlacement(p)
	})
}

// countFiles sets the bucket's counters from the records.
func (tx *txn) countFiles() {
	tx.updateBucket(func(b *storeapi.Bucket) {
		b.FileBytes, b.Unplaced = 0, 0
		for key, row := range tx.kv.Scan(blobsTable, nil, nil) {
			if record := parseBlobRecord(row); record.isFile() {
				b.FileBytes += record.cost
				if !tx.placement(digestAt(key)).Good() {
					b.Unplaced++
				}
			}
		}
	})
}

func (tx *txn) AttachBucket(a storeapi.Attachment) error {
	bucket := tx.Bucket()
	if a.Generation <= bucket.Generation { // an earlier leader has done it
		return nil
	}
	if a.Recovering && !bucket.Recovering {
		if _, err := tx.Restore(&storeapi.RestoreStep{Session: 1, Action: beginRestore}); err != nil {
			return err
		}
	}
	bucket.Attachment = a
	bucket.Epoch++
	tx.kv.Put(bucketTable, []byte(bucketTable), encode(bucket))
	tx.countFiles()
	return nil
}

// placeFiles records the placements in the change's payload. One that does not exist
// stands for a blob that its writer did not upload, since it had a good placement then.
// If that is gone, or an object may have been deleted as unknown, the writer must upload again.
func (tx *txn) placeFiles() error {
	var again []artifact.Blob
	for _, p := range tx.change.Payload.Placed {
		record, found := tx.blob(p.Digest)
		switch old := tx.placement(p.Digest); {
		case !found || !record.isFile() || old.Good():
			if p.Exists() && p.ID != old.ID {
				tx.kv.Put(tombstonesTable, tombstoneKey(p.BucketKey), nil)
			}
		case !p.Exists() || p.Epoch != tx.Bucket().Epoch:
			again = append(again, p.Blob())
		default:
			tx.dropPlacement(old)
			tx.putPlacement(p)
			tx.updateBucket(func(b *storeapi.Bucket) { b.Unplaced-- })
		}
	}
	return missingBlobs(again)
}

func (tx *txn) SetSuspect(key storeapi.BucketKey, suspect bool) {
	p := tx.placement(key.Digest)
	if !p.Exists() || p.ID != key.ID || p.Suspect == suspect {
		return
	}
	p.Suspect = suspect
	tx.putPlacement(p)
	if suspect {
		tx.suspected = append(tx.suspected, p.Blob())
		tx.updateBucket(func(b *storeapi.Bucket) { b.Unplaced++ })
	} else {
		tx.updateBucket(func(b *storeapi.Bucket) { b.Unplaced-- })
	}
}

func (tx *txn) DropTombstones(keys []storeapi.BucketKey) {
	for _, key := range keys {
		tx.kv.Delete(tombstonesTable, tombstoneKey(key))
	}
}

func (tx *txn) NextEpoch() { tx.updateBucket(func(b *storeapi.Bucket) { b.Epoch++ }) }

// A store that has failed answers the next two with zero values, and applies nothing more.

func (s *replica) Bucket() storeapi.Bucket {
	bucket, _ := query(s, (*view).Bucket)
	return bucket
}

func (s *replica) Placement(digest artifact.Digest) storeapi.Placement {
	p, _ := query(s, func(v *view) storeapi.Placement { return v.placement(digest) })
	return p
}

func (s *replica) EachFile(visit func(artifact.Blob, storeapi.Placement) error) error {
	return s.eachBlob(func(b listedBlob) error {
		if !b.isFile {
			return nil
		}
		return visit(b.Blob, b.placement)
	})
}

func (s *replica) Tombstones(limit int) ([]storeapi.BucketKey, error) {
	return query(s, func(v *view) (keys []storeapi.BucketKey) {
		for _, key := range v.keysWhile(tombstonesTable, limit, func(_, _ []byte) bool { return true }) {
			keys = append(keys, storeapi.BucketKey{Digest: digestAt(key), ID: storeapi.ID(key[len(artifact.Digest{}):])})
		}
		return keys
	})
}

func (s *replica) Unknown(keys []storeapi.BucketKey) ([]storeapi.BucketKey, error) {
	return query(s, func(v *view) []storeapi.BucketKey {
		return slices.DeleteFunc(slices.Clone(keys), func(key storeapi.BucketKey) bool {
			return v.placement(key.Digest).ID == key.ID || v.hasRows(tombstonesTable, tombstoneKey(key))
		})
	})
}
