package membership

import (
	"context"
	"errors"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
)

// Transfer makes a voter the leader. An empty id means any other voter.
func (s *Manager) Transfer(ctx context.Context, id string) error {
	_, err := s.transferCall.AtLeader(ctx, s.raft, id)
	return err
}

func (s *Manager) transfer(ctx context.Context, name string) (peer.None, error) {
	candidates := s.net.Others(s.raft.Voters())
	if name != "" {
		m, err := s.confirmedMember(ctx, name)
		if err != nil || m.ID == s.net.Self().ID {
			return peer.None{}, err
		}
		if !m.Voter {
			return peer.None{}, artifact.Refuse(artifact.Conflict, "node %s does not vote; promote it first", name)
		}
		candidates = []peer.Member{m}
	}
	successor, err := s.firstCaughtUp(ctx, candidates)
	if err != nil {
		return peer.None{}, err
	}
	if err := s.raft.TransferTo(ctx, successor); err != nil {
		return peer.None{}, err
	}
	if name != "" { // the next leader says whether it is the one meant
		return peer.None{}, artifact.Refuse(artifact.Unavailable, "node %s has not taken over", name)
	}
	return peer.None{}, nil
}

func (s *Manager) firstCaughtUp(ctx context.Context, candidates []peer.Member) (peer.Member, error) {
	ctx, cancel := context.WithTimeout(ctx, peer.HelloWait)
	defer cancel()
	replies := make(chan peer.Reply[artifact.Node], len(candidates))
	for _, m := range candidates {
		go func() {
			node, err := s.config.Report.At(ctx, m, s.dir.Store.Index())
			replies <- peer.Reply[artifact.Node]{Member: m, Out: node, Err: err}
		}()
	}
	err := errors.New("there is no other voter")
	for range candidates {
		r := <-replies
		err = r.Err
		if err == nil {
			return r.Member, nil
		}
	}
	return peer.Member{}, artifact.Refuse(artifact.Conflict, "no node can take over: %v", err)
}

// HandOver passes the leadership on, if this node has it and another can take it.
func (s *Manager) HandOver(ctx context.Context) {
	if !s.raft.IsLeader() || len(s.raft.Voters()) < 2 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, peer.QuorumWait)
	defer cancel()
	var err error
	for s.raft.IsLeader() && ctx.Err() == nil && !errors.Is(err, artifact.Conflict) {
		_, err = s.transfer(ctx, "")
	}
	if s.raft.IsLeader() {
		s.group.Logger.Warn("could not hand over the leadership", "error", err)
		return
	}
	// The successor may need this node's vote.
	for _, known := s.raft.Leader(); !known && tasks.Sleep(ctx, 5*time.Millisecond); {
		_, known = s.raft.Leader()
	}
}

// HandOverTo makes one try to pass the leadership from a node that is short of space to one of the candidates.
func (s *Manager) HandOverTo(candidates []peer.Member) {
	ctx, cancel := context.WithTimeout(s.group.Ctx, peer.QuorumWait)
	defer cancel()
	if successor, err := s.firstCaughtUp(ctx, candidates); err == nil {
		s.group.Logger.Warn("handing over the leadership, for lack of space", "to", successor.Name())
		_ = s.raft.TransferTo(ctx, successor)
	}
}
