package membership

import (
	"context"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A joinRequest is from a node that asks to be a member, or to stay one.
type joinRequest struct {
	peer.Member
	Joined  bool             `json:"joined"`
	Version storeapi.Version `json:"version"` // the latest that it speaks
}

type joinAnswer struct {
	Removed bool `json:"removed"`
}

// join passes a request on to the leader.
func (s *Manager) join(ctx context.Context, a joinRequest) (joinAnswer, error) {
	return s.admitCall.TryLeader(ctx, s.raft.LeaderContext(), s.raft, a)
}

// admit adds a node as a non-voter, or records its new address. It runs on the leader.
func (s *Manager) admit(ctx context.Context, a joinRequest) (joinAnswer, error) {
	if err := s.raft.ConfirmLeadership(ctx); err != nil {
		return joinAnswer{}, err
	}
	speaksEnough := func() error { return s.net.CheckVersion(a.Member, a.Version) }
	if err := speaksEnough(); err != nil {
		return joinAnswer{}, err
	}
	if s.raft.IsListed(a.Member) {
		return joinAnswer{}, nil
	}
	if _, isMember := peer.Find(s.raft.Members(), a.ID); a.Joined && !isMember {
		return joinAnswer{Removed: true}, nil
	}
	if g, err := s.net.Hello(ctx, a.Address); err != nil || g.ID != a.ID {
		return joinAnswer{}, artifact.Refuse(artifact.Unavailable, "the leader cannot reach node %s at %s; check its --advertise", a.Name(), a.Address)
	}
	if old, err := s.named(a.Name()); err == nil && old.ID != a.ID {
		if g, err := s.net.Hello(ctx, old.Address); err == nil && g.ID == old.ID {
			return joinAnswer{}, artifact.Refuse(artifact.Conflict, "the node at %s has the ID %s already; choose another --id", old.Address, a.Name())
		}
		s.group.Logger.Warn("a node has returned with an empty disk, and starts again as a non-voter", "node", a.Name())
		if err := s.raft.RemoveMember(ctx, old, nil); err != nil {
			return joinAnswer{}, err
		}
	}
	s.net.SetAddress(a.Member)
	s.group.Logger.Info("enrolling a node", "node", a.Name(), "address", a.Address)
	err := s.raft.AddNonvoter(ctx, a.Member, speaksEnough)
	if err == nil {
		s.config.Audit(ctx, "node-join", a.Name()+" "+a.Address)
	}
	return joinAnswer{}, err
}

func (s *Manager) named(name string) (peer.Member, error) {
	var names []string
	for _, m := range s.raft.Members() {
		if m.Name() == name {
			return m, nil
		}
		names = append(names, m.Name())
	}
	return peer.Member{}, artifact.Refuse(artifact.NotFound, "there is no node %q; the members are %s", name, strings.Join(names, ", "))
}

// confirmedMember finds a member by name, after making sure that this node still leads.
func (s *Manager) confirmedMember(ctx context.Context, name string) (peer.Member, error) {
	if err := s.raft.ConfirmLeadership(ctx); err != nil {
		return peer.Member{}, err
	}
	return s.named(name)
}

// Promote makes a node a voter, once it holds every blob.
func (s *Manager) Promote(ctx context.Context, id string) error {
	_, err := s.promoteCall.AtLeader(ctx, s.raft, id)
	return err
}

func (s *Manager) promote(ctx context.Context, name string) (peer.None, error) {
	m, err := s.confirmedMember(ctx, name)
	if err != nil || m.Voter {
		return peer.None{}, err
	}
	err = s.raft.AddVoter(ctx, m, func() error {
		if _, isMember := peer.Find(s.raft.Members(), m.ID); !isMember {
			return artifact.Refuse(artifact.Conflict, "node %s has been removed", name)
		}
		if err := s.config.Fill.AtEach(ctx, []peer.Member{m}, peer.None{})[0].Err; err != nil {
			return artifact.Refuse(artifact.Conflict, "node %s cannot vote yet: %v", name, err)
		}
		return nil
	})
	if err == nil {
		s.group.Logger.Info("promoted a node to voter", "node", name)
		s.config.Audit(ctx, "node-promote", name)
		s.raft.NotifyCommit(m.ID, s.dir.Store.Index())
	}
	return peer.None{}, err
}

type removal struct {
	Name  string `json:"name"`
	Force bool   `json:"force"`
}

// Remove takes a node out of the cluster, once a quorum of the rest holds every
// blob. With force it does not wait for blobs that only the node may have.
func (s *Manager) Remove(ctx context.Context, id string, force bool) error {
	_, err := s.removeCall.AtLeader(ctx, s.raft, removal{id, force})
	return err
}

func (s *Manager) remove(ctx context.Context, r removal) (peer.None, error) {
	m, err := s.confirmedMember(ctx, r.Name)
	if err != nil {
		return peer.None{}, err
	}
	check := func() error { return s.checkRemoval(ctx, m, r.Force) }
	if m.ID == s.net.Self().ID {
		if err := check(); err != nil {
			return peer.None{}, err
		}
		s.HandOver(ctx)
		return peer.None{}, artifact.Refuse(artifact.Unavailable, "node %s is handing over its leadership", r.Name)
	}
	err = s.raft.RemoveMember(ctx, m, check)
	if err == nil {
		s.group.Logger.Info("removed a node", "node", r.Name)
		s.config.Audit(ctx, "node-remove", r.Name)
	}
	return peer.None{}, err
}

// checkRemoval refuses unless the cluster would have a quorum, and all its blobs, without m.
func (s *Manager) checkRemoval(ctx context.Context, m peer.Member, force bool) error {
	rest := peer.Without(s.raft.Voters(), m.ID)
	if len(rest) == 0 {
		return artifact.Refuse(artifact.Conflict, "node %s is the last voter", m.Name())
	}
	if err := quorumOf(s.config.Report.AtEach(ctx, rest, 0)); err != nil {
		return artifact.Refuse(artifact.Conflict, "without node %s there would be no quorum: %v", m.Name(), err)
	}
	if force {
		return nil
	}
	if err := quorumOf(s.config.Fill.AtEach(ctx, rest, peer.None{})); err != nil {
		return artifact.Refuse(artifact.Conflict, "node %s may hold the last copy of a blob (--force removes it all the same): %v", m.Name(), err)
	}
	return nil
}

// quorumOf returns one of the errors, unless most replies are successes.
func quorumOf[Out any](replies []peer.Reply[Out]) error {
	failed := slices.DeleteFunc(slices.Clone(replies), func(r peer.Reply[Out]) bool { return r.Err == nil })
	if len(replies)-len(failed) > len(replies)/2 {
		return nil
	}
	return failed[0].Err
}
