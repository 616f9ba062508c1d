package blobfile_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/artifactd/artifactd/internal/storage/blobfile"
)

func FuzzOpen(f *testing.F) {
	content := bytes.Repeat([]byte("weights "), 40_000) // two chunks, which compress to little
	var sound bytes.Buffer
	blob, err := blobfile.Write(&sound, bytes.NewReader(content))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sound.Bytes())
	path := filepath.Join(f.TempDir(), "blob")
	f.Fuzz(func(t *testing.T, file []byte) {
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		r, err := blobfile.Open(path, blob)
		if err != nil {
			return
		}
		defer r.Close()
		if got, err := io.ReadAll(r); !bytes.HasPrefix(content, got) || err == nil && len(got) != len(content) {
			t.Fatalf("a damaged file gave %d wrong bytes: %v", len(got), err)
		}
	})
}

func FuzzUnpack(f *testing.F) {
	f.Add(blobfile.Pack(make([]byte, 1000)), uint16(1000))
	f.Add(blobfile.Pack(make([]byte, blobfile.MaxPacked)), uint16(10))
	f.Fuzz(func(t *testing.T, stored []byte, size uint16) {
		if data, err := blobfile.Unpack(nil, stored, int(size)); err == nil && len(data) != int(size) {
			t.Fatalf("unpacked %d bytes, not %d", len(data), size)
		}
	})
}
