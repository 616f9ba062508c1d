package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A copyKind is a way to copy a data folder.
type copyKind string

const (
	fileCopy  copyKind = "files"      // as with cp or rsync
	diskImage copyKind = "disk image" // as with a volume snapshot, which the node cannot tell from the original
)

func forEachCopyKind(t *testing.T, test func(*testing.T, copyKind)) {
	t.Parallel()
	for _, kind := range []copyKind{fileCopy, diskImage} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// copyFolder copies a node's folder as it is at one moment, whether or not the node is running.
func copyFolder(t *testing.T, n *testcluster.Node, kind copyKind) (dir string) {
	t.Helper()
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, n.Dir, 0, unix.STATX_BTIME, &stat); kind == fileCopy && (err != nil || stat.Mask&unix.STATX_BTIME == 0) {
		if os.Getenv("CI") == "true" {
			t.Fatal("the temporary folder's file system keeps no creation times")
		}
		t.Skip("the temporary folder's file system keeps no creation times")
	}
	dir = filepath.Join(t.TempDir(), "copy")
	n.Signal(syscall.SIGSTOP)
	must(t, os.CopyFS(dir, os.DirFS(n.Dir)))
	n.Signal(syscall.SIGCONT)
	if kind == diskImage {
		removeMarker(t, dir) // without it, a node takes the folder for the original
	}
	return dir
}

func removeMarker(t *testing.T, dir string) {
	markers, _ := filepath.Glob(filepath.Join(dir, "marker-*"))
	for _, path := range markers {
		must(t, os.Remove(path))
	}
}

// cloneOf returns a stopped node that has a copy of n's folder and another address. It is not among c.Nodes.
func cloneOf(t *testing.T, c *testcluster.Cluster, n *testcluster.Node, kind copyKind) *testcluster.Node {
	t.Helper()
	clone := c.Add()
	clone.ID, clone.Flags, clone.Dir = n.ID, n.Flags, copyFolder(t, n, kind)
	t.Cleanup(clone.Kill) // before its folder goes
	c.Nodes = slices.Clip(c.Nodes[:len(c.Nodes)-1])
	return clone
}

func rollBack(t *testing.T, n *testcluster.Node, to string) {
	t.Helper()
	n.Kill()
	must(t, errors.Join(os.RemoveAll(n.Dir), os.Rename(to, n.Dir)))
}

func wantFinalExit(t *testing.T, n *testcluster.Node, text string) {
	t.Helper()
	if exit := n.Wait(); exit != 3 {
		t.Fatalf("node %s exited with status %d, want 3", n.ID, exit)
	}
	n.WaitLog(text)
}

// wantHealthy waits until every node reaches all of c.Nodes, at their addresses.
func wantHealthy(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	for _, asked := range c.Nodes {
		from := asked.Client()
		testcluster.Eventually(t, func() error {
			for i, n := range status(t, from).Nodes {
				if n.Address != c.Nodes[i].Address || n.Problem != "" {
					return fmt.Errorf("node %s lists %+v, want it well at %s", asked.ID, n, c.Nodes[i].Address)
				}
			}
			return nil
		})
	}
}

func TestACopyBesideItsOriginalStops(t *testing.T) {
	forEachCopyKind(t, func(t *testing.T, kind copyKind) {
		c := testcluster.Start(t, 3)
		stored := fill(t, c.Client())
		restarted := c.Followers()[0]
		restarted.Stop()
		clones := map[*testcluster.Node]*testcluster.Node{cloneOf(t, c, restarted, kind): restarted}
		c.StartAll()
		for _, n := range c.Nodes { // the leader too
			clones[cloneOf(t, c, n, kind)] = n
		}
		for clone, original := range clones {
			clone.Start()
			stored.put(t, original.Client(), clone.Address, small)
			wantFinalExit(t, clone, "already running at "+original.Address)
		}
		wantHealthy(t, c)
		stored.check(t, c.Nodes...)
	})
}

func TestACopyOfALoneNodeStopsUntilItIsMadeAClusterOfItsOwn(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	original := c.Add()
	c.StartAll()
	stored := fill(t, c.Client())
	clone := cloneOf(t, c, original, diskImage)
	clone.Start()
	wantFinalExit(t, clone, "artifactd recover")
	_, err := clone.Offline("recover")
	must(t, err)
	clone.Start()
	stored.check(t, clone, original)
}

func TestACopyReplacesAPausedOriginalWhichStopsOnItsReturn(t *testing.T) {
	forEachCopyKind(t, func(t *testing.T, kind copyKind) {
		c := testcluster.Start(t, 3)
		original := c.Leader()
		clone := cloneOf(t, c, original, kind)
		stored := fill(t, original.Client()) // the copy lacks this
		original.Signal(syscall.SIGSTOP)
		clone.Start()
		c.Nodes[slices.Index(c.Nodes, original)] = clone
		clone.WaitReady()
		stored.put(t, clone.Client(), "through the copy", small)

		original.Signal(syscall.SIGCONT)
		wantFinalExit(t, original, "already running at "+clone.Address)
		original.Start()
		wantFinalExit(t, original, "already running at "+clone.Address)
		wantHealthy(t, c)
		stored.check(t, c.Nodes...)
		verify(t, c.Client())
	})
}

func TestOneOfTwoCopiesThatStartTogetherStops(t *testing.T) {
	forEachCopyKind(t, func(t *testing.T, kind copyKind) {
		c := testcluster.Start(t, 3)
		stored, original := fill(t, c.Client()), c.Nodes[2]
		original.Stop()
		clone := cloneOf(t, c, original, kind)
		clone.Start()
		original.Start()
		testcluster.Eventually(t, func() error {
			if clone.Running() && original.Running() {
				return errors.New("both are running")
			}
			return nil
		})
		if clone.Running() {
			c.Nodes[2], clone = clone, original
		}
		wantFinalExit(t, clone, "already running")
		c.Nodes[2].Kill() // each may have been told of the other; one restart fixes that
		c.StartAll()
		wantHealthy(t, c)
		stored.check(t, c.Nodes...)
	})
}

func TestNodesMoveWithCopiesOfTheirFolders(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Client())
	move := func(n *testcluster.Node) {
		n.Stop()
		rollBack(t, n, copyFolder(t, n, fileCopy))
		c.Move(n)
	}
	move(c.Leader())
	c.StartAll()
	wantHealthy(t, c)

	for _, n := range c.Nodes {
		move(n)
	}
	for _, n := range c.Nodes {
		n.Flags = []string{"--join", c.Servers()}
	}
	c.StartAll()
	wantHealthy(t, c)

	// With a voter gone, only the operator knows that the copy is the latest.
	c.Nodes[0].Kill()
	moved := c.Nodes[1]
	move(moved)
	moved.Start()
	moved.WaitLog("delete " + filepath.Join(moved.Dir, "marker-"))
	moved.Kill()
	removeMarker(t, moved.Dir)
	moved.Start()
	stored.check(t, c.Nodes[1:]...)
}

// Only the leader and one follower hold a write. The leader is lost, and the follower comes back without it.
func TestARolledBackNodeDoesNotHelpElectALeaderThatLacksAWrite(t *testing.T) {
	forEachCopyKind(t, func(t *testing.T, kind copyKind) {
		c := testcluster.Start(t, 3)
		forgetful, behind, holder := c.Nodes[0], c.Nodes[1], c.Nodes[2]
		old := copyFolder(t, forgetful, kind)
		if kind == diskImage { // it takes a witness of a later start to notice
			forgetful.Stop()
			c.StartAll()
			wantHealthy(t, c)
		}
		behind.Kill()
		stored := fill(t, holder.Client())
		holder.Kill()
		rollBack(t, forgetful, old)

		behind.Start()
		behind.WaitLog("not ready")
		forgetful.Start()
		if s := status(t, behind.Client()); s.Leader != "" {
			t.Fatalf("node %s was elected without the write", s.Leader)
		}
		forgetful.WaitLog("does not vote")
		forgetful.Kill() // it does not forget that it is behind
		forgetful.Start()
		if s := status(t, behind.Client()); s.Leader != "" {
			t.Fatalf("after a restart, node %s was elected without the write", s.Leader)
		}

		c.StartAll()
		stored.check(t, c.Nodes...)
		forgetful.WaitLog("holds all that this node has acknowledged")
		holder.Kill()
		stored.put(t, forgetful.Client(), "it votes again", small)
	})
}

func TestAFollowerThatWasRolledBackWithinOneRunCountsTowardNoCommit(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	wantHealthy(t, c)
	n, other, leader := c.Followers()[0], c.Followers()[1], c.Leader()
	old := copyFolder(t, n, diskImage)
	other.Kill()
	stored := fill(t, leader.Client())
	rollBack(t, n, old)
	n.Start()
	n.WaitLog("does not vote")
	if tryPut(t, leader.Client(client.WithPatience(0)), "key", nil) == nil {
		t.Error("it made up a quorum")
	}
	c.StartAll()
	stored.check(t, n)
	verify(t, c.Client())
}

func TestAFolderFromWhenItsNodeWasAloneStops(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	first := c.Add()
	c.StartAll()
	old := copyFolder(t, first, diskImage)
	c.Add("--join", first.Address)
	c.Add("--join", first.Address)
	c.StartAll()
	wantHealthy(t, c)
	stored := fill(t, c.Client())
	rollBack(t, first, old)
	c.Leader()
	first.Start()
	wantFinalExit(t, first, "is an old copy")
	stored.check(t, c.Nodes[1:]...)
}
