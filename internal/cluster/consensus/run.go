package consensus

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// transferWait is well above the two timeouts after which Raft gives a transfer up.
const transferWait = 5 * peer.ElectionTimeout

// A raftRun is one run of Raft.
type raftRun struct {
	*raft.Raft
	transport *transport
	ctx       context.Context // ends with the run
	cancel    context.CancelFunc
	workers   sync.WaitGroup

	restart     func()                    // has the node replace this run with another
	transferred atomic.Pointer[time.Time] // when Raft last took on a transfer of its leadership
}

func (n *Node) current() *raftRun { return n.run.Load() }

func (n *Node) startRaft() error {
	config := n.raftConfig()
	run := &raftRun{restart: sync.OnceFunc(func() {
		select {
		case n.restarts <- struct{}{}:
		default:
		}
	})}
	run.ctx, run.cancel = context.WithCancel(context.Background())
	run.transport = n.newTransport(run.ctx, config.Logger)
	run.transferred.Store(new(time.Now()))
	log := &overlappedLog{Log: n.dir.Log}
	var err error
	run.Raft, err = raft.NewRaft(config, n.dir.FSM, log, haltingVotes{n.dir.Votes, log}, trackedSnapshots{n.dir.Snapshots, n}, run.transport)
	if err != nil {
		run.cancel()
		return errors.Join(err, run.transport.Close())
	}
	log.raft.Store(run.Raft)
	changes := make(chan raft.Observation, 1)
	run.RegisterObserver(raft.NewObserver(changes, false, func(o *raft.Observation) bool {
		_, isLeader := o.Data.(raft.LeaderObservation)
		return isLeader
	}))
	n.run.Store(run)
	run.workers.Go(run.transport.receive)
	run.workers.Go(func() {
		for run.ctx.Err() == nil {
			n.leadership.changed()
			select {
			case <-changes:
				if leader, known := n.Leader(); known {
					n.group.Logger.Info("leader elected", "leader", leader.Name(), "term", run.CurrentTerm())
				}
			case <-run.ctx.Done():
			}
		}
	})
	if n.IsOnlyVoter() {
		return electAtOnce(run.Raft)
	}
	return nil
}

func (n *Node) raftConfig() *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = n.net.Self().ID
	config.HeartbeatTimeout, config.ElectionTimeout = peer.ElectionTimeout, peer.ElectionTimeout
	config.LeaderLeaseTimeout = peer.ElectionTimeout
	config.CommitTimeout = 15 * time.Millisecond // how late an idle follower hears of a commit
	config.BatchApplyCh, config.MaxAppendEntries = true, 128
	config.ShutdownOnRemove = false
	config.NoSnapshotRestoreOnStart = true
	config.NoLegacyTelemetry = true
	config.SnapshotThreshold = 1 << 62 // boundLog decides, by bytes
	config.Logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Info, Output: raftLines{n.group.Logger}, DisableTime: true})
	return config
}

// electAtOnce spares a lone voter the wait for a leader that cannot exist:
// lowering the heartbeat timeout makes a follower look at its timer.
func electAtOnce(r *raft.Raft) error {
	normal := r.ReloadableConfig()
	longer := normal
	longer.HeartbeatTimeout, longer.ElectionTimeout = 2*peer.ElectionTimeout, 2*peer.ElectionTimeout
	return errors.Join(r.ReloadConfig(longer), r.ReloadConfig(normal))
}

func (n *Node) stopRaft() {
	run := n.current()
	run.cancel() // cuts every connection, so that no call holds the shutdown up
	_ = run.Shutdown().Error()
	run.workers.Wait()
}

// await runs a wait for futures. Futures take no context, and may hang after a shutdown.
func (run *raftRun) await(ctx context.Context, wait func() error) error {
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
func (run *raftRun) transferTo(ctx context.Context, successor peer.Member) error {
	return run.await(ctx, func() error {
		now := time.Now()
		last := run.transferred.Swap(&now)
		err := run.LeadershipTransferToServer(successor.ID, successor.Target()).Error()
		if errors.Is(err, raft.ErrLeadershipTransferInProgress) {
			run.transferred.CompareAndSwap(&now, last)
		}
		return err
	})
}

// raftLines passes on the Raft library's log. It is for debugging: it repeats
// itself several times a second for as long as a peer is away.
type raftLines struct{ logger *slog.Logger }

func (l raftLines) Write(line []byte) (int, error) {
	l.logger.Debug("raft", "line", strings.TrimSpace(string(line)))
	return len(line), nil
}
