package blobfile_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/blobfile"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func TestAnyRangeIsRightOrReportedAsDamaged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "blob")
	sizes := rapid.SampledFrom([]int{0, 1, 200, 256<<10 - 1, 256 << 10, 256<<10 + 1})
	property.Check(t, func(t *rapid.T) {
		data := append(bytes.Repeat([]byte{'a'}, sizes.Draw(t, "text")), sample.Bytes("noise", sizes.Draw(t, "noise"))...)
		var file bytes.Buffer
		blob, err := blobfile.Write(&file, iotest.HalfReader(bytes.NewReader(data)))
		if err != nil || blob != artifact.BlobOf(data) {
			t.Fatal(blob, err)
		}
		stored, damaged := file.Bytes(), rapid.Bool().Draw(t, "damaged")
		if damaged {
			stored[len(stored)-1-rapid.IntRange(0, len(stored)-1).Draw(t, "from the end")] ^= 2
		}
		if err := os.WriteFile(path, stored, 0o600); err != nil {
			t.Fatal(err)
		}
		var got []byte
		from := rapid.OneOf(rapid.Just(0), rapid.IntRange(0, len(data))).Draw(t, "from")
		r, err := blobfile.Open(path, blob)
		if err == nil {
			defer r.Close()
			_, _ = r.Seek(int64(from), io.SeekStart)
			got, err = io.ReadAll(r)
		}
		switch {
		case !bytes.HasPrefix(data[from:], got):
			t.Fatal("wrong bytes were returned")
		case err == nil && (len(got) != len(data)-from || damaged && from == 0):
			t.Fatalf("got %d of %d bytes and no error", len(got), len(data)-from)
		case err != nil && (!damaged || !errors.Is(err, blobfile.ErrDamaged)):
			t.Fatal(err)
		}
	})
}

func TestTextIsCompressedAndNoiseStaysRaw(t *testing.T) {
	var text, noise bytes.Buffer
	data := sample.Bytes("noise", 1<<20)
	_, _ = blobfile.Write(&text, bytes.NewReader(bytes.Repeat([]byte("kernel "), 1<<20)))
	_, _ = blobfile.Write(&noise, bytes.NewReader(data))
	if text.Len() > 1<<16 || !bytes.HasPrefix(noise.Bytes(), data) {
		t.Errorf("7 MiB of text took %d bytes, and 1 MiB of noise %d", text.Len(), noise.Len())
	}
}

func TestWidenedWeightsStayRaw(t *testing.T) {
	weights := sample.Bytes("weights", 4<<20)
	for i := 0; i < len(weights); i += 4 {
		weights[i], weights[i+1], weights[i+3] = 0, 0, 0x3c|weights[i+3]&0x81 // a bfloat16 of a small size
	}
	var file bytes.Buffer
	_, _ = blobfile.Write(&file, bytes.NewReader(weights))
	if first := weights[:256<<10]; len(blobfile.Pack(first)) == len(first) || !bytes.Contains(file.Bytes(), weights[len(first):]) {
		t.Errorf("%d bytes of weights, which compress a little, took %d", len(weights), file.Len())
	}
}

func TestAStreamThatIsCutOffIsNoBlob(t *testing.T) {
	cut := io.MultiReader(bytes.NewReader(make([]byte, 100)), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := blobfile.Write(io.Discard, cut); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %v", err)
	}
}

func TestALaterFormatIsRefusedByNameAndIsNoDamage(t *testing.T) {
	var file bytes.Buffer
	blob, _ := blobfile.Write(&file, strings.NewReader("data"))
	path := filepath.Join(t.TempDir(), "blob")
	if err := os.WriteFile(path, append(file.Bytes()[:file.Len()-2], 9, ^byte(9)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := blobfile.Open(path, blob); err == nil || errors.Is(err, blobfile.ErrDamaged) || !strings.Contains(err.Error(), "blob format 9 is unknown") {
		t.Errorf("got %v", err)
	}
}

func TestUnpackingStopsAtItsLimit(t *testing.T) {
	const most = blobfile.MaxPacked
	if data, err := blobfile.Unpack(nil, blobfile.Pack(make([]byte, most)), most); len(data) != most {
		t.Errorf("got %d bytes, %v", len(data), err)
	}
	// A frame that does not state its size, and has 4 GiB of zeros.
	bomb := append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3}, bytes.Repeat([]byte{2, 0, 0x10, 0}, 32<<10)...)
	capped.Run(t, 32*capped.MiB, func() {
		for size, stored := range map[int][]byte{most + 1: blobfile.Pack(make([]byte, most+1)), most: bomb, 4 << 30: bomb} {
			if _, err := blobfile.Unpack(nil, stored, size); !errors.Is(err, blobfile.ErrDamaged) {
				t.Errorf("as %d bytes: got %v", size, err)
			}
		}
	})
}
