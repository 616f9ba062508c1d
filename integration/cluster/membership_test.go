package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func status(t *testing.T, c *client.Client) *artifact.Status {
	t.Helper()
	s, err := c.Status(t.Context())
	must(t, err)
	return s
}

// wantMembers waits for exactly these members, where "id*" is one that does not vote.
func wantMembers(t *testing.T, c *client.Client, want string) {
	t.Helper()
	testcluster.Eventually(t, func() error {
		var got []string
		for _, n := range status(t, c).Nodes {
			if got = append(got, n.ID); n.Role == "replica" {
				got[len(got)-1] += "*"
			}
		}
		if strings.Join(got, " ") != want {
			return fmt.Errorf("the members are %v, want %s", got, want)
		}
		return nil
	})
}

func wantExit(t *testing.T, n *testcluster.Node, text string) {
	t.Helper()
	if exit := n.Wait(); exit != 1 || !strings.Contains(n.Log(), text) {
		t.Fatalf("node %s exited with status %d, want 1 and %q", n.ID, exit, text)
	}
}

func blobFiles(t *testing.T, n *testcluster.Node) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(n.Dir, "blobs", "*"))
	must(t, err)
	return files
}

func TestAReplicaVotesOnlyWhenPromotedAndARemovedNodeStaysOut(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	first := c.Nodes[0]
	stored := fill(t, first.Client())
	second := c.Add("--replica", "--join", first.Address)
	c.StartAll()
	wantMembers(t, c.Client(), "n1 n2*")
	wantError(t, c.Client().TransferLeadership(t.Context(), "n2"), "does not vote")
	wantError(t, c.Client().RemoveNode(t.Context(), "n1", true), "last voter")
	wantError(t, c.Client().RemoveNode(t.Context(), "n9", false), "the members are n1, n2")

	must(t, c.Client().PromoteNode(t.Context(), "n2"))
	must(t, c.Client().RemoveNode(t.Context(), "n1", false)) // the leader
	wantExit(t, first, "has been removed")
	stored.check(t, second)

	first.Start()
	wantExit(t, first, "has been removed")
	wantMembers(t, second.Client(), "n2")
}

func TestRemovalKeepsAQuorumAndTheLastCopy(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Client())
	verify(t, c.Client())
	away := c.Followers()[0]
	away.Kill()
	wantError(t, c.Client().RemoveNode(t.Context(), c.Followers()[0].ID, true), "no quorum")

	for _, n := range append(c.Followers(), c.Leader()) {
		n.Kill()
		must(t, errors.Join(os.RemoveAll(filepath.Join(n.Dir, "blobs")), os.RemoveAll(filepath.Join(n.Dir, "uploads"))))
		n.Start()
	}
	wantError(t, c.Client().RemoveNode(t.Context(), away.ID, false), "last copy")
	c.StartAll()
	must(t, c.Client().RemoveNode(t.Context(), away.ID, false))
	away.Kill()
	stored.check(t, c.Leader(), c.Followers()[0])
}

func TestAVoterWithAnEmptyDiskRejoinsAsANonVoter(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Client())
	verify(t, c.Client())
	wiped, other, leader := c.Followers()[0], c.Followers()[1], c.Leader()

	// With the others away, one that has forgotten its votes neither forms a cluster nor helps elect.
	for _, n := range c.Nodes {
		n.Kill()
	}
	must(t, os.RemoveAll(wiped.Dir))
	wiped.Start()
	other.Start()
	wiped.WaitLog("not ready")
	if s := status(t, other.Client()); s.Leader != "" || strings.Contains(wiped.Log()[strings.LastIndex(wiped.Log(), "listening"):], "forming") {
		t.Fatalf("a node with an empty disk took part: %+v", s)
	}

	c.StartAll()
	if !strings.Contains(leader.Log()+other.Log(), "returned with an empty disk") {
		t.Error("no leader noticed the empty disk")
	}
	wantMembers(t, c.Client(), "n1 n2 n3")
	if got, want := len(blobFiles(t, wiped)), len(blobFiles(t, leader)); got != want {
		t.Errorf("it votes with %d of %d blobs", got, want)
	}
	stored.check(t, wiped)
}

func TestTheFirstNodeRejoinsWithAnEmptyDiskThoughItHasNoJoinFlag(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	first := c.Add()
	c.Add("--join", first.Address)
	c.Add("--join", first.Address)
	c.StartAll()
	stored := fill(t, first.Client())
	verify(t, c.Client())
	first.Kill()
	must(t, os.RemoveAll(first.Dir))
	first.Start()
	wantMembers(t, first.Client(), "n1 n2 n3")
	stored.check(t, first)
}

func TestExpectWaitsForEveryListedNode(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	c.Plan(3)
	for _, n := range c.Nodes[:2] {
		n.Flags = append(n.Flags, "--expect", "2") // enough, but the silent third may hold a cluster's state
		n.Start()
	}
	c.Nodes[0].WaitLog("looking for a cluster")
	third := c.Nodes[2]
	third.Flags = nil
	third.Start()
	stored := fill(t, third.Client())
	c.StartAll()
	stored.check(t, c.Nodes...)
	if strings.Contains(c.Nodes[0].Log()+c.Nodes[1].Log(), "forming") {
		t.Error("a second cluster was formed")
	}
}

func TestNodesReturnWithNewAddresses(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	stored := fill(t, c.Client())
	wantAddresses := func() {
		c.StartAll()
		for i, n := range status(t, c.Client()).Nodes {
			if n.Address != c.Nodes[i].Address {
				t.Errorf("node %s is listed at %s, want %s", n.ID, n.Address, c.Nodes[i].Address)
			}
		}
		stored.check(t, c.Nodes...)
	}
	leader := c.Leader()
	leader.Kill()
	c.Move(leader)
	wantAddresses()

	// All at once, so that there is no quorum to record it; two swap places.
	for _, n := range c.Nodes {
		n.Kill()
	}
	a, b := c.Nodes[0], c.Nodes[1]
	a.Address, a.Advertise, b.Address, b.Advertise = b.Address, b.Advertise, a.Address, a.Advertise
	c.Move(c.Nodes[2])
	for _, n := range c.Nodes {
		n.Flags = []string{"--join", c.Servers()}
	}
	wantAddresses()
}

func TestStrangersAreRefused(t *testing.T) {
	t.Parallel()
	ours, theirs := testcluster.Start(t, 1), testcluster.Start(t, 1)
	stranger := theirs.Nodes[0]
	stranger.Stop()
	stranger.Flags = []string{"--join", ours.Nodes[0].Address}
	stranger.Start()
	wantExit(t, stranger, "is in another cluster")

	twin := ours.Add("--join", ours.Nodes[0].Address)
	twin.ID = "n1"
	twin.Start()
	wantExit(t, twin, "has the ID n1 already")
	twin.Dir = ours.Nodes[0].Dir
	twin.Start()
	wantExit(t, twin, "in use by another process")
	wantMembers(t, ours.Nodes[0].Client(), "n1")
}

func TestAStoppingLeaderHandsOverFirst(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	successor := c.Followers()[0]
	must(t, c.Client().TransferLeadership(t.Context(), successor.ID))
	successor.Stop()
	if _, after, _ := strings.Cut(successor.Log(), "msg=stopping"); !strings.Contains(after, "leader elected") {
		t.Errorf("the leader stopped before there was another:%s", after)
	}
}

func TestRecoveryFromALostQuorum(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	survivor, lost := c.Leader(), c.Followers()
	stored, before := fill(t, survivor.Client()), status(t, c.Client())
	survivor.Kill() // its last writes are only in its log
	for _, n := range lost {
		n.Kill()
	}
	if output, err := survivor.Offline("recover"); err != nil {
		t.Fatal(err, output)
	}
	survivor.Flags = nil
	survivor.Start()
	stored.fill(t, survivor.Client(), "after", 1)
	if after := status(t, survivor.Client()); after.History == before.History {
		t.Error("the history is the same, so clients would trust revisions that may be gone")
	}

	// An old member is refused until it is rebuilt.
	lost[0].Start()
	survivor.WaitLog("refusing a node of another cluster")
	lost[0].Kill()
	for _, n := range lost {
		if output, err := n.Offline("rebuild"); err != nil {
			t.Fatal(err, output)
		}
	}
	c.StartAll()
	stored.check(t, c.Nodes...)
	verify(t, c.Client())
}

// A deposed leader whose own log is longer than the snapshot that it is sent would refuse what follows.
func TestADivergentLogDoesNotLoopOnSnapshots(t *testing.T) {
	t.Parallel()
	c, old, stored := diverge(t, "")
	stored.check(t, old)
	verify(t, c.Client()) // passes only once it applies the log again
}

func TestADivergentLogLoopsWithoutTheRestart(t *testing.T) {
	t.Parallel()
	// On a slow machine the leader may step down before its log is long enough, and then it catches up.
	for range 5 {
		c, old, _ := diverge(t, "restart-after-snapshot=remove")
		old.WaitLog("loaded a snapshot")
		for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if strings.Count(old.Log(), "loaded a snapshot") >= 5 {
				return
			}
		}
		for _, n := range c.Nodes {
			n.Kill()
		}
	}
	t.Error("no loop came about, so the test above may no longer set one up")
}

func diverge(t *testing.T, failpoints string) (*testcluster.Cluster, *testcluster.Node, *content) {
	c := withFailpoints(t)
	network := c.NewNetwork()
	c.Plan(3)
	for _, n := range c.Nodes {
		// In batches, only the first of the doomed writes would reach the log.
		n.Env = []string{"ARTIFACTD_FAILPOINTS=shared-batches=remove," + failpoints}
	}
	c.StartAll()
	old, rest := c.Leader(), c.Followers()
	hasty, done := old.Client(client.WithPatience(0)), make(chan error)
	const doomed = 100
	network.Cut(old, rest...)
	for i := range doomed {
		go func() { done <- tryPut(t, hasty, fmt.Sprint("doomed", i), nil) }()
	}
	for range doomed {
		if err := <-done; !errors.Is(err, artifact.ErrUnavailable) {
			t.Errorf("a leader without a quorum answered %v", err)
		}
	}
	stored, to := new(content), rest[0].Client()
	for i := range 3 { // few entries, but more bytes than the log keeps
		stored.put(t, to, fmt.Sprint("after", i), 20<<10)
	}
	waitTrimmed(t, rest...)
	network.Heal()
	return c, old, stored
}
