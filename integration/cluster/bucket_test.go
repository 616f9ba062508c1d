package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// huge is written in several parts, and read in several ranges.
const huge = 33 << 20

// startWithBucket runs a cluster that saves its index often.
func startWithBucket(t *testing.T, nodes int, flags ...string) (*testcluster.Cluster, *testbucket.Prefix) {
	t.Helper()
	prefix := testbucket.New(t)
	return testcluster.Start(t, nodes, slices.Concat(prefix.Flags("--s3-save-interval", "300ms"), flags)...), prefix
}

// objectOf returns the key of a blob's one object.
func objectOf(t *testing.T, prefix *testbucket.Prefix, data []byte) string {
	t.Helper()
	keys := slices.Collect(maps.Keys(prefix.Sizes("blobs/" + artifact.Sum(data).String())))
	if len(keys) != 1 {
		t.Fatalf("the bucket has the objects %q for one blob", keys)
	}
	return keys[0]
}

// emptyCaches deletes the nodes' copies of blobs, once no upload would link them again.
func emptyCaches(t *testing.T, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		testcluster.Eventually(t, func() error {
			if uploads, _ := os.ReadDir(filepath.Join(n.Dir, "uploads")); len(uploads) > 0 {
				return fmt.Errorf("node %s still has the upload %s", n.ID, uploads[0].Name())
			}
			return nil
		})
		for _, file := range blobFiles(t, n) {
			must(t, os.Remove(file))
		}
	}
}

func isBlobRequest(r *http.Request, method string) bool {
	return r.Method == method && strings.Contains(r.URL.Path, "/blobs/")
}

// checkNoLeak collects, and checks that the bucket then holds exactly the objects that verify reads.
func checkNoLeak(t *testing.T, c *client.Client, prefix *testbucket.Prefix) error {
	freed, err := c.Collect(t.Context(), false)
	if err != nil {
		return err
	} else if len(freed.Problems) > 0 {
		return fmt.Errorf("gc says %q", freed.Problems)
	}
	reports, err := c.Verify(t.Context())
	if err != nil {
		return err
	}
	ofBucket, objects := reports[len(reports)-1], len(prefix.Sizes("blobs/"))
	if ofBucket.Node != prefix.URL() || len(ofBucket.Problems) > 0 || ofBucket.Repaired > 0 || ofBucket.Blobs != objects || prefix.Unfinished() > 0 {
		return fmt.Errorf("the bucket has %d objects and %d unfinished uploads, and verify says %+v", objects, prefix.Unfinished(), ofBucket)
	}
	return nil
}

func wantNoLeak(t *testing.T, c *client.Client, prefix *testbucket.Prefix) {
	t.Helper()
	testcluster.Eventually(t, func() error { return checkNoLeak(t, c, prefix) })
}

func TestABucketHoldsMoreThanTheDisks(t *testing.T) {
	t.Parallel()
	const bound = 16 << 20
	c, prefix := startWithBucket(t, 3, "--max-size", fmt.Sprint(bound), "--log-size", "256KiB")
	stored := fill(t, c.Client())
	for i := range 20 {
		stored.put(t, c.Nodes[i%3].Client(), fmt.Sprint("object", i), 1<<20+i)
		objectOf(t, prefix, stored.objects[fmt.Sprint("object", i)]) // by the time that it is acknowledged
	}
	stored.put(t, c.Client(), "larger than the disk", huge)
	stored.check(t, c.Nodes[1:]...)
	for _, n := range c.Nodes {
		testcluster.Eventually(t, func() error {
			var used int64
			_ = filepath.Walk(n.Dir, func(_ string, info fs.FileInfo, err error) error {
				if err == nil && info.Name() != "state.db" { // whose end is a hole
					used += info.Size()
				}
				return nil
			})
			if used > bound || n != c.Nodes[0] && used < bound/2 {
				return fmt.Errorf("node %s uses %d bytes", n.ID, used)
			}
			return nil
		})
	}

	fresh := c.Add("--join", c.Nodes[0].Address)
	c.StartAll()
	if files := blobFiles(t, fresh); len(files) > 0 {
		t.Errorf("a new node copied %d blobs", len(files))
	}
	status, body := curl(t, http.MethodGet, fresh.URL()+"/cache/test/larger than the disk", nil, "Range", "bytes=30000000-30300000")
	if status != http.StatusPartialContent || !bytes.Equal(body, stored.objects["larger than the disk"][30000000:30300001]) {
		t.Errorf("a range: status %d, %d bytes", status, len(body))
	}
	wantNoLeak(t, c.Client(), prefix)
}

func TestReadersOfAColdBlobShareOneDownloadAsItArrives(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	data, n := sample.Bytes("cold", 17<<20), c.Nodes[0]
	must(t, tryPut(t, n.Client(), "cold", data))
	emptyCaches(t, n)

	const readers = 6
	var requests atomic.Int64
	var begun, ended sync.WaitGroup
	begun.Add(readers)
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isBlobRequest(r, http.MethodGet) {
			requests.Add(1)
			var from int
			if _, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); from > 1<<20 {
				begun.Wait() // every reader has bytes before the later ranges are sent
			}
		}
		server.ServeHTTP(w, r)
	})
	if status, _ := curl(t, http.MethodHead, n.URL()+"/cache/test/cold", nil); status != http.StatusOK || requests.Load() > 0 {
		t.Fatalf("HEAD got status %d, and made %d requests of the bucket", status, requests.Load())
	}
	for range readers {
		ended.Go(func() {
			got := make([]byte, len(data))
			r, _, err := n.Client().OpenObject(t.Context(), namespace, "cold", client.Local)
			if err == nil {
				defer r.Close()
				_, err = io.ReadFull(r, got[:1<<20])
			}
			if begun.Done(); err == nil {
				_, err = io.ReadFull(r, got[1<<20:])
			}
			if err != nil || !bytes.Equal(got, data) {
				t.Errorf("a reader got other bytes: %v", err)
			}
		})
	}
	ended.Wait()
	if got, err := get(t, n.Client(), "cold", client.Local); err != nil || !bytes.Equal(got, data) || requests.Load() != 4 {
		t.Errorf("got %v after %d requests; want one for the header and one for each of three ranges", err, requests.Load())
	}
}

func TestDownloadsAtOnceStayWithinTheDisk(t *testing.T) {
	t.Parallel()
	const blobs, size = 4, 2 << 20
	c, prefix := startWithBucket(t, 1, "--max-size", "6MiB")
	n := c.Nodes[0]
	var stored content
	for i := range blobs {
		stored.put(t, n.Client(), fmt.Sprint(i), size)
	}
	emptyCaches(t, n)
	var asked, answered sync.WaitGroup
	asked.Add(blobs)
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isBlobRequest(r, http.MethodGet) {
			asked.Done()
			asked.Wait()
			if files, _ := filepath.Glob(filepath.Join(n.Dir, "uploads", "download-*")); len(files) > 2 {
				t.Errorf("%d blobs are on their way into the cache", len(files))
			}
		}
		server.ServeHTTP(w, r)
	})
	for key, want := range stored.objects {
		answered.Go(func() {
			if got, err := get(t, n.Client(), key, client.Local); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: got %d bytes and %v", key, len(got), err)
			}
		})
	}
	answered.Wait()
}

func TestACacheThatFillsTheDiskMakesRoomForALargeUpload(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testbucket.New(t).Flags("--min-free", "2MiB", "--log-size", "256KiB")...)
	n := c.Add()
	onSmallDisk(t, n, 32)
	c.StartAll()
	stored := content{objects: map[string][]byte{}}
	for i := range 3 {
		stored.putOnceThereIsRoom(t, n.Client(), fmt.Sprint(i), 11<<20)
	}
	stored.check(t, n)
}

func TestALostOrChangedObjectIsAMissOrIsRepaired(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 2)
	writer, reader := c.Nodes[0], c.Nodes[1]
	other := sample.Bytes("other", large)
	must(t, tryPut(t, writer.Client(), "other", other))
	flip := func(at int) func(string) {
		return func(key string) {
			object := prefix.Get(key)
			object[(at+len(object))%len(object)] ^= 1
			prefix.Put(key, object)
		}
	}
	harms := map[string]func(key string){
		"deleted": prefix.Delete, "header": flip(9), "first chunk": flip(1000), "last chunk": flip(-1),
		"cut short": func(key string) { prefix.Put(key, prefix.Get(key)[:large/2]) },
		"emptied":   func(key string) { prefix.Put(key, nil) },
		"swapped":   func(key string) { prefix.Put(key, prefix.Get(objectOf(t, prefix, other))) },
	}
	store := func(suffix string) (stored content) {
		for name, harm := range harms {
			stored.put(t, writer.Client(), name+suffix, large)
			harm(objectOf(t, prefix, stored.objects[name+suffix]))
		}
		return stored
	}

	cached := store(", with a copy")
	cached.check(t, reader) // which has none, and goes on from its peer's
	unread := store(", unread")
	if repaired := verify(t, c.Client()); repaired == 0 {
		t.Error("verify repaired nothing")
	}
	lost := store(", with no copy")
	emptyCaches(t, c.Nodes...)
	cached.check(t, reader)
	unread.check(t, reader)
	for key, want := range lost.objects {
		if got, err := get(t, reader.Client(), key, client.Local); !errors.Is(err, artifact.ErrNotFound) || !bytes.HasPrefix(want, got) {
			t.Errorf("%s: got %d bytes and %v, want a miss", key, len(got), err)
		}
	}
	reports, err := c.Client().Verify(t.Context())
	must(t, err)
	if len(reports[2].Problems) != len(harms) || !strings.Contains(fmt.Sprint(reports[0].Problems), "object test/swapped, with no copy") {
		t.Errorf("verify says %+v", reports)
	}
	for key := range lost.objects {
		lost.put(t, reader.Client(), key, large)
	}
	lost.check(t, writer)
	wantNoLeak(t, c.Client(), prefix)
}

func TestAnObjectThatOnlySeemedLostIsKept(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	var stored content
	stored.put(t, c.Client(), "key", large)
	emptyCaches(t, c.Nodes...)
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isBlobRequest(r, http.MethodGet) {
			answerError(w, http.StatusNotFound, "NoSuchKey")
		} else {
			server.ServeHTTP(w, r)
		}
	})
	if _, err := get(t, c.Client(), "key", client.Local); !errors.Is(err, artifact.ErrNotFound) {
		t.Fatalf("got %v, want a miss", err)
	}
	_, err := c.Client().Collect(t.Context(), false)
	must(t, err)
	prefix.SetFault(nil)
	testcluster.Eventually(t, func() error {
		_, err := get(t, c.Client(), "key", client.Local)
		return err
	})
	stored.check(t, c.Nodes...)
}

func TestEvictionAndDeletionReachTheBucket(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1, "--s3-max-size", "2MiB")
	var stored content
	for i := range 8 {
		stored.put(t, c.Client(), fmt.Sprint(i), large)
	}
	must(t, c.Client().DeleteObject(t.Context(), namespace, "7"))
	testcluster.Eventually(t, func() error { // with no gc
		if objects, saved := prefix.Sizes("blobs/"), prefix.Sizes("index/"); len(objects) > 3 || len(saved) > 2 {
			return fmt.Errorf("the bucket has %d objects and %d indexes", len(objects), len(saved))
		}
		return nil
	})
	(&content{objects: map[string][]byte{"6": stored.objects["6"]}}).check(t, c.Nodes...)
	wantNoLeak(t, c.Client(), prefix)
}

func TestSmallObjectsAreEvictedToKeepTheDatabaseWithinTheDisk(t *testing.T) {
	t.Parallel()
	c, _ := startWithBucket(t, 1, "--max-size", "1MiB")
	var stored content
	to := c.Client()
	stored.put(t, to, "large", 2<<20) // the oldest, but its eviction would free next to nothing
	for i := range 40 {
		stored.put(t, to, fmt.Sprint(i), 30<<10)
	}
	testcluster.Eventually(t, func() error {
		status, err := to.Status(t.Context())
		if err == nil && (status.Usage.Objects > 18 || status.Usage.Objects < 14) {
			err = fmt.Errorf("the store has %d objects", status.Usage.Objects)
		}
		return err
	})
	(&content{objects: map[string][]byte{"large": stored.objects["large"], "39": stored.objects["39"]}}).check(t, c.Nodes...)
}

func TestABackupHoldsTheBucketsBlobsAndRestoresWithOrWithoutOne(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	from := c.Client()
	stored := fill(t, from)
	emptyCaches(t, c.Nodes...)

	var once sync.Once
	var requests atomic.Int64
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isBlobRequest(r, http.MethodGet) {
			requests.Add(1)
			once.Do(func() { // the backup has its snapshot by now
				err := from.DeleteObject(t.Context(), namespace, "first/large")
				if freed, errCollect := from.Collect(t.Context(), false); !strings.Contains(fmt.Sprint(freed.Problems), "until the backup") {
					t.Errorf("gc during a backup says %q, %v", freed.Problems, errors.Join(err, errCollect))
				}
				if requests.Load() < 2 {
					t.Error("the backup asks for one small object after another")
				}
			})
		}
		server.ServeHTTP(w, r)
	})
	var backup bytes.Buffer
	must(t, from.Backup(t.Context(), &backup))
	if files := blobFiles(t, c.Nodes[0]); len(files) > 0 {
		t.Errorf("the backup put %d files in the cache", len(files))
	}

	tiered, second := startWithBucket(t, 1)
	for _, to := range []*testcluster.Cluster{tiered, testcluster.Start(t, 1)} {
		_, err := to.Client().Restore(t.Context(), bytes.NewReader(backup.Bytes()), int64(backup.Len()))
		must(t, err)
		if to == tiered {
			emptyCaches(t, to.Nodes...)
		}
		stored.check(t, to.Nodes...)
	}
	wantNoLeak(t, tiered.Client(), second)
	wantNoLeak(t, from, prefix)
}

func TestARunningClusterMovesToABucket(t *testing.T) {
	t.Parallel()
	prefix, c := testbucket.New(t), testcluster.Start(t, 3)
	all := c.Client()
	stored := fill(t, all)
	for _, n := range c.Nodes {
		if status, err := all.Status(t.Context()); err != nil || status.Bucket != "" {
			t.Fatalf("before node %s has --s3, status gives %+v, %v", n.ID, status, err)
		}
		n.Stop()
		n.Flags = append(n.Flags, prefix.Flags()...)
		c.StartAll()
		stored.fill(t, n.Client(), n.ID, 1)
	}
	testcluster.Eventually(t, func() error {
		status, err := all.Status(t.Context())
		if err == nil && (status.Bucket != prefix.URL() || status.BucketLacks > 0) {
			err = fmt.Errorf("status gives %+v", status)
		}
		return err
	})
	emptyCaches(t, c.Nodes...)
	stored.check(t, c.Nodes[0])
	wantNoLeak(t, all, prefix)

	without := c.Add("--join", c.Nodes[0].Address)
	for range 2 { // when it learns of the bucket, and then from its own state
		without.Start()
		wantExit(t, without, "start node n4 with --s3 "+prefix.URL())
	}
}

func TestAStopDoesNotWaitForAMigration(t *testing.T) {
	t.Parallel()
	prefix, c := testbucket.New(t), testcluster.Start(t, 1)
	n := c.Nodes[0]
	must(t, tryPut(t, n.Client(), "key", sample.Bytes("key", large)))
	n.Stop()
	var uploading atomic.Bool
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if !isBlobRequest(r, http.MethodPut) {
			server.ServeHTTP(w, r)
			return
		}
		uploading.Store(true)
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case <-time.After(15 * time.Second): // before the node would give up by itself
			t.Error("the node kept uploading")
		case <-r.Context().Done():
		}
	})
	n.Flags = prefix.Flags()
	n.Start()
	testcluster.Eventually(t, func() error {
		if !uploading.Load() {
			return errors.New("the migration has not begun")
		}
		return nil
	})
	n.Stop()
}
