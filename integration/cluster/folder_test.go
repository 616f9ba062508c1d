package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// removeLive deletes a file or folder under a running node, at one stroke.
func removeLive(t *testing.T, path string) {
	t.Helper()
	aside := filepath.Join(t.TempDir(), "deleted")
	must(t, errors.Join(os.Rename(path, aside), os.RemoveAll(aside)))
}

func TestANodeWhoseFolderIsDeletedRepairsItselfFromItsPeers(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	n := c.Nodes[0]
	stored := fill(t, n.Client())
	for _, name := range []string{"blobs", "uploads", "."} {
		verify(t, c.Client())
		held := len(blobFiles(t, n))
		removeLive(t, filepath.Join(n.Dir, name))
		if name == "blobs" {
			stored.check(t, n) // at once, and by a read
			removeLive(t, filepath.Join(n.Dir, name))
		}
		testcluster.Eventually(t, func() error {
			if files, _ := os.ReadDir(filepath.Join(n.Dir, "blobs")); len(files) < held {
				return fmt.Errorf("without %s, the node has fetched %d of %d blobs", name, len(files), held)
			}
			return nil
		})
		stored.put(t, n.Client(), "after "+name, large)
	}
	n.Stop()
	c.StartAll()
	stored.check(t, n)
	verify(t, c.Client())
}

func TestALoneNodeLosesOnlyBlobsWhenItsFilesAreDeleted(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1, "--log-size", "32KiB")
	n := c.Nodes[0]
	to := n.Client()
	stored := new(content).fill(t, to, "first", 20)
	waitTrimmed(t, n)
	for _, name := range []string{"state.db", "raft", "raft/votes", "raft/snapshot.json", "node.json", "lock"} {
		const sign = "have been written again"
		path, repairs := filepath.Join(n.Dir, name), strings.Count(n.Log(), sign)
		removeLive(t, path)
		stored.put(t, to, "without "+name, small)
		testcluster.Eventually(t, func() error {
			if filepath.Ext(name) == ".json" { // replaced whole, by a repair or by the node's next update, which logs nothing
				_, err := os.Stat(path)
				return err
			}
			if strings.Count(n.Log(), sign) == repairs {
				return errors.New(name + " has not been written again")
			}
			return nil
		})
		stored.put(t, to, "after "+name, small)
		n.Kill()
		c.StartAll()
	}
	stored.check(t, n)

	removeLive(t, filepath.Join(n.Dir, "blobs"))
	if _, err := get(t, to, "first/large", client.Local); !errors.Is(err, artifact.ErrNotFound) {
		t.Errorf("a lost blob gave %v, want a miss", err)
	}
	stored.fill(t, to, "first", 0).check(t, n)
}

func TestANodeStopsIfItsDatabaseIsReplaced(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	must(t, errors.Join(os.WriteFile(database(n)+".other", nil, 0o600), os.Rename(database(n)+".other", database(n))))
	if n.Wait() != 1 || !strings.Contains(n.Log(), "state.db has been replaced") {
		t.Errorf("the node said: %s", n.Log())
	}
}
