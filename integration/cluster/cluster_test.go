// Package cluster_test checks the promises of a cluster on real artifactd processes.
package cluster_test

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const (
	namespace = "test"
	small     = 4 << 10   // lives in the database
	large     = 600 << 10 // lives in a file of several chunks
)

// These tests mostly wait, so more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // the command line still has the last word
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func tryPut(t *testing.T, c *client.Client, key string, data []byte) error {
	return c.PutObject(t.Context(), namespace, key, bytes.NewReader(data), int64(len(data)))
}

func get(t *testing.T, c *client.Client, key string, consistency client.Consistency) ([]byte, error) {
	r, _, err := c.OpenObject(t.Context(), namespace, key, consistency)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// A content is what a test has stored, and expects to find.
type content struct {
	objects map[string][]byte
	models  []*sample.Model
}

func (c *content) put(t *testing.T, to *client.Client, key string, size int) {
	t.Helper()
	data := sample.Bytes(key, size)
	must(t, tryPut(t, to, key, data))
	if c.objects == nil {
		c.objects = map[string][]byte{}
	}
	c.objects[key] = data
}

// fill stores a model, a large object and some small ones.
func (c *content) fill(t *testing.T, to *client.Client, name string, count int) *content {
	t.Helper()
	m := sample.New(name)
	_, err := to.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	c.models = append(c.models, m)
	c.put(t, to, name+"/large", large)
	for i := range count {
		c.put(t, to, fmt.Sprint(name, "/", i), small)
	}
	return c
}

func fill(t *testing.T, to *client.Client) *content {
	t.Helper()
	return new(content).fill(t, to, "first", 3)
}

// check reads everything back through each node.
func (c *content) check(t *testing.T, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		c.checkThrough(t, n.Client(), n.ID)
	}
}

func (c *content) checkThrough(t *testing.T, from *client.Client, where string) {
	t.Helper()
	for key, want := range c.objects {
		if got, err := get(t, from, key, client.Linearizable); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("object %s on %s: got %d bytes, %v; want the %d stored", key, where, len(got), err, len(want))
		}
	}
	for _, m := range c.models {
		code, err := from.Resolve(t.Context(), m.Name)
		must(t, err)
		state, err := from.State(t.Context(), code)
		must(t, err)
		if len(state.Entries) != len(m.Entries) || state.Entries[0].ID() != m.Entries[0].ID() {
			t.Fatalf("model %s on %s has the entries %+v", m.Name, where, state.Entries)
		}
		must(t, m.Check(func(b artifact.Blob) (io.ReadCloser, error) { return from.OpenBlob(t.Context(), b) }))
	}
}

// differs reports whether two nodes' states differ. A bucket has none.
func differs(a, b artifact.Verification) bool { return !isOfBucket(a) && a.Checksum != b.Checksum }

func isOfBucket(v artifact.Verification) bool { return strings.HasPrefix(v.Node, "s3://") }

// verify checks that the replicas are whole and equal, and counts the blobs that it had to repair.
func verify(t *testing.T, c *client.Client) (repaired int) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		reports, err := c.Verify(t.Context())
		for _, report := range reports {
			if repaired += report.Repaired; len(report.Problems) > 0 || differs(report, reports[0]) {
				return fmt.Errorf("verify: %+v", reports)
			}
		}
		return err
	})
	return repaired
}

// waitTrimmed waits until nodes that run with --log-size 32KiB have cut their logs down.
func waitTrimmed(t *testing.T, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		testcluster.Eventually(t, func() error {
			var held int
			segments, _ := filepath.Glob(filepath.Join(n.Dir, "raft", "*.log"))
			for _, path := range segments {
				data, _ := os.ReadFile(path)
				held += len(bytes.TrimRight(data, "\x00"))
			}
			if held > 45<<10 {
				return fmt.Errorf("node %s still has %d bytes of log", n.ID, held)
			}
			return nil
		})
	}
}

func TestEverythingOutlivesTheLeaderAndThenAllNodes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Followers()[0].Client())
	stored.check(t, c.Nodes...)

	c.Leader().Kill()
	stored.fill(t, c.Client(), "second", 3)
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.StartAll()
	stored.check(t, c.Nodes...)
	verify(t, c.Client())
}

func TestOneNodeNeedsNoFlagsAndOthersJoinIt(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	first := c.Add()
	c.StartAll()
	first.WaitLog("ARTIFACT_SERVER=" + first.URL())
	stored := fill(t, first.Client())

	second := c.Add("--join", first.Address)
	c.Add("--join", second.Address)
	c.StartAll()
	first.Kill() // the others were given every blob before their votes
	stored.check(t, c.Nodes[1:]...)
}
