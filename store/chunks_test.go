package store_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// largeBlob makes up a blob that can have a list. Applying a change reads no file, so it needs no bytes.
func largeBlob(name string) artifact.Blob {
	return artifact.Blob{Digest: artifact.Sum([]byte(name)), Size: chunks.MinBlob}
}

// listIn returns a list by which a blob is the first bytes of a source, again and again.
func listIn(source, blob artifact.Blob) storeapi.ChunkList {
	const size = 256 << 10
	chunk := chunks.Chunk{Size: size, Location: chunks.Location{Source: 1, Stored: int(min(size, source.Size))}}
	list := chunks.List{Sources: []artifact.Blob{source}, Chunks: slices.Repeat([]chunks.Chunk{chunk}, int(blob.Size/size))}
	return storeapi.ChunkList{Blob: blob, Encoded: list.Encode()}
}

// putAll stores each blob as an object, in one change.
func (w *world) putAll(payload storeapi.Payload, blobs ...artifact.Blob) error {
	payload.Upload = storeapi.NewID()
	_, err := change(w, payload, func(tx storeapi.Tx) (_ any, err error) {
		for i := 0; i < len(blobs) && err == nil; i++ {
			err = tx.PutObject(storeapi.ObjectKey{Namespace: "n", Key: blobs[i].Digest.String()}, blobs[i])
		}
		return nil, err
	})
	return err
}

// Otherwise the source's placement would go, and its writer, who sees a good one, would try again for ever.
func TestASourceOutlivesItsCompositeIfTheSameChangeNamesIt(t *testing.T) {
	m := &bucketModel{world: newWorld(t).upgrade()}
	m.attach(false)
	source, composite := largeBlob("source"), largeBlob("composite")
	placed := func(blob artifact.Blob, id storeapi.ID) storeapi.Placement {
		return storeapi.Placement{BucketKey: storeapi.BucketKey{Digest: blob.Digest, ID: id}, Size: blob.Size, Epoch: m.store.Bucket().Epoch}
	}
	m.equal(m.putAll(storeapi.Payload{
		Files: []artifact.Blob{source}, Placed: []storeapi.Placement{placed(source, storeapi.NewID())}, Lists: []storeapi.ChunkList{listIn(source, composite)},
	}, composite), nil)
	m.equal(m.putAll(storeapi.Payload{
		Files: []artifact.Blob{composite, source}, Placed: []storeapi.Placement{placed(composite, storeapi.NewID()), placed(source, storeapi.ID{})},
	}, composite, source), nil)
	m.equal([]any{m.store.Bucket().FileBytes, m.store.Bucket().Unplaced}, []any{2 * chunks.MinBlob, 0})
	succeed(m.world, func(tx storeapi.Tx) (int, error) { return tx.Evict(0) })
	m.equal(m.status().Usage, artifact.Usage{})
}

func TestACompositeWhoseNewChunksAlsoComeInlineIsAskedForWhole(t *testing.T) {
	w := newWorld(t).upgrade()
	data := []byte("the same bytes as a small blob of the publication")
	rest, composite := artifact.BlobOf(data), largeBlob("composite")
	err := w.putAll(storeapi.Payload{
		Inline: []storeapi.Inline{{Blob: rest, Stored: data}}, Files: []artifact.Blob{rest}, Lists: []storeapi.ChunkList{listIn(rest, composite)},
	}, composite, rest)
	w.equal(errors.Is(err, artifact.MissingBlobs), true)
}

func TestACompositeThatIsTheNewChunksOfAnotherBecomesAFile(t *testing.T) {
	w := newWorld(t).upgrade()
	base, middle, top := largeBlob("base"), largeBlob("middle"), largeBlob("top")
	w.equal(w.putAll(storeapi.Payload{Files: []artifact.Blob{base}}, base), nil)
	w.equal(w.putAll(storeapi.Payload{Files: []artifact.Blob{middle}, Lists: []storeapi.ChunkList{listIn(base, middle), listIn(middle, top)}}, middle, top), nil)
	sources, _ := storeapi.Read(w.store, func(v storeapi.View) ([][]artifact.Blob, error) {
		return [][]artifact.Blob{v.Sources(middle), v.Sources(top)}, nil
	})
	w.equal(sources, [][]artifact.Blob{nil, {middle}})
}

func TestAWriteOfACompositeIsRefusedWhileARestoreHasClearedItsSource(t *testing.T) {
	w := newWorld(t).upgrade()
	source, composite := largeBlob("source"), largeBlob("composite")
	source.Digest[0], composite.Digest[0] = 0, 255
	m := artifact.Code{Hash: codeOf("m"), Source: []artifact.File{{Blob: composite}}}
	payload := storeapi.Payload{Files: []artifact.Blob{source}, Lists: []storeapi.ChunkList{listIn(source, composite)}}
	for i := range 2100 { // with their owners, more rows than one step clears
		blob := artifact.Blob{Digest: artifact.Digest{1, byte(i >> 8), byte(i)}, Size: 1}
		payload.Inline, m.Source = append(payload.Inline, storeapi.Inline{Blob: blob, Stored: []byte{0}}), append(m.Source, artifact.File{Blob: blob})
	}
	_, err := change(w, payload, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(&artifact.Publication{Code: m}) })
	w.equal(err, nil)
	succeed(w, func(tx storeapi.Tx) (any, error) { return tx.Remove(m.Hash, true) }) // which keeps its blobs for a time

	restore := func(action string) {
		succeed(w, func(tx storeapi.Tx) (bool, error) {
			return tx.Restore(&storeapi.RestoreStep{Session: 1, Action: action})
		})
	}
	restore("begin")
	restore("clear")
	w.equal(errors.Is(w.putAll(storeapi.Payload{Files: []artifact.Blob{composite}}, composite), artifact.Conflict), true)
}
