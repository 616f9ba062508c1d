package store_test

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/store"
)

// A change can commit and then find no room for its blob's name, so that the only copy is in its upload.
func TestABlobIsReadableIfTheDiskFillsAsItsChangeIsApplied(t *testing.T) {
	// The database is mapped from a disk that this process serves. A goroutine in a page fault
	// keeps its processor and cannot be stopped, so the server needs another, and no collection may start.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU() + 4))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	disk := crashfs.Mount(t)
	disk.SetFree(64 << 20)
	s, err := store.Open(disk.Dir, store.Options{HasLog: true, MinFree: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	content := sample.Bytes("blob", 100<<10)
	payload, blob, errPack := s.PackStream(bytes.NewReader(content), -1)
	disk.SetFree(-64 << 20)
	_, err = s.Apply(storeapi.Change{Index: 1, Request: storeapi.NewID(), Time: time.Now(), Payload: payload}, func(tx storeapi.Tx) (any, error) {
		return nil, tx.PutObject(storeapi.ObjectKey{Namespace: "n", Key: "key"}, blob)
	})
	if err := errors.Join(errPack, err); err != nil || s.HasCopy(blob.Digest) {
		t.Fatalf("got %v, want a change that is applied but has not linked its blob", err)
	}
	read := func(when string) {
		r, err := s.OpenBlob(blob.Digest)
		if err != nil {
			t.Fatalf("%s: %v", when, err)
		}
		defer r.Close()
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("%s: read %d bytes, %v", when, len(got), err)
		}
	}
	read("on the full disk")
	disk.SetFree(64 << 20)
	if err := s.Flush(); err != nil {
		t.Fatal(err)
	}
	read("after a flush")
}
