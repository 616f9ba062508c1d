package consensus

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// View calls read with a state that has every change acknowledged before the call.
func (n *Node) View(ctx context.Context, read func(storeapi.View) error) error {
	if err := n.Sync(ctx); err != nil {
		return err
	}
	return n.dir.Store.View(read)
}

// ViewLocal reads this replica, with no need for a quorum. While there is a
// leader, or one is about to be elected, it confirms that a miss is a miss.
func (n *Node) ViewLocal(ctx context.Context, read func(storeapi.View) error) error {
	err := n.dir.Store.View(read)
	if !errors.Is(err, artifact.ErrNotFound) {
		return err
	}
	if full := n.Suspended(); full != nil && len(n.Members()) > 1 { // the others go on without this node
		return artifact.Refuse(artifact.Unavailable, "a miss cannot be confirmed: %v", full)
	}
	deadline := time.Now().Add(peer.MissWait)
	if _, known := n.Leader(); !known {
		_, since := n.leadership.current()
		deadline = since.Add(peer.MissWait)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if ctx.Err() != nil {
		return err
	}
	if unsure := n.Sync(ctx); unsure != nil {
		if _, known := n.Leader(); known {
			return unsure
		}
	}
	return n.dir.Store.View(read)
}

// Sync returns once this replica has every change that was acknowledged, or
// seen by anyone, before the call.
func (n *Node) Sync(ctx context.Context) error {
	if failpoint.Disabled("read-barrier") && n.dir.Identity.Get().Joined {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, peer.QuorumWait)
	defer cancel()
	index, _, err := n.readIndexes.do(ctx, peer.None{})
	for err != nil {
		if !tasks.Sleep(ctx, peer.RetryEvery) || n.group.Ctx.Err() != nil {
			if _, known := n.Leader(); !known {
				return n.NoLeader()
			}
			return artifact.Refuse(artifact.Unavailable, "node %s cannot confirm the leader: %v", n.net.Name(), err)
		}
		index, _, err = n.readIndexes.do(ctx, peer.None{})
	}
	if err := n.dir.Store.WaitFor(ctx, index); err != nil {
		return artifact.Refuse(artifact.Unavailable, "node %s is catching up: at index %d of %d", n.net.Name(), n.dir.Store.Index(), index)
	}
	return nil
}

func (n *Node) askReadIndex([]peer.None) (uint64, error) {
	ctx, cancel := context.WithTimeout(n.group.Ctx, peer.QuorumWait)
	defer cancel()
	return n.readIndexCall.TryLeader(ctx, n.LeaderContext(), n, n.dir.Store.Index())
}

// ConfirmLeadership returns nil if a quorum still follows this node.
func (n *Node) ConfirmLeadership(ctx context.Context) error {
	_, _, err := n.confirmations.do(ctx, peer.None{})
	return err
}

// readIndex runs on the leader, for a caller that has applied the given index.
func (n *Node) readIndex(ctx context.Context, has uint64) (uint64, error) {
	index, _, err := n.confirmations.do(ctx, peer.None{})
	if from, remote := peer.Caller(ctx); err == nil && remote && has < index {
		n.NotifyCommit(from.ID, index)
	}
	return index, err
}

// confirmLeadership returns the commit index, once a quorum of voters has
// answered a heartbeat sent after it was read. Raft's VerifyLeader also counts
// non-voters and old answers, and a Barrier would write to every disk.
func (n *Node) confirmLeadership([]peer.None) (uint64, error) {
	ctx, cancel := context.WithTimeout(n.group.Ctx, 2*peer.ElectionTimeout)
	defer cancel()
	run := n.current()
	term := run.CurrentTerm()
	deposed := artifact.Refuse(artifact.Unavailable, "node %s does not lead a quorum", n.net.Name())
	if run.State() != raft.Leader {
		return 0, deposed
	}
	if n.committedTerm.Load() != term {
		// Until now the commit index may be behind, or at an entry that the store never sees.
		if n.proposeOwn(&raftcmd.Mark{}) != nil || run.CurrentTerm() != term {
			return 0, deposed
		}
		n.committedTerm.Store(term)
	}
	index, voters := run.CommitIndex(), n.Voters()
	others := n.net.Others(voters)
	answers := make(chan bool, len(others))
	for _, m := range others {
		go func() { answers <- run.transport.confirmsBounded(m, term) }()
	}
	for needed, left := peer.Majority(voters)-(len(voters)-len(others)), len(others); needed > 0; left-- {
		if left < needed {
			return 0, deposed
		}
		select {
		case confirmed := <-answers:
			if confirmed {
				needed--
			}
		case <-ctx.Done():
			return 0, deposed
		}
	}
	if run.CurrentTerm() != term {
		return 0, deposed
	}
	return index, nil
}
