package store

import (
	"bytes"
	"slices"
	"time"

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

	// These are zero in a row that was written at version 1.
	stored     int64  // in Unix seconds
	writerSize int64  // the bytes that follow the row's numbers
	writer     []byte // the name of the token, where there are tokens
}

func keyCost(k storeapi.ObjectKey) int64 { return int64(len(k.Namespace)+len(k.Key)) + objectCost }

// objectFieldsV1 is how many fields a row has at version 1. Trailing zeros after those
// are left out, so that every release writes the same row until a later field is set.
const objectFieldsV1 = 3

func (o *objectRecord) fields() []*int64 {
	return []*int64{&o.Blob.Size, &o.lastUsed, &o.Expires, &o.HeldUntil, &o.stored, &o.writerSize}
}

func parseObjectRecord(row []byte) (o objectRecord) {
	readFields(row[copy(o.Blob.Digest[:], row):], o.fields()...)
	o.writer = row[len(row)-int(o.writerSize):]
	return o
}

// parseObjectKey reads a key of objectsTable.
func parseObjectKey(scope storeapi.Scope, name []byte) storeapi.ObjectKey {
	namespace, key, _ := bytes.Cut(name, []byte("/"))
	return storeapi.ObjectKey{Namespace: string(namespace), Key: string(key), Scope: scope}
}

func (o *objectRecord) describe(key storeapi.ObjectKey) artifact.Write {
	w := artifact.Write{Kind: objectWrite, Scope: key.Scope.Name(), Token: string(o.writer), Namespace: key.Namespace, Key: key.Key, Blob: o.Blob}
	if o.stored != 0 {
		w.Time = time.Unix(o.stored, 0).UTC()
	}
	return w
}

func (v *view) Objects(prefix storeapi.ObjectKey, from string, limit int, now time.Time) *artifact.Writes {
	page := &artifact.Writes{Writes: []artifact.Write{}}
	for name, row := range v.kv.in(prefix.Scope).Scan(objectsTable, []byte(prefix.String()), []byte(prefix.Namespace+"/"+from)) {
		key := parseObjectKey(prefix.Scope, name)
		if limit--; limit < 0 {
			page.Next = key.Key
			break
		}
		if o := parseObjectRecord(row); !o.Expired(now) {
			page.Writes = append(page.Writes, o.describe(key))
		}
	}
	return page
}

func (v *view) object(key storeapi.ObjectKey) (o objectRecord, found bool) {
	row := v.kv.in(key.Scope).Get(objectsTable, []byte(key.String()))
	if o = parseObjectRecord(row); row != nil {
		o.Scope = key.Scope
	}
	return o, row != nil
}

func (tx *txn) writeObject(key storeapi.ObjectKey, o objectRecord) {
	o.writerSize = int64(len(o.writer))
	fields := o.fields()
	for len(fields) > objectFieldsV1 && *fields[len(fields)-1] == 0 {
		fields = fields[:len(fields)-1]
	}
	row := appendFields(slices.Clone(o.Blob.Digest[:]), fields...)
	tx.kv.in(key.Scope).Put(objectsTable, []byte(key.String()), append(row, o.writer...))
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
	if err := tx.CheckQuota(key.Scope, key.Namespace, chargeFor(key, blob)); err != nil {
		return err
	}
	if err := tx.retain(blob); err != nil {
		return err
	}
	tx.chargeObject(key, blob, 1)
	item := storeapi.ObjectItem(key)
	old, found := tx.object(key)
	if found {
		tx.release(freeNow, old.Blob)
		tx.chargeObject(key, old.Blob, -1)
		tx.moveItem(deadlinesTable, item, old.Expires, 0)
	} else {
		tx.head.usage.Objects++
		tx.head.usage.Bytes += keyCost(key)
	}
	written, revision := objectRecord{Object: storeapi.Object{Blob: blob}}, tx.takeRevision()
	if tx.Version() >= storeapi.Version2 {
		written.stored, written.writer = tx.now().Unix(), []byte(tx.change.Actor.Token)
	}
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
	tx.chargeObject(key, o.Blob, -1)
	tx.head.usage.Objects--
	tx.head.usage.Bytes -= keyCost(key)
	tx.emitObject(why, key)
}
