package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const (
	// shortWait is how long a step waits for something that the faults may have made impossible.
	shortWait = 1200 * time.Millisecond
	// diskSpace is free after each repair.
	diskSpace = 24 << 20
)

var errNodeExited = errors.New("a node exited by itself")

// A machine is a node, its disk, and what has been done to them.
type machine struct {
	*testcluster.Node
	disk    *crashfs.Disk
	stopped bool // by a step, or not yet started
	leaving bool // its removal has been asked for, so it may exit
	mayExit bool // its disk was filled before it first saw a leader, and a first start needs space

	earlierLog int // how much it had printed when its disk was last erased
}

// A trial runs one schedule on a cluster under load. Only the test's goroutine
// changes it, except that a fault may be made by a disk's hook while that goroutine waits.
type trial struct {
	t        *testing.T
	cluster  *testcluster.Cluster
	network  *testcluster.Network
	prefix   *testbucket.Prefix // nil without a bucket
	random   *rand.Rand
	history  *history
	machines []*machine // the members, and those on their way in or out
	clients  atomic.Pointer[[]*client.Client]
	requests sync.WaitGroup // an operator's, which later faults may interrupt

	faulty   bool // some fault has not been repaired
	changing bool // the cluster may still be forming, or changing its members
	counts   map[string]int
	trace    []string
}

func newTrial(t *testing.T, s schedule) *trial {
	c := testcluster.New(t, "--log-size", s.logSize, "--min-free", "1B") // so that writes reach the end of a disk
	r := &trial{
		t: t, cluster: c, network: c.NewNetwork(), random: rand.New(rand.NewPCG(s.seed, 1)),
		history: &history{start: time.Now()}, changing: true, counts: map[string]int{},
	}
	if s.bucket {
		r.prefix = testbucket.New(t)
		c.Flags = append(c.Flags, r.prefix.Flags("--s3-save-interval", "200ms")...)
	}
	c.Plan(s.nodes)
	for _, n := range c.Nodes {
		r.addMachine(n)
	}
	t.Cleanup(r.requests.Wait)
	return r
}

func (r *trial) addMachine(n *testcluster.Node) *machine {
	m := &machine{Node: n, disk: crashfs.Mount(r.t), stopped: true}
	r.t.Cleanup(n.Kill) // before its disk goes
	n.Dir, n.Env = filepath.Join(m.disk.Dir, "node"), []string{"GOMAXPROCS=1"}
	r.machines = append(r.machines, m)
	r.connect()
	return m
}

// connect makes one client for each member, which tries that member first.
func (r *trial) connect() {
	var urls []string
	for _, m := range r.machines {
		urls = append(urls, m.URL())
	}
	var clients []*client.Client
	for i := range urls {
		c, err := client.New(slices.Concat(urls[i:], urls[:i]), client.WithPatience(shortWait))
		must(r.t, err)
		r.t.Cleanup(func() { _ = c.Close() })
		clients = append(clients, c)
	}
	r.clients.Store(&clients)
}

func (r *trial) run(s schedule) error {
	r.repair()
	stopLoad := r.load(s.seed)
	defer stopLoad()
	for _, step := range s.steps {
		if err := r.take(step); err != nil {
			return err
		}
	}
	if err := r.settle(); err != nil {
		return err
	}
	stopLoad()
	return r.check()
}

// load starts clients that each write and read, through any node.
func (r *trial) load(seed uint64) (stop func()) {
	const workers = 3
	ctx, cancel := context.WithCancel(r.t.Context())
	var group sync.WaitGroup
	for worker := range workers {
		random := rand.New(rand.NewPCG(seed, uint64(worker+2)))
		group.Go(func() {
			answered := true
			for i := 0; ctx.Err() == nil; i++ {
				// After a failure it only reads, since many writes of unknown outcome make a history slow to check.
				if c := oneOf(random, *r.clients.Load()...); answered && random.IntN(5) < 3 {
					answered = r.history.write(ctx, random, worker, c, fmt.Sprint("w", worker, "-", i))
				} else {
					answered = r.history.read(ctx, random, worker, c)
				}
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			}
		})
	}
	return func() { cancel(); group.Wait() }
}

func (r *trial) note(format string, args ...any) {
	r.trace = append(r.trace, time.Now().Format("15:04:05.000 ")+fmt.Sprintf(format, args...))
}

// await calls check until it passes, a node exits by itself, or the time is up.
func (r *trial) await(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(25 * time.Millisecond) {
		if err := r.checkRunning(); err != nil {
			return err
		}
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (r *trial) checkRunning() error {
	for _, m := range r.machines {
		if !m.stopped && !m.leaving && !m.mayExit && !m.Running() {
			log := strings.TrimSpace(m.Log())
			return fmt.Errorf("%w: %s: %s", errNodeExited, m.ID, log[strings.LastIndexByte(log, '\n')+1:])
		}
	}
	return nil
}

// awaitWrites fails if a cluster without faults acknowledges too few.
func (r *trial) awaitWrites(count int) error {
	goal := r.history.acknowledged() + count
	reached := func() error {
		if r.history.acknowledged() < goal {
			return errors.New("the cluster acknowledges no writes")
		}
		return nil
	}
	if r.faulty {
		_ = r.await(shortWait, reached)
		return r.checkRunning()
	}
	return r.await(*searchPatience, reached)
}

func (r *trial) repair() {
	r.note("repair")
	r.network.Heal()
	if r.prefix != nil {
		r.prefix.SetFault(nil)
	}
	for _, m := range r.machines {
		m.disk.SetFree(diskSpace)
		m.Signal(syscall.SIGCONT)
		if m.mayExit { // it may be about to
			m.Kill()
		}
		if m.stopped || m.mayExit || m.leaving && !m.Running() {
			m.Start()
		}
		m.stopped, m.mayExit = false, false
	}
	r.faulty = false
}

// settle repairs every fault, and waits until the last change of members is complete.
func (r *trial) settle() error {
	r.repair()
	r.requests.Wait()
	for _, m := range r.machines {
		if !m.leaving {
			if err := r.await(*searchPatience, m.Ready); err != nil {
				return fmt.Errorf("node %s is not ready: %w", m.ID, err)
			}
		}
	}
	if i := slices.IndexFunc(r.machines, func(m *machine) bool { return m.leaving }); i >= 0 {
		old, other := r.machines[i], r.machines[(i+1)%len(r.machines)].Client()
		err := r.await(*searchPatience, func() error {
			if err := other.RemoveNode(r.t.Context(), old.ID, false); !errors.Is(err, artifact.ErrNotFound) {
				return err
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("removing node %s: %w", old.ID, err)
		}
		old.Kill()
		r.machines = slices.Delete(r.machines, i, i+1)
		r.connect()
	}
	r.changing = false
	return r.awaitWrites(1)
}

var electedLine = regexp.MustCompile(`leader elected.* leader=(\S+) term=(\d+)`)

// target finds the leader in the logs, since a cluster with faults may be slow to say.
func (r *trial) target(s step) *machine {
	target, latest := r.machines[s.node%len(r.machines)], 0
	for _, m := range r.machines {
		for _, match := range electedLine.FindAllStringSubmatch(m.Log(), -1) {
			term, _ := strconv.Atoi(match[2])
			if i := slices.IndexFunc(r.machines, func(m *machine) bool { return m.ID == match[1] }); s.leader && i >= 0 && term > latest {
				target, latest = r.machines[i], term
			}
		}
	}
	return target
}

func (r *trial) take(s step) error {
	// An operator changes one member at a time, and the cluster survives the loss of a disk only when it is whole.
	if s.fault == eraseDisk || r.changing && (s.fault == addNode || s.fault == removeNode) {
		if err := r.settle(); err != nil {
			return err
		}
	} else if s.repair {
		r.repair()
	}
	if err := r.awaitWrites(s.writes); err != nil {
		return err
	}
	target := r.target(s)
	victims, operator := []*machine{target}, oneOf(r.random, *r.clients.Load()...)
	if s.fault == killAll || s.fault == powerLossAll || s.fault == fullDiskAll {
		victims = r.machines
	}
	r.note("%s, aimed at %s", s.fault, target.ID)
	r.counts[string(s.fault)]++

	switch ctx := r.t.Context(); s.fault {
	case killOne, killAll, powerLossOne, powerLossAll:
		return r.crash(s, victims)
	case fullDisk, fullDiskAll:
		free := oneOf[int64](r.random, -diskSpace, -diskSpace, 0, crashfs.PageSize, 100<<10)
		r.faulty, r.history.mayBeFull = true, true
		r.justBefore(s.at, victims, true, func() {
			for _, m := range victims {
				m.disk.SetFree(free)
				m.mayExit = m.mayExit || !electedLine.MatchString(m.Log()[m.earlierLog:])
			}
		})
	case pauseOne:
		r.faulty = true
		target.Signal(syscall.SIGSTOP)
	case isolateOne:
		r.faulty = true
		r.network.Cut(target.Node, r.cluster.Nodes...)
	case cutLink:
		r.faulty = true
		r.network.Cut(target.Node, r.machines[(slices.Index(r.machines, target)+1)%len(r.machines)].Node)
	case addNode:
		r.join(r.addMachine(r.cluster.Add()))
	case eraseDisk:
		target.Kill()
		must(r.t, target.disk.Erase())
		r.join(target)
	case removeNode:
		r.changing, target.leaving = true, true
		r.requests.Go(func() { _ = operator.RemoveNode(ctx, target.ID, false) }) // settle sees it through
	case transferLead:
		successor := r.machines[(slices.Index(r.machines, target)+1)%len(r.machines)]
		r.requests.Go(func() { _ = operator.TransferLeadership(ctx, successor.ID) })
	case compactAll:
		r.requests.Go(func() { _, _ = operator.Collect(ctx, true) })
	case bucketDown:
		r.faulty = true
		r.prefix.SetFault(dropConnections)
	case loseAnswers:
		r.faulty = true
		r.prefix.SetFault(func(_ http.ResponseWriter, request *http.Request, server http.Handler) {
			server.ServeHTTP(httptest.NewRecorder(), request)
			panic(http.ErrAbortHandler)
		})
	case ignoreSyncs:
		for _, m := range r.machines {
			m.disk.IgnoreSyncs(s.at)
		}
	}
	return nil
}

// join starts a node with an empty disk.
func (r *trial) join(fresh *machine) {
	fresh.Flags = slices.Clone(r.cluster.Flags)
	for _, m := range r.machines {
		if m != fresh {
			fresh.Flags = append(fresh.Flags, "--join", m.Advertise)
		}
	}
	fresh.disk.SetFree(diskSpace)
	fresh.stopped, fresh.earlierLog, r.changing = false, len(fresh.Log()), true
	fresh.Start()
}

// justBefore calls do once: when one of the disks is asked for a change that matches, or after a while.
func (r *trial) justBefore(pattern string, machines []*machine, allowChange bool, do func()) {
	var once sync.Once
	if request, ofBucket := strings.CutPrefix(pattern, "bucket "); ofBucket {
		r.awaitRequest(request, func() {
			once.Do(func() {
				do()
				r.counts["faults during a request to the bucket"]++
			})
		})
	} else if pattern != "" {
		done := make(chan struct{})
		for _, m := range machines {
			m.disk.Before(func(op crashfs.Op) bool {
				if !op.Matches(pattern) {
					return true
				}
				once.Do(func() {
					do()
					r.note("  just before %s %s on %s", op.Kind, op.Path, m.ID)
					r.counts["faults just before a chosen change"]++
					close(done)
				})
				return allowChange
			})
			defer m.disk.Before(func(crashfs.Op) bool { return true })
		}
		select {
		case <-done:
		case <-time.After(shortWait):
		}
	}
	once.Do(do)
}

// awaitRequest calls do once the bucket has carried out a request that matches, and before it answers. It gives up after a while.
func (r *trial) awaitRequest(pattern string, do func()) {
	method, folder, _ := strings.Cut(pattern, " ")
	ctx, done := context.WithTimeout(r.t.Context(), 2*shortWait)
	defer done()
	r.prefix.SetFault(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method == method && strings.Contains(request.URL.Path, folder) {
			server.ServeHTTP(httptest.NewRecorder(), request)
			do()
			done()
			panic(http.ErrAbortHandler)
		}
		server.ServeHTTP(w, request)
	})
	<-ctx.Done()
	r.prefix.SetFault(nil)
}

// crash kills nodes at one moment, and cuts their power if the step says so.
func (r *trial) crash(s step, victims []*machine) (err error) {
	losesPower := s.fault == powerLossOne || s.fault == powerLossAll
	r.justBefore(s.at, victims, false, func() {
		err = r.checkRunning()
		for _, m := range victims {
			m.Signal(syscall.SIGKILL)
		}
		for _, m := range victims {
			if m.stopped = true; losesPower {
				m.disk.PowerOff()
			}
		}
	})
	r.faulty = true
	for _, m := range victims {
		if m.Kill(); losesPower {
			loss, err := m.disk.PowerOn(s.odds, r.random)
			must(r.t, err)
			r.note("  %s lost %+v", m.ID, loss)
			r.counts["sectors lost"] += loss.Sectors
			r.counts["changes of size lost"] += loss.Sizes
			r.counts["changes of name lost"] += loss.Names
		}
	}
	return err
}

// check runs on a settled cluster with no load.
func (r *trial) check() error {
	ctx := r.t.Context()
	for i, m := range r.machines {
		if err := r.history.readBack(ctx, i, m.Client(client.WithPatience(*searchPatience))); err != nil {
			return fmt.Errorf("on node %s: %w", m.ID, err)
		}
	}
	if err := r.history.check(); err != nil {
		return err
	}
	first := r.machines[0].Client()
	if err := r.await(*searchPatience, func() error { return replicasAgree(ctx, first, len(r.machines)) }); err != nil {
		return err
	}
	for _, m := range r.machines {
		// A peer's copy would hide it from the reads. A download from a bucket is not synced, so a power loss may tear it.
		if r.prefix == nil && disk.Exists(filepath.Join(m.Dir, "damaged")) {
			return fmt.Errorf("%w: node %s had a damaged blob", errLostWrite, m.ID)
		}
		if strings.Contains(m.Log(), "older than what this node has acknowledged") { // its peers would hide that too
			return fmt.Errorf("%w: node %s was taken for an old copy of itself", errLostWrite, m.ID)
		}
	}
	if r.prefix != nil {
		return r.await(*searchPatience, func() error { return checkNoLeak(r.t, first, r.prefix) })
	}
	return nil
}

func replicasAgree(ctx context.Context, c *client.Client, members int) error {
	reports, err := c.Verify(ctx)
	isBad := func(v artifact.Verification) bool {
		return len(v.Problems) > 0 || differs(v, reports[0]) || isOfBucket(v) && v.Repaired > 0
	}
	if slices.ContainsFunc(reports, isOfBucket) {
		members++
	}
	if err == nil && (len(reports) != members || slices.ContainsFunc(reports, isBad)) {
		err = fmt.Errorf("want %d whole and equal replicas, got %+v", members, reports)
	}
	return err
}
