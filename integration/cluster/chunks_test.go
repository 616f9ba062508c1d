package cluster_test

import (
	"io"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestChunksAreSharedOnlyOnceEveryNodeIsUpgraded(t *testing.T) {
	t.Parallel()
	const size = 3 << 20
	old, current := newCLI(t, released(t, "artifactctl")), newCLI(t, testcluster.Binary(t, "artifactctl"))
	c := testcluster.New(t)
	c.Plan(2)
	useReleased(t, c.Nodes[0])
	c.StartAll()
	data := sample.Bytes("base", size)
	// build publishes one more edit through a node, pulls it through the same, and returns what it added.
	build := func(name string, n *testcluster.Node) int64 {
		data = sample.Edited(data, name, 1<<20, 1<<20+8, 8)
		m, to := sample.Source(name, data), n.Client()
		before := status(t, to).Usage.Bytes
		_, err := to.Publish(t.Context(), m.Publication, m.Open)
		must(t, err)
		current.do(t, n, "pull", name)
		must(t, m.Check(func(b artifact.Blob) (io.ReadCloser, error) { return c.Nodes[0].Client().OpenBlob(t.Context(), b) }))
		verify(t, to)
		return status(t, to).Usage.Bytes - before
	}
	for i, name := range []string{"one", "two", "three"} {
		if added := build(name, c.Nodes[(i+1)%2]); added != size {
			t.Errorf("build %s added %d bytes to a cluster of version 1", name, added)
		}
	}
	c.Nodes[0].Stop()
	c.Nodes[0].Wrapper = nil
	c.StartAll()
	wantVersion(t, c.Nodes[0], storeapi.Latest)
	if first, second := build("four", c.Nodes[0]), build("five", c.Nodes[0]); first < size || second > size/4 {
		t.Errorf("after the upgrade, two builds added %d and %d bytes", first, second)
	}
	backup := t.TempDir() + "/backup"
	old.do(t, c.Nodes[0], "backup", backup) // which checks it
}
