package consensus

import (
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// Members lists the cluster as this node knows it, at the addresses last heard of.
func (n *Node) Members() []peer.Member {
	var members []peer.Member
	for _, server := range n.current().GetConfiguration().Configuration().Servers {
		m := n.net.Locate(peer.ParseTarget(server.Address))
		m.Voter = server.Suffrage == raft.Voter
		members = append(members, m)
	}
	return members
}

// Voters lists the members that vote.
func (n *Node) Voters() []peer.Member {
	return slices.DeleteFunc(n.Members(), func(m peer.Member) bool { return !m.Voter })
}

// IsOnlyVoter reports whether this node is the only voter that it knows of.
func (n *Node) IsOnlyVoter() bool {
	voters := n.Voters()
	return len(voters) == 1 && voters[0].ID == n.net.Self().ID
}

// ListedAddress returns a member's address in Raft's configuration, or "".
func (n *Node) ListedAddress(id raft.ServerID) string {
	for _, server := range n.current().GetConfiguration().Configuration().Servers {
		if server.ID == id {
			return peer.ParseTarget(server.Address).Address
		}
	}
	return ""
}

// IsListed reports whether Raft's configuration has m at its address.
func (n *Node) IsListed(m peer.Member) bool {
	return m.Address != "" && n.ListedAddress(m.ID) == m.Address
}

// AddNonvoter adds a member, or records its new address, if check passes. A voter stays one.
func (n *Node) AddNonvoter(ctx context.Context, m peer.Member, check func() error) error {
	return n.reconfigure(ctx, check, func() raft.Future { return n.current().AddNonvoter(m.ID, m.Target(), 0, 0) })
}

// AddVoter makes a member a voter, if check passes.
func (n *Node) AddVoter(ctx context.Context, m peer.Member, check func() error) error {
	return n.reconfigure(ctx, check, func() raft.Future { return n.current().AddVoter(m.ID, m.Target(), 0, 0) })
}

// RemoveMember removes a member, if check passes or is nil.
func (n *Node) RemoveMember(ctx context.Context, m peer.Member, check func() error) error {
	return n.reconfigure(ctx, check, func() raft.Future { return n.current().RemoveServer(m.ID, 0, 0) })
}

// reconfigure changes the membership, if check passes. It checks twice: first with no
// lock, and then while no upgrade, and no write that brings files, can commit.
func (n *Node) reconfigure(ctx context.Context, check func() error, change func() raft.Future) error {
	if check == nil {
		check = func() error { return nil }
	}
	if err := check(); err != nil {
		return err
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	if err := check(); err != nil {
		return err
	}
	// Not ctx: the lock must be held until Raft has the change or has dropped it.
	return n.current().await(context.WithoutCancel(ctx), func() error { return change().Error() })
}
