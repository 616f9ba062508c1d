package store

import (
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

const objectsTable kv.Table = "objects" // namespace, "/", key → objectRecord

// objectCost is about what an object's rows take besides its key and blob.
const objectCost = 128

// An objectRecord is an object's row.
type objectRecord struct {
	storeapi.Object
	lastUsed int64 // its stamp in recencyTable; 0 while it is held
}

func keyCost(k storeapi.ObjectKey) int64 { return int64(len(k.Namespace)+len(k.Key)) + objectCost }

// objectFieldsV1 is how many fields a row has at version 1. Trailing zeros after those
// are left out, so that every release writes the same row until a later field is set.
const objectFieldsV1 = 3

func (o *objectRecord) fields() []*int64 {
	return []*int64{&o.Blob.Size, &o.lastUsed, &o.Expires, &o.HeldUntil}
}

func parseObjectRecord(row []byte) (o objectRecord) {
	readFields(row[copy(o.Blob.Digest[:], row):], o.fields()...)
	return o
}

func (v *view) object(key storeapi.ObjectKey) (o objectRecord, found bool) {
	row := v.kv.in(key.Scope).Get(objectsTable, []byte(key.String()))
	if o = parseObjectRecord(row); row != nil {
		o.Scope = key.Scope
	}
	return o, row != nil
}

func (tx *txn) writeObject(key storeapi.ObjectKey, o objectRecord) {
	fields := o.fields()
	for len(fields) > objectFieldsV1 && *fields[len(fields)-1] == 0 {
		fields = fields[:len(fields)-1]
	}
	tx.kv.in(key.Scope).Put(objectsTable, []byte(key.String()), appendFields(slices.Clone(o.Blob.Digest[:]), fields...))
}

func (v *view) FindObject(key storeapi.ObjectKey) (storeapi.Object, bool) {
	o, found := v.object(key)
	return o.Object, found
}

func (v *view) Object(key storeapi.ObjectKey) (storeapi.Object, error) {
	o, found := v.object(key)
	if !found {
		return o.Object, artifact.Refuse(artifact.NotFound, "there is no object %q", key)
	}
	return o.Object, nil
}

func (tx *txn) PutObject(key storeapi.ObjectKey, blob artifact.Blob) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	if err := tx.retain(blob); err != nil {
		return err
	}
	item := storeapi.ObjectItem(key)
	old, found := tx.object(key)
	if found {
		tx.release(freeNow, old.Blob)
		tx.moveItem(deadlinesTable, item, old.Expires, 0)
	} else {
		tx.head.usage.Objects++
		tx.head.usage.Bytes += keyCost(key)
	}
	written, revision := objectRecord{Object: storeapi.Object{Blob: blob}}, tx.takeRevision()
	if old.HeldUntil != 0 && old.Blob == blob { // a build may upload the same content again, which keeps the hold
		written.HeldUntil = old.HeldUntil
	} else {
		tx.dropHold(key, old)
		written.lastUsed = tx.setRecency(item, old.lastUsed, writeStamp(revision))
	}
	tx.writeObject(key, written)
	tx.emitObject(artifact.EventPut, key)
	return nil
}

func (tx *txn) DeleteObject(key storeapi.ObjectKey) error {
	if err := tx.checkNotRestoring(); err != nil {
		return err
	}
	if _, err := tx.LiveObject(key, tx.now()); err != nil {
		return err
	}
	tx.dropObject(key, artifact.EventDelete)
	return nil
}

func (tx *txn) DeleteObjects(keys []storeapi.ObjectKey) (deleted int, err error) {
	if err := tx.checkNotRestoring(); err != nil {
		return 0, err
	}
	for _, key := range keys {
		if tx.DeleteObject(key) == nil {
			deleted++
		}
	}
	return deleted, nil
}

func (tx *txn) dropObject(key storeapi.ObjectKey, why artifact.EventKind) {
	o, _ := tx.object(key)
	tx.kv.in(key.Scope).Delete(objectsTable, []byte(key.String()))
	item := storeapi.ObjectItem(key)
	tx.setRecency(item, o.lastUsed, 0)
	tx.moveItem(deadlinesTable, item, o.Expires, 0)
	tx.dropHold(key, o)
	tx.release(freeNow, o.Blob)
	tx.head.usage.Objects--
	tx.head.usage.Bytes -= keyCost(key)
	tx.emitObject(why, key)
}
