package cluster_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var (
	faultSeed   = flag.Uint64("faults.seed", 1, "the seed of the fault test's schedule and load")
	faultRounds = flag.Int("faults.rounds", 1, "how many times the fault test goes through every kind of fault")
)

// A faultRun is a cluster under load, and the means to inject faults.
type faultRun struct {
	*testcluster.Cluster
	t       *testing.T
	random  *rand.Rand
	network *testcluster.Network
	history *history
	clients atomic.Pointer[[]*client.Client] // of all the nodes, and then of each
	spare   *testcluster.Node                // a member that has been removed
}

var faults = map[string]func(*faultRun){
	"kill the leader": func(s *faultRun) { s.Leader().Kill(); s.progress() },
	"kill any":        func(s *faultRun) { s.any().Kill(); s.progress() },
	"kill all": func(s *faultRun) {
		for _, n := range s.Nodes {
			n.Kill()
		}
	},
	"stop the leader": func(s *faultRun) { s.Leader().Stop(); s.progress() },
	"pause the leader": func(s *faultRun) {
		leader := s.Leader()
		leader.Signal(syscall.SIGSTOP)
		s.progress()
		leader.Signal(syscall.SIGCONT)
	},
	"isolate the leader": func(s *faultRun) { s.network.Cut(s.Leader(), s.Nodes...); s.progress() },
	"isolate a follower": func(s *faultRun) { s.network.Cut(s.Followers()[0], s.Nodes...); s.progress() },
	"cut one link":       func(s *faultRun) { s.network.Cut(s.Leader(), s.Followers()[0]); s.progress() },
	"transfer":           func(s *faultRun) { must(s.t, s.Client().TransferLeadership(s.t.Context(), s.any().ID)) },
	"lose a disk": func(s *faultRun) {
		n := s.any()
		n.Kill()
		must(s.t, os.RemoveAll(n.Dir))
	},
	"replace a member": (*faultRun).replace,
}

func (s *faultRun) any() *testcluster.Node { return s.Nodes[s.random.IntN(len(s.Nodes))] }

func (s *faultRun) replace() {
	old, fresh := s.any(), s.spare
	must(s.t, os.RemoveAll(fresh.Dir))
	s.Nodes = append(s.Nodes, fresh)
	s.StartAll()
	must(s.t, s.Client().RemoveNode(s.t.Context(), old.ID, false))
	old.Wait()
	s.spare, s.Nodes = old, slices.DeleteFunc(s.Nodes, func(n *testcluster.Node) bool { return n == old })
	s.connect()
}

func (s *faultRun) connect() {
	clients := []*client.Client{s.Client()}
	for _, n := range s.Nodes {
		clients = append(clients, n.Client(client.WithPatience(200*time.Millisecond)))
	}
	s.clients.Store(&clients)
}

// progress waits until the cluster, as it is now, has acknowledged some more writes.
func (s *faultRun) progress() {
	count := func() int {
		s.history.mu.Lock()
		defer s.history.mu.Unlock()
		return len(s.history.kept)
	}
	goal := count() + 10
	testcluster.Eventually(s.t, func() error {
		if count() < goal {
			return errors.New("the cluster acknowledges no writes")
		}
		return nil
	})
}

// load starts writers that fail over, and readers that stay with one node each.
func (s *faultRun) load() (stop func()) {
	const writers, readers = 4, 3
	running, cancel := context.WithCancel(s.t.Context())
	var group sync.WaitGroup
	for worker := range writers + readers {
		random := rand.New(rand.NewPCG(*faultSeed, uint64(worker+1)))
		group.Go(func() {
			for i := 0; running.Err() == nil; i++ {
				if clients := *s.clients.Load(); worker < writers {
					s.history.write(s.t.Context(), random, worker, clients[0], fmt.Sprint("w", worker, "-", i))
				} else {
					s.history.read(s.t.Context(), random, worker, clients[1+worker-writers])
				}
				time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
			}
		})
	}
	s.t.Cleanup(group.Wait)
	return func() { cancel(); group.Wait() }
}

// runFaults runs the named faults in a seeded order, and returns what went wrong.
func runFaults(t *testing.T, removed string, rounds int, names ...string) error {
	c := testcluster.New(t, "--log-size", "32KiB") // so that a node that was away needs a snapshot
	s := &faultRun{Cluster: c, t: t, random: rand.New(rand.NewPCG(*faultSeed, 0)), network: c.NewNetwork(), history: &history{start: time.Now()}}
	if removed != "" {
		c.Tags, c.Flags = []string{"failpoints"}, nil
	}
	c.Plan(3)
	s.spare = c.Add("--join", c.Nodes[0].Advertise, "--join", c.Nodes[1].Advertise, "--join", c.Nodes[2].Advertise)
	for _, n := range c.Nodes {
		n.Env = []string{"ARTIFACTD_FAILPOINTS=" + removed + "=remove"}
	}
	c.Nodes = c.Nodes[:3]
	c.StartAll()
	s.connect()

	stop := s.load()
	for range rounds {
		for _, i := range s.random.Perm(len(names)) {
			s.progress()
			t.Logf("%5.1fs %s", time.Since(s.history.start).Seconds(), names[i])
			faults[names[i]](s)
			s.network.Heal()
			c.StartAll()
		}
	}
	s.progress()
	stop()
	t.Logf("seed %d: %d operations, %d of unknown outcome", *faultSeed, len(s.history.operations), s.history.unknown)
	for i, n := range c.Nodes {
		if err := s.history.readBack(t.Context(), i, n.Client()); err != nil {
			return fmt.Errorf("on node %s: %w", n.ID, err)
		}
	}
	if err := s.history.check(); err != nil {
		return err
	}
	verify(t, c.Client())
	return nil
}

// For a long run: go test ./integration/cluster -run TestFaults -timeout 0 -faults.rounds 50 -faults.seed $RANDOM
func TestFaultsLoseNothingAndKeepTheHistoryLinearizable(t *testing.T) {
	t.Parallel()
	must(t, runFaults(t, "", *faultRounds, slices.Sorted(maps.Keys(faults))...))
}

func TestTheFaultTestFailsWithoutTheReadBarrier(t *testing.T) {
	t.Parallel()
	if err := runFaults(t, "read-barrier", 2, "isolate a follower"); !errors.Is(err, errNotLinearizable) && !errors.Is(err, errLostWrite) {
		t.Fatalf("got %v, want stale reads to be caught", err)
	}
}

func TestTheFaultTestFailsWithoutTheLogSync(t *testing.T) {
	t.Parallel()
	if err := runFaults(t, "log-sync", 1, "kill all"); !errors.Is(err, errLostWrite) {
		t.Fatalf("got %v, want a lost write to be caught", err)
	}
}
