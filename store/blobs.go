package store

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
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
	serial   int64 // the key of its bytes in kv.Bulk; 0 for a file; or compositeSerial
	cost     int64 // its share of the usage, without its list of chunks
	released int64 // when it lost its last reference, if it has none
}

func (r *blobRecord) fields() []*int64 {
	return []*int64{&r.size, &r.refs, &r.serial, &r.cost, &r.released}
}

func (r *blobRecord) unusedKey(digest artifact.Digest) []byte {
	return append(ordered(r.released), digest[:]...)
}

// compositeSerial marks a blob whose bytes are in other blobs; see chunks.go.
const compositeSerial = -1

func (r *blobRecord) inline() bool { return r.serial > 0 }

func (r *blobRecord) isFile() bool { return r.serial == 0 }

func (r *blobRecord) isComposite() bool { return r.serial == compositeSerial }

func parseBlobRecord(row []byte) (r blobRecord) {
	readFields(row, r.fields()...)
	return r
}

func (v *view) blob(digest artifact.Digest) (blobRecord, bool) {
	row := v.kv.Get(blobsTable, digest[:])
	return parseBlobRecord(row), row != nil
}

func (tx *txn) putBlob(digest artifact.Digest, record blobRecord) {
	tx.kv.Put(blobsTable, digest[:], appendFields(nil, record.fields()...))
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

// A payloadBlob is a blob in the change's payload.
type payloadBlob struct {
	size   int64
	stored []byte
	inline bool
	isFile bool // if neither, it is a composite
}

func (tx *txn) payloadBlobs() map[artifact.Digest]payloadBlob {
	payload := map[artifact.Digest]payloadBlob{}
	for _, list := range tx.change.Payload.Lists {
		payload[list.Digest] = payloadBlob{size: list.Size}
	}
	for _, blob := range tx.change.Payload.Files {
		payload[blob.Digest] = payloadBlob{size: blob.Size, isFile: true}
	}
	for _, blob := range tx.change.Payload.Inline {
		payload[blob.Digest] = payloadBlob{size: blob.Size, stored: blob.Stored, inline: true}
	}
	return payload
}

// retain adds a reference to each blob, taking new ones from the payload.
func (tx *txn) retain(blobs ...artifact.Blob) error {
	payload := tx.payloadBlobs()
	var missing []artifact.Blob
	for _, blob := range blobs {
		record, found := tx.blob(blob.Digest)
		if !found {
			b, included := payload[blob.Digest]
			if !included {
				missing = append(missing, blob)
				continue
			}
			var err error
			if record, err = tx.addBlob(blob.Digest, b); err != nil {
				return err
			}
		} else if record.refs == 0 {
			tx.endUnused(blob.Digest, record)
			record.released = 0
		}
		if record.size != blob.Size {
			return wrongSize(blob, record.size)
		}
		record.refs++
		tx.putBlob(blob.Digest, record)
	}
	return missingBlobs(missing)
}

func (tx *txn) addBlob(digest artifact.Digest, b payloadBlob) (blobRecord, error) {
	blob, record := artifact.Blob{Digest: digest, Size: b.size}, blobRecord{size: b.size, cost: b.size}
	list, err := tx.payloadList(blob)
	hasSources := list != nil && len(list.Sources) > 0
	switch {
	case err != nil:
		return record, err
	case b.inline:
		record.serial, record.cost = tx.nextSerial(), int64(len(b.stored))
		tx.kv.Put(kv.Bulk, ordered(record.serial), b.stored)
	case b.isFile:
		tx.fileAdded(record)
	case hasSources:
		record.serial, record.cost = compositeSerial, 0
	default:
		return record, artifact.Refuse(artifact.Invalid, "blob %s must come with a file or sources", digest.Short())
	}
	tx.head.usage.Blobs++
	tx.head.usage.Bytes += record.cost
	if list == nil || hasSources != record.isComposite() { // a composite comes as a file too if it is the new source of another
		return record, nil
	}
	return record, tx.addList(blob, list)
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

// A freeMode says when to free a blob that loses its last reference.
type freeMode bool

const (
	freeNow   freeMode = false
	freeLater freeMode = true // after unusedGrace, since a worker may be about to download it
)

// release removes a reference from each blob.
func (tx *txn) release(mode freeMode, blobs ...artifact.Blob) {
	for _, blob := range blobs {
		record, found := tx.blob(blob.Digest)
		if !found || record.refs == 0 {
			panic("blob " + blob.Digest.Short() + " is in use but has no record of it")
		}
		record.refs--
		if record.refs == 0 {
			if mode == freeNow {
				tx.dropBlob(blob.Digest, record)
				continue
			}
			record.released = tx.head.clock
			tx.kv.Put(unusedTable, record.unusedKey(blob.Digest), nil)
		}
		tx.putBlob(blob.Digest, record)
	}
}

func (tx *txn) dropBlob(digest artifact.Digest, record blobRecord) {
	tx.kv.Delete(blobsTable, digest[:])
	if record.inline() {
		tx.kv.Delete(kv.Bulk, ordered(record.serial))
	} else if record.isFile() {
		tx.dropped = append(tx.dropped, digest)
		tx.fileDropped(digest, record)
	}
	tx.release(freeNow, tx.dropList(artifact.Blob{Digest: digest, Size: record.size})...)
	tx.head.usage.Blobs--
	tx.head.usage.Bytes -= record.cost
}
