package store

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// addInline stores a small blob, at times in the group of the one before it.
func addInline(t *rapid.T, tx *txn, data []byte) artifact.Blob {
	blob := artifact.BlobOf(data)
	tx.head.serial += rapid.SampledFrom([]int64{0, int64(len(inlineCheck{}.sums)) - 1}).Draw(t, "gap")
	tx.change.Payload.Inline = []storeapi.Inline{{Blob: blob, Stored: blobfile.Pack(data)}}
	if err := tx.retain(blob); err != nil {
		t.Fatal(err)
	}
	return blob
}

// damageInline changes the row of one blob's bytes, or swaps it with another's.
func damageInline(t *rapid.T, tx *txn, blobs []artifact.Blob) {
	row := func() (key, stored []byte) {
		record, _ := tx.blob(rapid.SampledFrom(blobs).Draw(t, "blob").Digest)
		return ordered(record.serial), slices.Clone(tx.kv.Get(kv.Bulk, ordered(record.serial)))
	}
	key, stored := row()
	switch rapid.SampledFrom([]string{"flip", "cut", "delete", "swap", "cut key"}).Draw(t, "damage") {
	case "flip":
		if len(stored) > 0 {
			stored[rapid.IntRange(0, len(stored)-1).Draw(t, "byte")] ^= 1
		}
		tx.kv.Put(kv.Bulk, key, stored)
	case "cut":
		tx.kv.Put(kv.Bulk, key, stored[:len(stored)/2])
	case "delete":
		tx.kv.Delete(kv.Bulk, key)
	case "swap":
		otherKey, other := row()
		tx.kv.Put(kv.Bulk, key, other)
		tx.kv.Put(kv.Bulk, otherKey, stored)
	case "cut key":
		tx.kv.Delete(kv.Bulk, key)
		tx.kv.Put(kv.Bulk, key[1:], stored)
	}
}

func TestCheckingSmallBlobsInOrderFindsWhatReadingEachFinds(t *testing.T) {
	t.Parallel()
	opened, _ := changer(t)
	property.Check(t, func(t *rapid.T) {
		err := opened.(*replica).view(func(v *view) error {
			tx := v.scratch(time.Time{})
			var blobs []artifact.Blob
			var hasFrame bool
			for i := range rapid.IntRange(1, 12).Draw(t, "blobs") {
				text := bytes.Repeat(fmt.Append(nil, "blob ", i), 100)
				kind := rapid.IntRange(0, 3).Draw(t, "kind")
				blobs = append(blobs, addInline(t, tx, [][]byte{nil, text, sample.Bytes(fmt.Sprint(i), 200), blobfile.Pack(text)}[kind]))
				hasFrame = hasFrame || kind == 3
			}
			damages := rapid.IntRange(0, 3).Draw(t, "damages")
			for range damages {
				damageInline(t, tx, blobs)
			}
			check, err := tx.checkInlineBlobs(t.Context())
			if err != nil {
				return err
			}
			if damages == 0 && !hasFrame && check.sums != (inlineCheck{}).sums {
				t.Error("an intact group would be read again")
			}
			late := addInline(t, tx, []byte("stored after the check"))
			damageInline(t, tx, []artifact.Blob{late})
			for _, blob := range append(blobs, late) {
				record, _ := tx.blob(blob.Digest)
				if _, err := tx.inlineData(blob.Digest, record); tx.isIntact(check, blob.Digest, record) != (err == nil) {
					t.Errorf("the check disagrees with a read of blob %s, which gives %v", blob.Digest.Short(), err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}
