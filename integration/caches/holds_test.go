package caches_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func bazelCache(t *testing.T, n *testcluster.Node) folder {
	return folder{t, n.URL() + "/cache/bazel/"}
}

// An action has one file, and a folder with another.
type action struct {
	name    string
	result  string
	outputs []string
}

func newAction(id, size int) action {
	file, inner := fmt.Sprint(id, "f", noise(1, size/2)), fmt.Sprint(id, "i", noise(2, size/2))
	tree := field(1, field(1, digest(2, inner)))
	return action{"ac/" + hash(fmt.Sprint(id)), field(2, digest(2, file)) + field(3, digest(3, tree)), []string{file, inner, tree}}
}

func (f folder) upload(a action) {
	f.t.Helper()
	for _, output := range a.outputs {
		f.want(http.StatusOK, "PUT", "cas/"+hash(output), output)
	}
	f.want(http.StatusOK, "PUT", a.name, a.result)
}

// lost counts the action's outputs that cannot be read.
func (f folder) lost(a action) (count int) {
	for _, output := range a.outputs {
		if _, _, got := f.do("GET", "cas/"+hash(output), ""); got != output {
			count++
		}
	}
	return count
}

// flood writes more than the store has room for, and waits until the first of it has been evicted.
func (f folder) flood(name string, limit int) {
	f.t.Helper()
	const pieces = 8
	for i := range pieces + 2 {
		f.want(http.StatusOK, "PUT", fmt.Sprint(name, i), string(sample.Bytes(fmt.Sprint(name, i), limit/pieces))) // with no chunk in common
	}
	testcluster.Eventually(f.t, func() error {
		// A read would count as a use.
		if status, _, _ := f.do("PUT", name+"0", "", "If-None-Match", "*"); status != http.StatusOK {
			return fmt.Errorf("nothing has been evicted: %d", status)
		}
		return nil
	})
}

func waitForUsage(t *testing.T, c *testcluster.Cluster, limit int64) {
	t.Helper()
	all := c.Client()
	testcluster.Eventually(t, func() error {
		status, err := all.Status(t.Context())
		if err == nil && status.Usage.Bytes > limit {
			err = fmt.Errorf("the store has %d bytes, and its limit is %d", status.Usage.Bytes, limit)
		}
		return err
	})
}

func TestNoOutputOfAHitIsEvictedUnderLoad(t *testing.T) {
	t.Parallel()
	const clients, rounds, size, limit = 20, 8, 400 << 10, 24 << 20
	c := start(t, 3, "--max-size", fmt.Sprint(limit), "--hold-outputs", "1h")
	var uploaded atomic.Int64
	var hits sync.Map
	var group sync.WaitGroup
	for client := range clients {
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(client)))
			anyNode := func() folder { return bazelCache(t, c.Nodes[random.IntN(3)]) }
			for range rounds {
				last := int(uploaded.Add(1))
				anyNode().upload(newAction(last, size))
				id := max(last-random.IntN(limit/size), 1) // the oldest of these are about to be evicted
				a := newAction(id, size)
				if status, _, _ := anyNode().do("GET", a.name, ""); status == http.StatusOK {
					hits.Store(id, a)
					if lost := anyNode().lost(a); lost > 0 {
						t.Errorf("action %d has lost %d outputs just after its hit", id, lost)
					}
				}
			}
		})
	}
	group.Wait()
	waitForUsage(t, c, limit)
	count, lost := 0, 0
	for _, a := range hits.Range {
		count, lost = count+1, lost+bazelCache(t, c.Nodes[count%3]).lost(a.(action))
	}
	if t.Logf("%d actions hit", count); lost > 0 || count < 10 {
		t.Errorf("%d actions hit, and have lost %d outputs", count, lost)
	}
}

func TestOutputsAreHeldAgainstAQuotaWithoutASizeLimit(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	c := start(t, 1, "--hold-outputs", "1h")
	testcluster.Must(t, c.Client().SetQuotas(t.Context(), []artifact.Quota{{Namespace: "bazel", Limit: limit}}))
	cache, hit, idle := bazelCache(t, c.Nodes[0]), newAction(1, 200<<10), newAction(2, 100<<10)
	cache.upload(hit)
	cache.upload(idle)
	cache.holds(hit.name, hit.result)
	cache.flood("flood", limit)
	if lost := [2]int{cache.lost(hit), cache.lost(idle)}; lost != [2]int{0, len(idle.outputs)} {
		t.Errorf("the action that hit and the idle one have lost %v outputs", lost)
	}
}

func TestAHoldOutlivesItsLeaderAndAnotherUpload(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	c := start(t, 3, "--max-size", fmt.Sprint(limit), "--hold-outputs", "1h")
	leader, followers := c.Leader(), c.Followers()
	replica := c.Add("--join", leader.Address, "--replica")
	replica.Flags = replica.Flags[len(c.Flags):] // it goes by the leader's flags
	c.StartAll()
	a, idle := newAction(1, 200<<10), newAction(2, 100<<10)
	bazelCache(t, leader).upload(a)
	bazelCache(t, leader).upload(idle)
	bazelCache(t, replica).holds(a.name, a.result)
	leader.Kill()
	c.Leader()

	f := bazelCache(t, followers[0])
	f.want(http.StatusOK, "PUT", "cas/"+hash(a.outputs[0]), a.outputs[0], "If-Match", "*") // with a condition it is written again
	f.flood("flood", limit)
	c.StartAll()
	for _, n := range c.Nodes {
		if lost := bazelCache(t, n).lost(a); lost > 0 {
			t.Errorf("node %s lacks %d outputs", n.ID, lost)
		}
	}
	f.want(http.StatusNotFound, "GET", idle.name+"?consistency=linearizable", "")

	// A node that is cut off can hold nothing new, while the others could go on evicting.
	f.upload(idle)
	for _, n := range []*testcluster.Node{leader, followers[1]} {
		n.Kill()
	}
	f.want(http.StatusNotFound, "GET", idle.name, "")
	f.holds(a.name, a.result)
}

func TestResultsPastTheRoomForHoldsAreMisses(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "--max-size", "1MiB", "--hold-outputs", "1h")
	f := bazelCache(t, c.Nodes[0])
	first, second := newAction(1, 500<<10), newAction(2, 480<<10)
	f.upload(first)
	f.upload(second)
	f.holds(first.name, first.result)
	if answer := f.want(http.StatusNotFound, "GET", second.name, ""); !strings.Contains(answer, "--max-size") {
		t.Errorf("the miss says %q", answer)
	}
	c.Nodes[0].WaitLog("lower --hold-outputs")
	f.holds(first.name, first.result)
	f.want(http.StatusOK, "DELETE", "cas/"+hash(first.outputs[0]), "")
	f.holds(second.name, second.result)
}

func TestOutputsAreEvictedOnceTheirHoldEnds(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "--max-size", "1MiB", "--hold-outputs", "1s")
	f, a := bazelCache(t, c.Nodes[0]), newAction(1, 600<<10)
	f.upload(a)
	f.holds(a.name, a.result)
	testcluster.Eventually(t, func() error { // the two do not fit together
		f.want(http.StatusOK, "PUT", "large", noise(3, 900<<10))
		waitForUsage(t, c, 1<<20)
		if status, _, _ := f.do("HEAD", "large", ""); status != http.StatusOK {
			return fmt.Errorf("the new object has given way: %d", status)
		}
		return nil
	})
	f.want(http.StatusNotFound, "GET", a.name, "")
}
