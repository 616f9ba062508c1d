// Package chunks_test checks that similar blobs share their chunks, in stores and on the network.
package chunks_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const (
	size = 4 << 20
	// few is above what a small edit costs, with the chunks around it.
	few = size / 6
)

var (
	must   = testcluster.Must
	first  = sample.Bytes("first", size)
	second = sample.Edited(first, "second", 1<<20, 1<<20+100, 3000)
	third  = sample.Edited(second, "third", 3<<20, 3<<20+5000, 1)
)

func put(t *testing.T, to *client.Client, key string, data []byte) {
	t.Helper()
	must(t, to.PutObject(t.Context(), "test", key, bytes.NewReader(data), int64(len(data))))
}

func check(t *testing.T, from *client.Client, key string, want []byte) error {
	r, _, err := from.OpenObject(t.Context(), "test", key, client.Linearizable)
	if err != nil {
		return err
	}
	defer r.Close()
	got, err := io.ReadAll(r)
	if !bytes.HasPrefix(want, got) || err == nil && len(got) != len(want) {
		t.Fatalf("object %s came back with other bytes", key)
	}
	return err
}

func checkRange(t *testing.T, url, key string, want []byte, start, end int) {
	t.Helper()
	status, got := ask(t, http.MethodGet, url+"/cache/test/"+key, nil, "Range", fmt.Sprintf("bytes=%d-%d", start, end-1))
	if status != http.StatusPartialContent || !bytes.Equal(got, want[start:end]) {
		t.Fatalf("bytes %d to %d of object %s: status %d, and other bytes", start, end, key, status)
	}
}

func ask(t *testing.T, method, url string, body []byte, header ...string) (status int, answer []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, bytes.NewReader(body))
	must(t, err)
	if len(header) > 0 {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, answer
}

func usage(t *testing.T, c *client.Client) artifact.Usage {
	t.Helper()
	_, err := c.List(t.Context()) // which brings the node up to date
	must(t, err)
	status, err := c.Status(t.Context())
	must(t, err)
	return status.Usage
}

// files returns the sizes in a store's blob folder.
func files(dir string) map[string]int64 {
	sizes := map[string]int64{}
	entries, _ := os.ReadDir(filepath.Join(dir, "blobs"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes
}

func total(sizes map[string]int64) (sum int64) {
	for _, size := range sizes {
		sum += size
	}
	return sum
}

func fileOf(n *testcluster.Node, data []byte) string {
	return filepath.Join(n.Dir, "blobs", artifact.Sum(data).String())
}

func atMost(t *testing.T, what string, got, limit int64) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: %d bytes, want at most %d", what, got, limit)
	}
}

func problems(t *testing.T, c *client.Client) (all []string) {
	t.Helper()
	reports, err := c.Verify(t.Context())
	must(t, err)
	for _, report := range reports {
		all = append(all, report.Problems...)
	}
	return all
}

// bucketIf returns a new prefix and the flags that use it, or nothing.
func bucketIf(t *testing.T, wanted bool) (*testbucket.Prefix, []string) {
	t.Helper()
	if !wanted {
		return nil, nil
	}
	prefix := testbucket.New(t)
	return prefix, prefix.Flags("--s3-save-interval", "300ms") // which shortens the wait for the old claim to fall silent
}

func TestBuildsShareTheirChunksOnEveryNodeAndInABackup(t *testing.T) {
	t.Parallel()
	for _, withBucket := range []bool{false, true} {
		t.Run(fmt.Sprint("bucket=", withBucket), func(t *testing.T) {
			t.Parallel()
			prefix, flags := bucketIf(t, withBucket)
			c := testcluster.Start(t, 3, flags...)
			all := c.Client()
			put(t, c.Nodes[0].Client(), "a", first)
			put(t, c.Nodes[1].Client(), "a", second) // in place of its source
			put(t, c.Nodes[2].Client(), "b", third)
			put(t, c.Nodes[0].Client(), "c", third)
			stored := usage(t, all)
			atMost(t, "the usage", stored.Bytes, size+few)
			if withBucket {
				atMost(t, "the bucket", total(prefix.Sizes("blobs/")), size+few)
				_, err := all.Collect(t.Context(), false) // which saves the index
				must(t, err)
				for _, n := range c.Nodes {
					n.Kill()
					must(t, os.RemoveAll(n.Dir))
				}
				c.StartAll()
			}
			_ = os.Remove(fileOf(c.Nodes[2], first)) // so that it comes from a peer, if there is no bucket
			for _, n := range c.Nodes {
				checkRange(t, n.URL(), "a", second, 1<<20-1, 2<<20)
				must(t, errors.Join(check(t, n.Client(), "a", second), check(t, n.Client(), "c", third)))
				atMost(t, "the files of "+n.ID, total(files(n.Dir)), size+few)
			}
			if found := problems(t, all); found != nil {
				t.Errorf("verify: %q", found)
			}

			var backup bytes.Buffer
			must(t, all.Backup(t.Context(), &backup))
			atMost(t, "the backup", int64(backup.Len()), size+few)
			restored := testcluster.Start(t, 1).Client()
			_, err := restored.Restore(t.Context(), bytes.NewReader(backup.Bytes()), int64(backup.Len()))
			must(t, errors.Join(err, check(t, restored, "a", second), check(t, restored, "b", third)))
			if got := usage(t, restored); got != stored {
				t.Errorf("restored %+v, want %+v", got, stored)
			}
			put(t, restored, "d", sample.Edited(third, "fourth", 0, 0, 1))
			atMost(t, "a build after the restore", usage(t, restored).Bytes-stored.Bytes, few)

			for _, key := range []string{"a", "b", "c"} {
				must(t, all.DeleteObject(t.Context(), "test", key))
			}
			_, err = all.Collect(t.Context(), false)
			must(t, err)
			testcluster.Eventually(t, func() error {
				if left := usage(t, all); left != (artifact.Usage{}) || len(files(c.Nodes[1].Dir)) > 0 || withBucket && len(prefix.Sizes("blobs/")) > 0 {
					return fmt.Errorf("something is left: %+v", left)
				}
				return nil
			})
		})
	}
}

func TestALostSourceIsAMissUntilTheBlobIsStoredAgain(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	c, model := n.Client(), sample.Source("tuned", third)
	put(t, c, "a", first)
	put(t, c, "b", second)
	_, err := c.Publish(t.Context(), model.Publication, model.Open)
	must(t, err)
	file, err := os.OpenFile(fileOf(n, first), os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("damage"), 2<<20)
	must(t, errors.Join(err, file.Close()))

	if err := check(t, c, "b", second); !errors.Is(err, artifact.ErrNotFound) {
		t.Errorf("reading it: %v, want a miss", err)
	}
	want := "it belongs to object test/a, object test/b, code " + model.Code.Hash.Short()
	if found := problems(t, c); len(found) != 1 || !strings.HasSuffix(found[0], want) {
		t.Errorf("verify: %q, want %q", found, want)
	}
	put(t, c, "b", second)
	_, err = c.Publish(t.Context(), model.Publication, model.Open)
	must(t, errors.Join(err, check(t, c, "b", second), c.DeleteObject(t.Context(), "test", "a")))
	must(t, model.Check(func(b artifact.Blob) (io.ReadCloser, error) { return c.OpenBlob(t.Context(), b) }))
	if found := problems(t, c); found != nil {
		t.Errorf("verify after the repair: %q", found)
	}
}

func TestAFineTunedModelTravelsAsItsChangedLayer(t *testing.T) {
	t.Parallel()
	const width, layer = 512, 512 * 512 * 4
	n := testcluster.Start(t, 1).Nodes[0]
	meter := n.Meter(t)
	base, tuned := onnxtest.Layers(width, 1, 2, 3, 4, 5, 6).Save(t), onnxtest.Layers(width, 1, 2, 3, 9, 5, 6).Save(t)
	loader, worker := testworker.New(t, meter.URL), testworker.New(t, meter.URL)
	loader.Do("load", base, "--name", "base")
	worker.Do("pull", "base", "--source")

	before := usage(t, n.Client()).Bytes
	sent, _ := meter.During(func() { loader.Do("load", tuned, "--name", "tuned") })
	_, received := meter.During(func() { worker.Do("pull", "tuned", "--source") })
	for what, got := range map[string]int64{"added": usage(t, n.Client()).Bytes - before, "uploaded": sent, "downloaded": received} {
		atMost(t, what, got, 2*layer+few)
	}

	input := artifact.NewTensor(artifact.Float32, []int64{1, width}, append(make([]float32, width-1), 1))
	got := worker.StartRun([]artifact.Tensor{input}, "tuned").Outputs()
	if want := testworker.New(t, "").StartRun([]artifact.Tensor{input}, tuned).Outputs(); !reflect.DeepEqual(got, want) {
		t.Error("the model gives another result than from its file")
	}
}
