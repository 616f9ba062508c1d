package testcluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
)

// Patience is how long to wait for what should take a moment, even on a loaded machine.
const Patience = 60 * time.Second

// A Cluster is a set of artifactd processes.
type Cluster struct {
	Nodes []*Node
	Flags []string // for nodes added from now on
	Tags  []string // to build them with

	t       testing.TB
	dir     string
	network *Network
}

// New returns a cluster with no nodes yet.
func New(t testing.TB, flags ...string) *Cluster {
	return &Cluster{Flags: flags, t: t, dir: t.TempDir()}
}

// Start runs n voters with the given extra flags, and returns once all are ready.
func Start(t testing.TB, n int, flags ...string) *Cluster {
	t.Helper()
	c := New(t, flags...)
	c.Plan(n)
	c.StartAll()
	return c
}

// Plan adds n nodes that will form a cluster with --expect, without starting them.
func (c *Cluster) Plan(n int) {
	var addresses []string
	for range n {
		addresses = append(addresses, c.Add().Advertise)
	}
	for _, node := range c.Nodes {
		node.Flags = append(node.Flags, "--expect", fmt.Sprint(n), "--join", strings.Join(addresses, ","))
	}
}

// Add adds a node, without starting it.
func (c *Cluster) Add(flags ...string) *Node {
	c.t.Helper()
	id := fmt.Sprint("n", len(c.Nodes)+1)
	n := &Node{
		ID: id, Dir: filepath.Join(c.dir, id), Flags: slices.Concat(c.Flags, flags),
		t: c.t, binary: Binary(c.t, "artifactd", c.Tags...), logPath: filepath.Join(c.dir, id+".log"),
	}
	c.Move(n)
	c.Nodes = append(c.Nodes, n)
	c.t.Cleanup(n.cleanUp)
	return n
}

// Move gives a stopped node a new address.
func (c *Cluster) Move(n *Node) {
	n.Address = FreeAddress(c.t)
	n.Advertise = n.Address
	if c.network != nil {
		c.network.attach(n)
	}
}

// StartAll starts the nodes that are not running, and waits until all are ready.
func (c *Cluster) StartAll() {
	c.t.Helper()
	for _, n := range c.Nodes {
		if !n.Running() {
			n.Start()
		}
	}
	for _, n := range c.Nodes {
		n.WaitReady()
	}
}

// Servers returns the value of ARTIFACT_SERVER that lists every node.
func (c *Cluster) Servers() string {
	var urls []string
	for _, n := range c.Nodes {
		urls = append(urls, n.URL())
	}
	return strings.Join(urls, ",")
}

// Client returns a client of every node.
func (c *Cluster) Client(options ...client.Option) *client.Client {
	return newClient(c.t, c.Servers(), options)
}

func newClient(t testing.TB, servers string, options []client.Option) *client.Client {
	t.Helper()
	c, err := client.New(strings.Split(servers, ","), append([]client.Option{client.WithPatience(Patience)}, options...)...)
	Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Leader waits for a leader and returns it.
func (c *Cluster) Leader() (leader *Node) {
	c.t.Helper()
	all := c.Client()
	Eventually(c.t, func() error {
		status, err := all.Status(c.t.Context())
		if err != nil {
			return err
		}
		for _, leader = range c.Nodes {
			if leader.ID == status.Leader && leader.Running() {
				return nil
			}
		}
		return errors.New("there is no leader")
	})
	return leader
}

// Followers returns the running nodes other than the leader.
func (c *Cluster) Followers() []*Node {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n *Node) bool { return n == leader || !n.Running() })
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually calls check until it returns nil, and fails the test if that takes longer than [Patience].
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %v: %v", Patience, err)
		}
	}
}
