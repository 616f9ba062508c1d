//go:build browser

package ops_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var largeBlob = sample.Bytes("large", 1<<20)

func putLargeBlob(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	must(t, c.Client().PutObject(t.Context(), "cache", "large", bytes.NewReader(largeBlob), int64(len(largeBlob))))
}

// loseLargeBlob deletes every node's copy, once no upload would bring it back, and has the cluster notice.
func loseLargeBlob(t *testing.T, c *testcluster.Cluster, deleteElsewhere func()) {
	t.Helper()
	_, err := c.Client().Verify(t.Context()) // which completes the copies
	must(t, err)
	for _, n := range c.Nodes {
		testcluster.Eventually(t, func() error {
			if uploads, _ := os.ReadDir(filepath.Join(n.Dir, "uploads")); len(uploads) > 0 {
				return os.ErrExist
			}
			return nil
		})
	}
	for _, n := range c.Nodes {
		must(t, os.Remove(filepath.Join(n.Dir, "blobs", artifact.Sum(largeBlob).String())))
	}
	deleteElsewhere()
	_, err = c.Client().Verify(t.Context())
	must(t, err)
}

func TestPageOfAFollowerShowsLostBlobsLagAndSilence(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	network := c.NewNetwork()
	c.Plan(3)
	c.StartAll()
	b := openTab(t, c.Nodes[0].URL())
	putLargeBlob(t, c)
	loseLargeBlob(t, c, func() {})
	b.sees("#health.bad", "No good copy of 1 blob")
	b.sees("#nodes", "It lacks 1 blob,")
	b.picture("lost")
	putLargeBlob(t, c)
	b.sees("#health", "Healthy")

	leader, follower := c.Leader(), c.Followers()[0]
	b.do(chromedp.Navigate(follower.URL()))
	network.Cut(follower, leader)
	publish(t, leader.Client(), sketch(t, "one", 1), sketch(t, "two", 1))
	b.until(`parseInt(document.querySelector("#node-`+follower.ID+` .lag").textContent) >= 2`, "true")
	b.sees("#health", "Leader out of reach")
	b.picture("lag")
	network.Heal()
	b.sees("#codes", "one", "two")
	b.sees("#health", "Healthy")

	follower.Signal(syscall.SIGSTOP) // it accepts connections, and says nothing
	b.sees(".stale #notice", "does not answer", "What is shown is from")
	b.counts("#notice a", 2)
	follower.Signal(syscall.SIGCONT)
	b.counts(".stale", 0)
}

func TestPageShowsTheBucket(t *testing.T) {
	t.Parallel()
	prefix := testbucket.New(t)
	c := testcluster.Start(t, 1, prefix.Flags("--s3-save-interval", "300ms")...)
	b := openTab(t, c.Nodes[0].URL())
	b.sees("#bucket", prefix.URL(), "Up")
	putLargeBlob(t, c)
	b.sees("#bucket", "It has every large blob", "1.0 MiB up")
	b.sees("#health", "Healthy")

	prefix.SetFault(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	b.sees("#health.bad", "Bucket is down")
	b.sees("#bucket", "Down for n1")
	b.picture("bucket")
	prefix.SetFault(nil)
	b.sees("#health", "Healthy")

	loseLargeBlob(t, c, func() {
		for key := range prefix.Sizes("blobs/") {
			prefix.Delete(key)
		}
	})
	b.sees("#bucket", "It lacks 1 large blob")
	b.counts("#health.good", 0)
}
