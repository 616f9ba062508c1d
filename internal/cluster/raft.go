package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const (
	// A follower notices a dead leader within three timeouts, and a lost election costs up to two more.
	electionTimeout = 300 * time.Millisecond
	// quorumWait is how long a request waits for a leader that can commit.
	quorumWait = 3 * time.Second
	// transferWait is well above the two timeouts after which Raft gives a transfer up.
	transferWait = 5 * electionTimeout
	retryEvery   = 20 * time.Millisecond
)

// A consensus is one run of Raft.
type consensus struct {
	*raft.Raft
	transport *transport
	ctx       context.Context // ends with the run
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	restart     func()                    // has the node replace this run with another
	transferred atomic.Pointer[time.Time] // when Raft last took on a transfer of its leadership
}

func (c *Cluster) raft() *consensus { return c.consensus.Load() }

func (c *Cluster) startRaft() error {
	config := c.raftConfig()
	run := &consensus{restart: sync.OnceFunc(func() {
		select {
		case c.restarts <- struct{}{}:
		default:
		}
	})}
	run.ctx, run.cancel = context.WithCancel(context.Background())
	run.transport = c.newTransport(run.ctx, config.Logger)
	run.transferred.Store(new(time.Now()))
	log := &overlappedLog{Log: c.log}
	var err error
	if run.Raft, err = raft.NewRaft(config, c.fsm, log, haltingVotes{c.votes, log}, c.snapshots, run.transport); err != nil {
		run.cancel()
		return errors.Join(err, run.transport.Close())
	}
	log.raft.Store(run.Raft)
	changes := make(chan raft.Observation, 1)
	run.RegisterObserver(raft.NewObserver(changes, false, func(o *raft.Observation) bool {
		_, isLeader := o.Data.(raft.LeaderObservation)
		return isLeader
	}))
	c.consensus.Store(run)
	run.workers.Go(run.transport.receive)
	run.workers.Go(func() {
		for run.ctx.Err() == nil {
			c.leadership.changed()
			select {
			case <-changes:
				if leader, known := c.leader(); known {
					c.logger.Info("leader elected", "leader", leader.name(), "term", run.CurrentTerm())
				}
			case <-run.ctx.Done():
			}
		}
	})
	if voters := c.voters(); len(voters) == 1 && voters[0].ID == config.LocalID {
		return electAtOnce(run.Raft)
	}
	return nil
}

func (c *Cluster) raftConfig() *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = c.self().ID
	config.HeartbeatTimeout, config.ElectionTimeout = electionTimeout, electionTimeout
	config.LeaderLeaseTimeout = electionTimeout
	config.CommitTimeout = 15 * time.Millisecond // how late an idle follower hears of a commit
	config.BatchApplyCh, config.MaxAppendEntries = true, 128
	config.ShutdownOnRemove = false
	config.NoSnapshotRestoreOnStart = true
	config.NoLegacyTelemetry = true
	config.SnapshotThreshold = 1 << 62 // trimLog decides, by bytes
	config.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Info, Output: raftLines{c.logger}, DisableTime: true})
	return config
}

// electAtOnce spares a lone voter the wait for a leader that cannot exist:
// lowering the heartbeat timeout makes a follower look at its timer.
func electAtOnce(r *raft.Raft) error {
	normal := r.ReloadableConfig()
	longer := normal
	longer.HeartbeatTimeout, longer.ElectionTimeout = 2*electionTimeout, 2*electionTimeout
	return errors.Join(r.ReloadConfig(longer), r.ReloadConfig(normal))
}

func (c *Cluster) stopRaft() {
	run := c.raft()
	run.cancel() // cuts every connection, so that no call holds the shutdown up
	_ = run.Shutdown().Error()
	run.workers.Wait()
}

// restartRaft stops Raft, calls between, and starts it again from its files.
func (c *Cluster) restartRaft(between func() error) {
	c.restarting.Lock()
	defer c.restarting.Unlock()
	c.stopRaft()
	err := between()
	if err == nil {
		err = c.startRaft()
	}
	if err != nil {
		c.stop(err)
	}
}

// snapshotInstalled drops a log that the snapshot contradicts. Raft remembers
// that log's last entry, and if it lies past the snapshot Raft would refuse what
// follows and be sent snapshots forever. A restart makes it look again.
func (c *Cluster) snapshotInstalled(index, term uint64) error {
	c.logger.Info("loaded a snapshot from the leader", "index", index)
	if failpoint.Removed("restart-after-snapshot") {
		return nil
	}
	last, _ := c.log.LastIndex()
	superseded := c.snapshots.Latest().Index > index
	if superseded || last >= index {
		c.raft().transport.outdated.Store(true)
		c.raft().restart()
	}
	if superseded {
		return nil
	}
	return c.log.Rebase(index, term)
}

// An overlappedLog lets a leader send entries while it writes them. That is safe
// because a commit then needs a follower's answer, and the transport holds each
// answer back until the leader's own disk has caught up with it.
type overlappedLog struct {
	*raftlog.Log
	raft atomic.Pointer[raft.Raft]
}

func (l *overlappedLog) StoreLogs(entries []*raft.Log) error {
	if err := l.Append(entries); err != nil || failpoint.Removed("log-sync") {
		return err
	}
	r := l.raft.Load()
	if r == nil || r.State() != raft.Leader || entries[0].Type != raft.LogCommand {
		return l.Sync()
	}
	voters := 0
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	if voters < 2 {
		return l.Sync()
	}
	return nil
}

// await runs a wait for futures. Futures take no context, and may hang after a shutdown.
func (run *consensus) await(ctx context.Context, wait func() error) error {
	done := make(chan error, 1)
	go func() { done <- wait() }()
	select {
	case err := <-done:
		// A transfer that follows one which timed out can hang, and Raft then refuses all work for good.
		if errors.Is(err, raft.ErrLeadershipTransferInProgress) && time.Since(*run.transferred.Load()) > transferWait {
			run.restart()
		}
		if err != nil {
			return artifact.Refuse(artifact.Unavailable, "%v", err)
		}
		return nil
	case <-run.ctx.Done():
		return artifact.Refuse(artifact.Unavailable, "the node is stopping")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// transferTo passes the leadership on.
func (run *consensus) transferTo(ctx context.Context, heir member) error {
	return run.await(ctx, func() error {
		now := time.Now()
		last := run.transferred.Swap(&now)
		err := run.LeadershipTransferToServer(heir.ID, heir.target()).Error()
		if errors.Is(err, raft.ErrLeadershipTransferInProgress) {
			run.transferred.CompareAndSwap(&now, last)
		}
		return err
	})
}

// members lists the cluster as this node knows it, at the addresses last heard of.
func (c *Cluster) members() []member {
	var members []member
	for _, server := range c.raft().GetConfiguration().Configuration().Servers {
		m := c.locate(parseTarget(server.Address))
		m.Voter = server.Suffrage == raft.Voter
		members = append(members, m)
	}
	return members
}

func (c *Cluster) voters() []member {
	return slices.DeleteFunc(c.members(), func(m member) bool { return !m.Voter })
}

func (c *Cluster) others(members []member) []member { return without(members, c.self().ID) }

func without(members []member, id raft.ServerID) []member {
	return slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.ID == id })
}

func find(members []member, id raft.ServerID) (member, bool) {
	if i := slices.IndexFunc(members, func(m member) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return member{}, false
}

func majority(voters []member) int { return len(voters)/2 + 1 }

func (c *Cluster) leader() (member, bool) {
	target, id := c.raft().LeaderWithID()
	return c.locate(parseTarget(target)), id != ""
}

func (c *Cluster) isLeader() bool { return c.raft().State() == raft.Leader }

// leadership tells those who wait on one leader that there is another, or none.
type leadership struct {
	mu     sync.Mutex
	since  time.Time
	reign  context.Context
	cancel context.CancelFunc
}

func (l *leadership) changed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel != nil {
		l.cancel()
	}
	l.since = time.Now()
	l.reign, l.cancel = context.WithCancel(context.Background())
}

// current returns a context that ends at the next change, and the time of the last.
func (l *leadership) current() (context.Context, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reign, l.since
}
