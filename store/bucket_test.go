package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

// A bucketModel is a store, with the objects of its bucket and the writes that are on their way.
type bucketModel struct {
	*world
	objects  map[storeapi.BucketKey]bool
	proposed []storeapi.Placement
	saved    []byte
}

func (m *bucketModel) do(apply func(storeapi.Tx) error) {
	succeed(m.world, func(tx storeapi.Tx) (any, error) { return nil, apply(tx) })
}

func (m *bucketModel) attach(recovering bool) {
	m.do(func(tx storeapi.Tx) error {
		return tx.AttachBucket(storeapi.Attachment{URL: "s3://b", Generation: tx.Bucket().Generation + 1, Recovering: recovering})
	})
}

// check holds the counters against the records, and finds every placement's object in the bucket.
func (m *bucketModel) check() {
	var bytes, unplaced int64
	err := m.store.EachFile(func(blob artifact.Blob, p storeapi.Placement) error {
		if bytes += blob.Size; !p.Good() {
			unplaced++
		}
		if p.Exists() && !m.objects[p.BucketKey] {
			return fmt.Errorf("the object of %+v has been deleted", p)
		}
		return nil
	})
	if b := m.store.Bucket(); err != nil || b.Attached() && (b.FileBytes != bytes || b.Unplaced != unplaced) {
		m.Fatalf("%v; the bucket's row is %+v, for %d bytes and %d unplaced", err, b, bytes, unplaced)
	}
}

// collect saves the index, and deletes the objects of tombstones and, with sweep, all that nothing names.
func (m *bucketModel) collect(sweep bool) {
	doomed, errList := m.store.Tombstones(-1)
	var saved bytes.Buffer
	_, err := m.store.SaveIndex(&saved)
	m.saved = saved.Bytes()
	m.do(func(tx storeapi.Tx) error {
		if tx.DropTombstones(doomed); sweep {
			tx.NextEpoch()
		}
		return errors.Join(err, errList)
	})
	for key := range m.objects {
		if unknown, _ := m.store.Unknown([]storeapi.BucketKey{key}); slices.Contains(doomed, key) || sweep && len(unknown) > 0 {
			delete(m.objects, key)
		}
	}
}

func (m *bucketModel) rebuild(t *rapid.T) {
	m.world, m.proposed = newWorld(t).upgrade(), nil
	m.attach(true)
	for _, steps := range []int{rapid.IntRange(0, 3).Draw(t, "steps before a crash"), -1} {
		err := m.store.RestoreIndex(bytes.NewReader(m.saved), func(step storeapi.RestoreStep, _ storeapi.Payload) (bool, error) {
			if steps--; steps == -1 {
				return false, errors.New("crashed")
			}
			return change(m.world, storeapi.Payload{}, func(tx storeapi.Tx) (bool, error) { return tx.Restore(&step) })
		})
		if (err == nil) != (steps < -1) {
			t.Fatal(err)
		}
	}
}

func TestNoOrderOfUploadsDeletionsAndRebuildsDeletesAnObjectInUse(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		m := &bucketModel{world: newWorld(t).upgrade(), objects: map[storeapi.BucketKey]bool{}}
		anyBlob := rapid.Map(rapid.IntRange(1, 3), func(i int) artifact.Blob {
			return artifact.Blob{Digest: artifact.Digest{byte(i)}, Size: int64(i) << 16}
		})
		anyKey := rapid.Map(rapid.IntRange(1, 3), func(i int) storeapi.ObjectKey { return storeapi.ObjectKey{Namespace: "n", Key: fmt.Sprint(i)} })
		put := func(blob artifact.Blob, placed ...storeapi.Placement) error {
			key := anyKey.Draw(t, "key")
			_, err := change(m.world, storeapi.Payload{Files: []artifact.Blob{blob}, Placed: placed}, func(tx storeapi.Tx) (any, error) { return nil, tx.PutObject(key, blob) })
			return err
		}
		m.equal(put(anyBlob.Draw(t, "from before")), nil)
		m.attach(false)
		m.collect(false)
		t.Repeat(map[string]func(*rapid.T){
			"": func(*rapid.T) { m.check() },
			"upload": func(t *rapid.T) {
				blob := anyBlob.Draw(t, "blob")
				p := storeapi.Placement{BucketKey: storeapi.BucketKey{Digest: blob.Digest}, Size: blob.Size, Epoch: m.store.Bucket().Epoch}
				if !m.store.Placement(blob.Digest).Good() {
					p.ID = storeapi.NewID()
					m.objects[p.BucketKey] = true
				}
				m.proposed = append(m.proposed, p)
			},
			"commit": func(t *rapid.T) {
				if len(m.proposed) == 0 {
					return
				}
				i := rapid.IntRange(0, len(m.proposed)-1).Draw(t, "which")
				p := m.proposed[i]
				m.proposed = slices.Delete(m.proposed, i, i+1)
				if err := put(p.Blob(), p); err == nil && !m.store.Placement(p.Digest).Good() || err != nil && !errors.Is(err, artifact.MissingBlobs) {
					t.Fatalf("the write of %+v gave %v, and the placement %+v", p, err, m.store.Placement(p.Digest))
				}
			},
			"delete": func(t *rapid.T) {
				key := anyKey.Draw(t, "key")
				m.do(func(tx storeapi.Tx) error { _, err := tx.DeleteObjects([]storeapi.ObjectKey{key}); return err })
			},
			"suspect": func(t *rapid.T) {
				p, suspect := m.store.Placement(anyBlob.Draw(t, "blob").Digest), rapid.Bool().Draw(t, "suspect")
				m.do(func(tx storeapi.Tx) error { tx.SetSuspect(p.BucketKey, suspect); return nil })
			},
			"collect": func(t *rapid.T) {
				if m.collect(rapid.Bool().Draw(t, "sweep")); rapid.IntRange(0, 9).Draw(t, "rebuild") == 9 {
					m.rebuild(t)
				}
			},
		})
		m.rebuild(t) // from the last save, whatever has been dropped and deleted since
		m.collect(true)
		m.check()
	})
}
