package chunks_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func publish(t *testing.T, to *client.Client, name string, data []byte) {
	t.Helper()
	m := sample.Source(name, data)
	_, err := to.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
}

func TestAPatchThatArrivesWrongIsFollowedByTheWholeBlob(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	target, _ := url.Parse(n.URL())
	var spoiled, compared atomic.Int64
	spoil := func(r *http.Request, body *io.ReadCloser) {
		if strings.HasSuffix(r.URL.Path, "/patch") && *body != nil {
			patch, _ := io.ReadAll(*body)
			if len(patch) > 3000 { // and not an answer to one
				patch[len(patch)-100] ^= 1
				spoiled.Add(1)
			}
			*body = io.NopCloser(bytes.NewReader(patch))
		}
	}
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			spoil(r.In, &r.Out.Body)
			if r.In.URL.Path == "/v1/blobs/similar" {
				compared.Add(1)
			}
		},
		ModifyResponse: func(r *http.Response) error { spoil(r.Request, &r.Body); return nil },
	})
	defer proxy.Close()
	c, err := client.New([]string{proxy.URL})
	must(t, err)
	publish(t, c, "first", first)
	publish(t, c, "second", second)

	cache := t.TempDir()
	worker := testworker.New(t, proxy.URL, "ARTIFACT_CACHE="+cache)
	worker.Do("pull", "first")
	if compared.Load() != 0 {
		t.Error("a worker with an empty cache asked for similar blobs")
	}
	worker.Do("pull", "second")
	got, err := os.ReadFile(filepath.Join(cache, "cache-v1", "blobs", artifact.Sum(second).String()))
	if err != nil || !bytes.Equal(got, second) || spoiled.Load() != 2 {
		t.Errorf("after %d spoiled patches, the cache has other bytes: %v", spoiled.Load(), err)
	}
}

func TestABusyStoreRefusesBothStepsOfAPatch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, embedded.DefaultSize)
	for range 32 {
		reading := make(chan struct{})
		stalled := readerFunc(func([]byte) (int, error) {
			close(reading)
			<-t.Context().Done()
			return 0, io.ErrClosedPipe
		})
		go func() { _, _ = w.store.UploadPatch(t.Context(), storeapi.NewID(), artifact.Sum(second), stalled, nil) }()
		<-reading
	}
	_, errLacking := w.store.LackingChunks(t.Context(), nil)
	_, errPatch := w.store.UploadPatch(t.Context(), storeapi.NewID(), artifact.Sum(second), bytes.NewReader(nil), nil)
	if !errors.Is(errLacking, artifact.Unavailable) || !errors.Is(errPatch, artifact.Unavailable) {
		t.Errorf("got %v and %v, want the store to be busy", errLacking, errPatch)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestABadPatchIsRefused(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1, "--max-blob", "5MiB").Nodes[0]
	publish(t, n.Client(), "first", first)
	// patchOf leaves out all but the first chunk.
	patchOf := func(data []byte) []byte {
		list, err := chunks.Split(bytes.NewReader(data))
		must(t, err)
		lacking := list.Within(artifact.BlobOf(data)).Lacking()
		lacking[0] = 1
		var patch bytes.Buffer
		must(t, list.PatchWriter(lacking)(&patch, bytes.NewReader(data)))
		return patch.Bytes()
	}
	data := sample.Edited(first, "edit", 0, 1, 1)
	good, wrong := patchOf(data), patchOf(data)
	wrong[len(wrong)-1] ^= 1
	path := n.URL() + "/v1/uploads/" + strings.Repeat("1", 32) + "/" + artifact.Sum(data).String() + "/patch"
	try := func(want string, patch []byte) {
		t.Helper()
		_, answer := ask(t, http.MethodPut, path, patch)
		if !strings.Contains(string(answer), want) || strings.Contains(string(answer), artifact.Sum(first).Short()) {
			t.Errorf("got %s, want %q and no word of the source", answer, want)
		}
	}
	try(`"size":4194304`, good)
	try("have the digest", wrong)
	try("cut short", good[:len(good)-1])
	try("bytes follow", append(slices.Clone(good), 0))
	try("is the most", []byte{255, 255, 255, 255})
	try("malformed", []byte{0, 0, 0, 1, 0})
	try("--max-blob", patchOf(slices.Concat(first, first)))
	try("which is not here", patchOf(second))
	must(t, os.Truncate(fileOf(n, first), 0)) // a deleted file could come back from its upload
	try("cannot be read", good)
}
