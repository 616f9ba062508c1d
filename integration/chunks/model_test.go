package chunks_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/daemon/gateway"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/store"
)

var (
	steps = flag.Int("steps", 40, "random operations on the embedded store")
	seed  = flag.Uint64("seed", 1, "of those operations")
)

// A world is an embedded store behind its gateway, and what it should hold.
type world struct {
	*testing.T
	dir, url string
	store    *embedded.Store
	client   *client.Client
	objects  map[string][]byte
	codes    map[artifact.Blob]*sample.Model
}

func newWorld(t *testing.T, size int64) *world {
	w := &world{T: t, dir: t.TempDir(), objects: map[string][]byte{}, codes: map[artifact.Blob]*sample.Model{}}
	var err error
	w.store, err = embedded.Open(w.dir)
	must(t, err)
	w.store.SetSize(size)
	server := httptest.NewServer(gateway.New(w.store))
	t.Cleanup(func() { server.Close(); _ = w.store.Close() })
	w.url = server.URL
	w.client, err = client.New([]string{w.url})
	must(t, err)
	return w
}

// checkAccounts compares the store's counters and files with what the objects and codes need. It counts the composites.
func (w *world) checkAccounts() (composites int) {
	w.Helper()
	_, err := w.store.Collect(w.Context(), false)
	must(w, err)
	opened, err := store.Open(w.dir, store.Options{ReadOnly: true})
	must(w, err)
	defer opened.Close()
	must(w, opened.View(func(v storeapi.View) error {
		needed, wantFiles := map[artifact.Blob]bool{}, []string{}
		// need returns the bytes that a blob adds to those counted so far.
		need := func(blob artifact.Blob) (bytes int64) {
			var kept int64
			for _, b := range append(v.Sources(blob), blob) {
				isFile := len(v.Sources(b)) == 0
				if isFile {
					kept += b.Size
				}
				if needed[b] {
					continue
				}
				needed[b] = true
				if list := v.Chunks(b.Digest); list != nil {
					bytes += int64(len(list.Encode())) + 1536
				}
				if isFile {
					bytes, wantFiles = bytes+b.Size, append(wantFiles, b.Digest.String())
				} else {
					composites++
				}
			}
			atMost(w.T, "what one blob keeps", kept, 4*blob.Size)
			return bytes
		}
		want := artifact.Usage{Codes: int64(len(w.codes)), Objects: int64(len(w.objects))}
		for blob := range w.codes {
			want.Bytes += need(blob)
		}
		permanent := want.Bytes
		for key, data := range w.objects {
			want.Bytes += need(artifact.BlobOf(data)) + int64(len("test")+len(key)) + 128
		}
		want.Blobs = int64(len(needed))
		slices.Sort(wantFiles)
		if got := slices.Sorted(maps.Keys(files(w.dir))); v.Usage() != want || v.PermanentBytes() != permanent || !slices.Equal(got, wantFiles) {
			return fmt.Errorf("got %+v, %d permanent, files %.8q; want %+v, %d, %.8q", v.Usage(), v.PermanentBytes(), got, want, permanent, wantFiles)
		}
		return nil
	}))
	return composites
}

func (w *world) remove(blob artifact.Blob) {
	_, err := w.client.RemoveCode(w.Context(), blob.Digest, artifact.RemoveOptions{})
	must(w, err)
	delete(w.codes, blob)
}

func TestRandomBuildsKeepTheirBytesAndTheAccounts(t *testing.T) {
	t.Parallel()
	w, random := newWorld(t, embedded.DefaultSize), rand.New(rand.NewPCG(*seed, 0))
	builds, composites := [][]byte{first[:3<<20]}, 0
	for step := range *steps {
		data := builds[random.IntN(len(builds))]
		if random.IntN(4) > 0 { // or else an earlier build comes again
			start := random.IntN(len(data))
			end := min(start+random.IntN(1<<(1+random.IntN(22))), len(data))
			data = sample.Edited(data, fmt.Sprint(step), start, end, max(end-start+random.IntN(2000)-1000, 0))
			builds = append(builds[max(len(builds)-5, 0):], data)
		}
		key, blob := fmt.Sprint(random.IntN(4)), artifact.BlobOf(data)
		switch operation := random.IntN(8); {
		case operation == 0 && w.objects[key] != nil:
			must(t, w.client.DeleteObject(t.Context(), "test", key))
			delete(w.objects, key)
		case operation < 3 && len(w.codes) > 1:
			w.remove(slices.MinFunc(slices.Collect(maps.Keys(w.codes)), func(a, b artifact.Blob) int { return slices.Compare(a.Digest[:], b.Digest[:]) }))
		case operation < 4:
			w.codes[blob] = sample.Source(blob.Digest.Short()+"-code", data)
			publish(t, w.client, w.codes[blob].Name, data)
			must(t, w.codes[blob].Check(func(b artifact.Blob) (io.ReadCloser, error) { return w.store.OpenBlob(t.Context(), b) }))
		default:
			put(t, w.client, key, data)
			w.objects[key] = data
		}
		if key = fmt.Sprint(random.IntN(4)); w.objects[key] != nil {
			start := random.IntN(len(w.objects[key]))
			checkRange(t, w.url, key, w.objects[key], start, len(w.objects[key]))
		}
		composites += w.checkAccounts()
	}
	if reports, err := w.store.Verify(t.Context()); err != nil || len(reports[0].Problems) > 0 || composites < *steps {
		t.Errorf("verify: %+v, %v; the steps had %d composites in all", reports, err, composites)
	}
	for blob := range w.codes {
		w.remove(blob)
	}
	for key, data := range w.objects {
		must(t, errors.Join(check(t, w.client, key, data), w.client.DeleteObject(t.Context(), "test", key)))
		delete(w.objects, key)
	}
	w.checkAccounts()
}

func TestALongSeriesOfBuildsLetsGoOfTheFirst(t *testing.T) {
	t.Parallel()
	w, data := newWorld(t, embedded.DefaultSize), first[:2<<20]
	for build := range 20 {
		put(t, w.client, "binary", data)
		w.objects["binary"] = data
		w.checkAccounts()
		start := build * 3 % 8 << 18
		data = sample.Edited(data, fmt.Sprint(build), start, start+1<<18, 1<<18)
	}
	if _, kept := files(w.dir)[artifact.Sum(first[:2<<20]).String()]; kept {
		t.Error("the first build is still kept")
	}
}

func TestEvictionFreesASourceWithItsLastUserAndSparesTheNewestBuild(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 6<<20)
	put(t, w.client, "a", first)
	put(t, w.client, "b", second)
	must(t, errors.Join(check(t, w.client, "a", first), check(t, w.client, "b", second))) // they fit only since they share
	mostlyNew := sample.Edited(first, "new", 0, 5<<19, 5<<19)                             // with its source, it would not fit
	put(t, w.client, "c", mostlyNew)
	w.objects["c"] = mostlyNew
	must(t, check(t, w.client, "c", mostlyNew))
	w.checkAccounts()
}
