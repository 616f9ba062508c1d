package chunks_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "12") // each case takes megabytes; the command line can ask for more
	m.Run()
}

// base has noise, text that compresses, and zeros, whose chunks repeat.
var base = slices.Concat(sample.Bytes("base", 1700<<10), fmt.Appendf(nil, "%x", sample.Bytes("text", 200<<10)), make([]byte, 800<<10))

func split(t rapid.TB, data []byte) *chunks.List {
	list, err := chunks.Split(bytes.NewReader(data))
	if err != nil || list == nil {
		t.Fatalf("splitting %d bytes: %v, %v", len(data), list, err)
	}
	return list
}

type blobs map[artifact.Blob][]byte

func (b blobs) add(data []byte) artifact.Blob {
	blob := artifact.BlobOf(data)
	b[blob] = data
	return blob
}

type memory struct{ *bytes.Reader }

func (memory) Close() error { return nil }

func (b blobs) open(blob artifact.Blob) (io.ReadSeekCloser, error) {
	return memory{bytes.NewReader(b[blob])}, nil
}

func anySource(artifact.Blob) bool { return true }

func apply(patch []byte, locate func(*chunks.List) *chunks.List, sources blobs) ([]byte, error) {
	p, err := chunks.ReadPatch(bytes.NewReader(patch))
	if err != nil {
		return nil, err
	}
	content, err := p.Apply(locate(p.List), sources.open)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

func asSent(list *chunks.List) *chunks.List { return list }

func TestTheChunksOfABlobAreWhatTheyAlwaysWere(t *testing.T) {
	list := split(t, base)
	if got := fmt.Sprint(len(list.Chunks), " ", artifact.Sum(fmt.Append(list.Encode(), list.Sample())).Short()); got != "32 e85d616d094d" {
		t.Errorf("got %s: new blobs would share nothing with stored ones", got)
	}
}

func TestTheChunksDoNotDependOnTheReads(t *testing.T) {
	want := split(t, base)
	property.Check(t, func(t *rapid.T) {
		s, buffer := &chunks.Tee{Reader: bytes.NewReader(base)}, make([]byte, 310<<10)
		sizes := rapid.SliceOfN(rapid.IntRange(1, 300<<10), 1, 5).Draw(t, "sizes")
		for i, err := 0, error(nil); err == nil; i++ {
			_, err = s.Read(buffer[:sizes[i%len(sizes)]+i%2*1000])
		}
		if !reflect.DeepEqual(s.List(), want) {
			t.Fatal("the list differs")
		}
	})
}

func TestAnEditedBlobIsStoredAndSentAsItsEdits(t *testing.T) {
	sources := blobs{}
	theirs := []*chunks.List{split(t, base).Within(sources.add(base))}
	locate := func(list *chunks.List) *chunks.List { return list.Locate(theirs, anySource) }
	property.Check(t, func(t *rapid.T) {
		start := rapid.IntRange(0, len(base)).Draw(t, "start")
		end := min(start+rapid.IntRange(0, 200<<10).Draw(t, "deleted"), len(base))
		inserted := fmt.Appendf(nil, rapid.SampledFrom([]string{"%s", "%x"}).Draw(t, "format"), sample.Bytes("edit", rapid.IntRange(0, 100<<10).Draw(t, "inserted")))
		data := slices.Concat(base[:start], inserted, base[end:])
		list := split(t, data)
		located := locate(list)
		if differs := len(data) - int(located.Shared()); differs > len(inserted)+768<<10 {
			t.Fatalf("%d bytes differ after %d were inserted", differs, len(inserted))
		}

		var down, up bytes.Buffer
		err := errors.Join(located.WritePatch(&down, bytes.NewReader(data)), list.PatchWriter(located.Lacking())(&up, bytes.NewBuffer(data)))
		downloaded, errDown := apply(down.Bytes(), asSent, sources)
		uploaded, errUp := apply(up.Bytes(), locate, sources)
		if err := errors.Join(err, errDown, errUp); err != nil || !bytes.Equal(downloaded, data) || !bytes.Equal(uploaded, data) {
			t.Fatalf("a patch gave other bytes: %v", err)
		}

		err = located.Compare(bytes.NewReader(data), sources.open)
		if err == nil && located.Shared() < located.Size() {
			_, err = located.StoreRest(bytes.NewReader(data), func(r io.Reader) (artifact.Blob, error) {
				rest, err := io.ReadAll(r)
				return sources.add(rest), err
			})
		}
		stored, errParse := chunks.Parse(located.Encode())
		if err := errors.Join(err, errParse); err != nil || !reflect.DeepEqual(stored, located) {
			t.Fatalf("the stored list differs: %v", err)
		}
		r, _ := stored.Open(sources.open)
		from := max(start-rapid.IntRange(0, 300<<10).Draw(t, "before"), 0)
		_, _ = r.Seek(int64(from-len(data)), io.SeekEnd)
		if got, err := io.ReadAll(iotest.HalfReader(r)); err != nil || !bytes.Equal(got, data[from:]) {
			t.Fatalf("reading from %d gave other bytes: %v", from, err)
		}
	})
}

func TestAFingerprintAloneIsNotTrusted(t *testing.T) {
	forged := slices.Clone(base)
	forged[len(base)/2] ^= 1
	sources := blobs{}
	if err := split(t, base).Within(sources.add(forged)).Compare(bytes.NewReader(base), sources.open); err == nil {
		t.Error("a source with other bytes passed")
	}
}

func TestAListOutOfRangeIsRefused(t *testing.T) {
	spoiled := func(spoil func(*chunks.List)) []byte {
		list := split(t, base).Within(artifact.BlobOf(base))
		spoil(list)
		return list.Encode()
	}
	good := spoiled(func(*chunks.List) {})
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":        {nil, "its format"},
		"later format": {append([]byte{2}, good[1:]...), "its format"},
		"cut short":    {good[:len(good)-1], "the compression of a chunk"},
		"longer":       {append(slices.Clone(good), 0), "its length"},
		"false count":  {binary.AppendUvarint([]byte{1, 0}, chunks.MaxChunks), "the number of chunks"},
		"small blob":   {spoiled(func(l *chunks.List) { l.Chunks = l.Chunks[:2] }), "the size of its blob"},
		"huge blob": {spoiled(func(l *chunks.List) {
			*l = chunks.List{Chunks: slices.Repeat([]chunks.Chunk{{Size: 256 << 10}}, 1<<16+1)}
		}), "the size of its blob"},
		"tiny chunk":      {spoiled(func(l *chunks.List) { l.Chunks[0].Size = 1 }), "the size of a chunk"},
		"huge chunk":      {spoiled(func(l *chunks.List) { l.Chunks[0].Size = -1 }), "the size of a chunk"},
		"past the source": {spoiled(func(l *chunks.List) { l.Sources[0].Size-- }), "the offset of a chunk"},
		"before it":       {spoiled(func(l *chunks.List) { l.Chunks[0].Offset = -1 }), "the offset of a chunk"},
		"overflow":        {spoiled(func(l *chunks.List) { l.Chunks[0].Offset = 1<<63 - 1 }), "the offset of a chunk"},
		"stored in none":  {spoiled(func(l *chunks.List) { l.Chunks[0].Stored = 0 }), "the compression of a chunk"},
		"many sources":    {spoiled(func(l *chunks.List) { l.Sources = slices.Repeat(l.Sources, 33) }), "the number of sources"},
	} {
		if _, err := chunks.Parse(c.data); !errors.Is(err, artifact.Invalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want a refusal of %s", name, err, c.want)
		}
	}
}

func FuzzPatch(f *testing.F) {
	sources, data := blobs{}, slices.Concat(base, []byte("more"))
	var patch bytes.Buffer
	located := split(f, data).Locate([]*chunks.List{split(f, base).Within(sources.add(base))}, anySource)
	if err := located.WritePatch(&patch, bytes.NewReader(data)); err != nil {
		f.Fatal(err)
	}
	f.Add(patch.Bytes())
	f.Add(patch.Bytes()[:patch.Len()-1])
	f.Add([]byte{255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, patch []byte) {
		var size int64
		got, err := apply(patch, func(list *chunks.List) *chunks.List { size = list.Size(); return list }, sources)
		if err == nil && int64(len(got)) != size {
			t.Errorf("got %d bytes from a list of %d", len(got), size)
		}
	})
}

func BenchmarkSplit(b *testing.B) {
	data := sample.Bytes("noise", 32<<20)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		split(b, data)
	}
}
