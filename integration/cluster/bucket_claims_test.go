package cluster_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestTwoClustersDoNotShareAPrefix(t *testing.T) {
	t.Parallel()
	first, prefix := startWithBucket(t, 1)
	stored := fill(t, first.Client())
	_, owner, _ := strings.Cut(newest(prefix, "claims/"), "-")
	flags := prefix.Flags("--s3-save-interval", "1h")
	takeOver := prefix.Flags("--s3-save-interval", "1h", "--s3-take-over", owner)

	twin := testcluster.New(t, flags...).Add()
	twin.Start()
	stranger := testcluster.New(t, flags...).Add()
	stranger.ID = "stranger"
	stranger.Start()
	wantExit(t, stranger, "--s3-take-over "+owner)
	used := testcluster.Start(t, 1).Nodes[0]
	must(t, tryPut(t, used.Client(), "key", nil))
	used.Stop()
	used.Flags = takeOver
	used.Start()
	wantExit(t, used, "belongs to cluster "+owner)
	wantExit(t, twin, "which is running")
	stored.check(t, first.Nodes...)

	stored.put(t, first.Client(), "saved at the stop", large)
	first.Nodes[0].Stop()
	stranger.Flags = takeOver
	stranger.Start()
	stranger.WaitReady()
	stored.check(t, stranger)
	first.Nodes[0].Start()
	wantExit(t, first.Nodes[0], "has been taken over")

	stranger.Stop()
	stranger.Flags = testbucket.New(t).Flags()
	stranger.Start()
	wantExit(t, stranger, "is not where this cluster keeps its blobs, which is "+prefix.URL())
}

func TestAClusterOnCopiedFoldersDeletesNothingAndExits(t *testing.T) {
	t.Parallel()
	original, prefix := startWithBucket(t, 1)
	var stored content
	stored.put(t, original.Client(), "in both", large)
	original.Nodes[0].Stop()
	clone := testcluster.New(t, original.Flags...).Add()
	must(t, os.CopyFS(clone.Dir, os.DirFS(original.Nodes[0].Dir)))
	original.Move(original.Nodes[0]) // so that the copy cannot reach it, as from another network
	original.StartAll()
	stored.put(t, original.Client(), "after the copy", large)

	clone.Start()
	clone.WaitReady()
	must(t, clone.Client().DeleteObject(t.Context(), namespace, "in both"))
	_, _ = clone.Client(client.WithPatience(0)).Collect(t.Context(), false)
	wantExit(t, clone, "these data folders are copies")
	emptyCaches(t, original.Nodes...)
	stored.check(t, original.Nodes...)
	wantNoLeak(t, original.Client(), prefix)
}

func TestAPrefixWhoseClaimsWereDeletedStaysWithItsCluster(t *testing.T) {
	t.Parallel()
	owner, prefix := startWithBucket(t, 1)
	var stored content
	stored.put(t, owner.Client(), "key", large)
	wantNoLeak(t, owner.Client(), prefix)
	own := newest(prefix, "claims/")
	owner.Nodes[0].Kill()
	prefix.Delete(own)

	stranger := testcluster.New(t, owner.Flags...).Add()
	stranger.ID = "stranger"
	stranger.Start()
	stranger.WaitLog("watching whether")
	owner.StartAll()
	wantExit(t, stranger, "belongs to cluster")
	stored.put(t, owner.Client(), "afterwards", large)

	const other = "claims/00000001-other" // of a cluster that crashed before it could withdraw
	prefix.Put(other, nil)
	if freed, err := owner.Client().Collect(t.Context(), false); !strings.Contains(fmt.Sprint(freed.Problems), "delete every claim but "+own) {
		t.Errorf("gc says %q, %v", freed.Problems, err)
	}
	prefix.Delete(other)
	wantNoLeak(t, owner.Client(), prefix)
	stored.check(t, owner.Nodes...)
}

func TestANodeWithAnotherServerTakesNoLargeWrites(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	elsewhere := testbucket.New(t)
	var written atomic.Bool
	elsewhere.SetFault(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { // an empty bucket of the same name
		if r.Method == http.MethodGet {
			fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
		} else {
			written.Store(true)
		}
	})
	astray := c.Add("--replica", "--join", c.Nodes[0].Address)
	c.StartAll()
	astray.Stop()
	astray.Flags = append(astray.Flags, "--s3-endpoint", elsewhere.Proxy)
	c.StartAll()
	wantError(t, tryPut(t, astray.Client(client.WithPatience(0)), "key", sample.Bytes("key", large)), prefix.URL()+" lacks this cluster's claim")
	if written.Load() {
		t.Error("the node wrote to the other server")
	}
}

func TestAClusterMovesToACopyOfItsPrefixOnlyAsAWhole(t *testing.T) {
	t.Parallel()
	c, old := startWithBucket(t, 2)
	var stored content
	stored.put(t, c.Client(), "before", large)
	first, second, copied := c.Nodes[0], c.Nodes[1], testbucket.New(t)
	first.Stop()
	second.Stop()
	for key := range old.Sizes("") {
		copied.Put(key, old.Get(key))
	}
	oldFlags := second.Flags
	first.Flags = append(first.Flags, copied.Flags()...)
	first.Start()
	second.Start()
	first.WaitLog("was not started with --s3 " + copied.URL())
	if first.Ready() == nil {
		t.Error("the two nodes take writes for different prefixes")
	}
	second.Stop()
	second.Flags = first.Flags
	c.StartAll()
	stored.put(t, second.Client(), "after", large)
	emptyCaches(t, c.Nodes...)
	stored.check(t, first)
	if status, err := c.Client().Status(t.Context()); err != nil || status.Bucket != copied.URL() {
		t.Errorf("status gives %+v, %v", status, err)
	}

	second.Stop()
	second.Flags = oldFlags
	second.Start()
	wantExit(t, second, "is not where this cluster keeps its blobs, which is "+copied.URL())
}

// As after every disk has been rolled back, the bucket has an index that is newer than the cluster's.
func TestNoObjectIsDeletedWhileAnIndexOfALostHistoryIsTheNewest(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 1)
	data := sample.Bytes("key", large)
	must(t, tryPut(t, c.Client(), "key", data))
	wantNoLeak(t, c.Client(), prefix)
	later := fmt.Sprintf("index/%08d-%020d.zst", 1, 1000)
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, later) {
			refuseWrites(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	prefix.Put(later, prefix.Get(newest(prefix, "index/")))
	must(t, c.Client().DeleteObject(t.Context(), namespace, "key"))
	_, err := c.Client().Collect(t.Context(), false)
	must(t, err)
	objectOf(t, prefix, data)
	prefix.SetFault(nil)
	wantNoLeak(t, c.Client(), prefix)
}
