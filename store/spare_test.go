package store

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func TestAFullDatabaseSparesLargeItemsUpToHalfOfIt(t *testing.T) {
	s, err := Open(t.TempDir(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	property.Check(t, func(t *rapid.T) {
		_ = s.(*replica).view(func(v *view) error {
			checkSparing(t, v.scratch(time.Unix(1e9, 0)))
			return nil
		})
	})
}

func checkSparing(t *rapid.T, tx *txn) {
	const limit, mostPerItem = 20_000, 3000
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	must(tx.Upgrade(storeapi.Version2))
	must(tx.AttachBucket(storeapi.Attachment{URL: "s3://b", Generation: 1}))
	// items returns the bytes of the large items, and the number of the small ones.
	items := func() (large int64, small int) {
		var spared int64
		for key := range tx.kv.Scan(recencyTable, nil, nil) {
			bytes := tx.bytesIfLarge(itemAt(key))
			if large, spared = large+bytes, spared+tx.number(recencyTable, key); bytes == 0 {
				small++
			}
		}
		if total, _ := tx.spared(); total != spared {
			t.Fatalf("%d bytes are counted as spared, and the rows have %d", total, spared)
		}
		return large, small
	}
	largeShare := rapid.IntRange(1, 9).Draw(t, "tenths of the writes that are large")
	for step := range 120 {
		tx.change.Index++
		key := storeapi.ObjectKey{Namespace: "n", Key: fmt.Sprint(rapid.IntRange(0, 200).Draw(t, "key"))}
		data := sample.Bytes(fmt.Sprint(step), 1000)
		blob := artifact.BlobOf(data)
		tx.change.Payload = storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: data}}}
		if rapid.IntRange(0, 9).Draw(t, "size") < largeShare {
			blob.Size = 1 << 20
			tx.change.Payload = storeapi.Payload{Files: []artifact.Blob{blob}}
		}
		switch rapid.IntRange(0, 7).Draw(t, "action") {
		case 5:
			tx.Touch(storeapi.ObjectItem(key), tx.Cursor().Revision)
		case 6:
			_ = tx.DeleteObject(key) // if it is there
		case 7:
			entry := artifact.Entry{Format: artifact.EntryFormat, Code: blob.Digest, Kind: artifact.JIT, Guards: json.RawMessage("{}"), Program: blob}
			must(tx.Publish(&artifact.Publication{Code: artifact.Code{Hash: blob.Digest}, Entries: []artifact.Entry{entry}, Began: tx.Cursor().Revision}))
		default:
			must(tx.PutObject(key, blob))
		}
		largeBefore, smallBefore := items()
		for tries := 0; tx.DatabaseEvictable(limit); tries++ {
			if _, err := tx.EvictFromDatabase(limit); err != nil || tries == 10 {
				t.Fatalf("the database still takes %d bytes: %v", tx.databaseBytes(), err)
			}
		}
		large, small := items()
		if large < largeBefore && largeBefore <= limit/2 {
			t.Fatalf("a large item was evicted while they took only %d bytes", largeBefore)
		}
		if spared, _ := tx.spared(); small < smallBefore && spared > limit/2+mostPerItem {
			t.Fatalf("a small item was evicted while %d bytes were spared", spared)
		}
	}
}
