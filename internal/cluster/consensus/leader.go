package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// Leader returns the leader, if this node knows one.
func (n *Node) Leader() (peer.Member, bool) {
	target, id := n.current().LeaderWithID()
	return n.net.Locate(peer.ParseTarget(target)), id != ""
}

// IsLeader reports whether this node believes that it leads.
func (n *Node) IsLeader() bool { return n.current().State() == raft.Leader }

// Term returns the present term.
func (n *Node) Term() uint64 { return n.current().CurrentTerm() }

// LeaderContext returns a context that ends when the leader changes, or is lost.
func (n *Node) LeaderContext() context.Context {
	ctx, _ := n.leadership.current()
	return ctx
}

// NoLeader returns the refusal of a node that knows no leader.
func (n *Node) NoLeader() error {
	if len(n.Members()) == 0 {
		return artifact.Refuse(artifact.Unavailable, "node %s has not joined a cluster yet", n.net.Name())
	}
	voters := n.Voters()
	return artifact.Refuse(artifact.Unavailable, "node %s knows of no leader: a quorum needs %d of the %d voters",
		n.net.Name(), peer.Majority(voters), len(voters))
}

// CheckLeader returns an error once this node has been without a leader for longer than an election.
func (n *Node) CheckLeader() error {
	if _, known := n.Leader(); !known {
		if _, since := n.leadership.current(); time.Since(since) > peer.MissWait {
			return n.NoLeader()
		}
	}
	return nil
}

// TransferTo passes the leadership on.
func (n *Node) TransferTo(ctx context.Context, successor peer.Member) error {
	return n.current().transferTo(ctx, successor)
}

// leadership tells those who wait on one leader that there is another, or none.
type leadership struct {
	mu        sync.Mutex
	since     time.Time
	leaderCtx context.Context
	cancel    context.CancelFunc
}

func (l *leadership) changed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cancel != nil {
		l.cancel()
	}
	l.since = time.Now()
	l.leaderCtx, l.cancel = context.WithCancel(context.Background())
}

// current returns a context that ends at the next change, and the time of the last.
func (l *leadership) current() (context.Context, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leaderCtx, l.since
}
