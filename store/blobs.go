package store

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/blobfile"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const (
	blobsTable  kv.Table = "blobs"  // digest → blobRecord
	unusedTable kv.Table = "unused" // when it lost its last reference, digest → nothing
)

// A blobRecord says that the store holds a blob.
type blobRecord struct {
	size     int64
	refs     int64
	serial   int64 // the key of its bytes in kv.Bulk; 0 for a file
	cost     int64 // its share of the usage
	released int64 // when it lost its last reference, if it has none
}

func (r *blobRecord) fields() []*int64 {
	return []*int64{&r.size, &r.refs, &r.serial, &r.cost, &r.released}
}

func (r *blobRecord) unusedKey(digest artifact.Digest) []byte {
	return append(ordered(r.released), digest[:]...)
}

func (r *blobRecord) inline() bool { return r.serial != 0 }

func parseBlobRecord(row []byte) (r blobRecord) {
	readFields(row, r.fields()...)
	return r
}

func (v *view) blob(digest artifact.Digest) (blobRecord, bool) {
	row := v.kv.Get(blobsTable, digest[:])
	return parseBlobRecord(row), row != nil
}

func (v *view) Blob(digest artifact.Digest) (artifact.Blob, error) {
	record, found := v.blob(digest)
	if !found {
		return artifact.Blob{}, noSuchBlob(digest)
	}
	return artifact.Blob{Digest: digest, Size: record.size}, nil
}

func noSuchBlob(digest artifact.Digest) error {
	return artifact.Refuse(artifact.NotFound, "blob %s is not in the store", digest.Short())
}

// inlineData returns the checked bytes of a blob that lives in the database.
func (v *view) inlineData(digest artifact.Digest, record blobRecord) ([]byte, error) {
	stored := v.kv.Get(kv.Bulk, ordered(record.serial))
	data, err := blobfile.Unpack(nil, stored, int(record.size))
	if err != nil || artifact.Sum(data) != digest {
		return nil, fmt.Errorf("blob %s: %w: %w", digest.Short(), storeapi.ErrNoCopy, blobfile.ErrDamaged)
	}
	return data, nil
}

// An offer is a blob in the change's payload.
type offer struct {
	size   int64
	stored []byte
	inline bool
}

func (tx *txn) offer(digest artifact.Digest) (offer, bool) {
	if tx.offered == nil {
		tx.offered = map[artifact.Digest]offer{}
		for _, blob := range tx.change.Payload.Files {
			tx.offered[blob.Digest] = offer{size: blob.Size}
		}
		for _, blob := range tx.change.Payload.Inline {
			tx.offered[blob.Digest] = offer{size: blob.Size, stored: blob.Stored, inline: true}
		}
	}
	o, found := tx.offered[digest]
	return o, found
}

// retain adds a reference to each blob, taking new ones from the payload.
func (tx *txn) retain(blobs ...artifact.Blob) error {
	var missing []artifact.Blob
	for _, blob := range blobs {
		record, found := tx.blob(blob.Digest)
		if !found {
			o, offered := tx.offer(blob.Digest)
			if !offered {
				missing = append(missing, blob)
				continue
			}
			record = tx.admit(o)
		} else if record.refs == 0 {
			tx.kv.Delete(unusedTable, record.unusedKey(blob.Digest))
			record.released = 0
		}
		if record.size != blob.Size {
			return wrongSize(blob, record.size)
		}
		record.refs++
		tx.kv.Put(blobsTable, blob.Digest[:], appendFields(nil, record.fields()...))
	}
	return missingBlobs(missing)
}

func (tx *txn) admit(o offer) blobRecord {
	record := blobRecord{size: o.size, cost: o.size}
	if o.inline {
		record.serial, record.cost = tx.nextSerial(), int64(len(o.stored))
		tx.kv.Put(kv.Bulk, ordered(record.serial), o.stored)
	}
	tx.head.usage.Blobs++
	tx.head.usage.Bytes += record.cost
	return record
}

func wrongSize(blob artifact.Blob, size int64) error {
	return artifact.Refuse(artifact.Invalid, "blob %s has %d bytes, not %d", blob.Digest.Short(), size, blob.Size)
}

func missingBlobs(missing []artifact.Blob) error {
	if len(missing) == 0 {
		return nil
	}
	message := fmt.Sprintf("the store lacks %d of the blobs named, such as %s", len(missing), missing[0].Digest.Short())
	return &artifact.Refusal{Reason: artifact.MissingBlobs, Message: message, Missing: missing}
}

// A fate says what becomes of a blob that loses its last reference.
type fate bool

const (
	freeNow fate = false
	linger  fate = true // until a collection, since a worker may be about to download it
)

func (tx *txn) release(then fate, blobs ...artifact.Blob) {
	for _, blob := range blobs {
		record, found := tx.blob(blob.Digest)
		if !found || record.refs == 0 {
			panic("blob " + blob.Digest.Short() + " is in use but has no record of it")
		}
		if record.refs--; record.refs == 0 {
			if then == freeNow {
				tx.dropBlob(blob.Digest, record)
				continue
			}
			record.released = tx.head.clock
			tx.kv.Put(unusedTable, record.unusedKey(blob.Digest), nil)
		}
		tx.kv.Put(blobsTable, blob.Digest[:], appendFields(nil, record.fields()...))
	}
}

func (tx *txn) dropBlob(digest artifact.Digest, record blobRecord) {
	tx.kv.Delete(blobsTable, digest[:])
	if record.inline() {
		tx.kv.Delete(kv.Bulk, ordered(record.serial))
	} else {
		tx.dropped = append(tx.dropped, digest)
	}
	tx.head.usage.Blobs--
	tx.head.usage.Bytes -= record.cost
}
