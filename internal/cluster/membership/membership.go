// Package membership decides who is in the cluster. A new node finds a cluster or forms one
// (discover.go), joins it as a non-voter, and votes once it holds every blob (change.go).
package membership

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	reconcileEvery = 100 * time.Millisecond
	// claimWait is how long a new node with no --join listens before it forms a
	// cluster. If it is a member that lost its disk, the leader calls by then.
	claimWait = 2 * reconcileEvery
)

// ErrRemoved is why a node stops once it has been removed from its cluster.
var ErrRemoved = errors.New("this node has been removed from its cluster")

// A ClaimedError is why a node stops when it finds that it formed an empty
// cluster only because it had lost its disk. It should [datadir.Rebuild] from Peer.
type ClaimedError struct{ Peer string }

func (e *ClaimedError) Error() string { return "this node belongs to the cluster of " + e.Peer }

// Config says which cluster a node belongs in, and gives a [Manager] what it needs of the node's other parts.
type Config struct {
	Join    []string
	Expect  int
	Replica bool

	// Fill returns once a member holds every blob.
	Fill peer.Call[peer.None, peer.None]
	// Report returns once a member has had a moment to apply an index.
	Report peer.Call[uint64, artifact.Node]
	// Audit adds a record to the audit log.
	Audit func(ctx context.Context, action, subject string)
	// OnCaughtUp is called when the node has caught up with a leader.
	OnCaughtUp func()
}

// A Manager keeps this node a member and, on the leader, changes the members.
type Manager struct {
	group  *tasks.Group
	net    *peer.Network
	dir    *datadir.Dir
	raft   *consensus.Node
	config Config

	joinCall, admitCall       peer.Call[joinRequest, joinAnswer]
	promoteCall, transferCall peer.Call[string, peer.None]
	removeCall                peer.Call[removal, peer.None]

	caughtUp atomic.Bool
	warned   time.Time // of another cluster's claim
}

// New returns a manager, which does nothing until it is run.
func New(group *tasks.Group, net *peer.Network, dir *datadir.Dir, node *consensus.Node, config Config) *Manager {
	s := &Manager{group: group, net: net, dir: dir, raft: node, config: config}
	s.joinCall, s.admitCall = peer.NewCall(net, "join", s.join), peer.NewCall(net, "enrol", s.admit)
	s.promoteCall, s.transferCall = peer.NewCall(net, "promote", s.promote), peer.NewCall(net, "transfer", s.transfer)
	s.removeCall = peer.NewCall(net, "remove", s.remove)
	return s
}

// Run makes this node a member at its present address, and keeps it one.
func (s *Manager) Run() {
	const firstWarning, laterWarnings = 2 * time.Second, 10 * time.Second
	started := time.Now()
	if s.dir.Identity.Get().Cluster != "" {
		s.checkJoinList()
	}
	for warnAt := started.Add(firstWarning); ; {
		err := s.discover(started)
		if err == nil {
			err = s.reconcile()
		}
		if now := time.Now(); err == nil {
			warnAt = now.Add(firstWarning)
		} else if now.After(warnAt) && s.group.Ctx.Err() == nil {
			s.group.Logger.Warn("not ready", "reason", err)
			warnAt = now.Add(laterWarnings)
		}
		if !tasks.Sleep(s.group.Ctx, reconcileEvery) {
			return
		}
	}
}

// reconcile takes the next step towards being a full member, if there is one.
func (s *Manager) reconcile() error {
	s.checkClaims()
	if _, known := s.raft.Leader(); !known {
		tasks.Sleep(s.raft.LeaderContext(), reconcileEvery)
	}
	_, hasLeader := s.raft.Leader()
	if !hasLeader {
		s.caughtUp.Store(false)
	}
	if !hasLeader || !s.raft.IsListed(s.net.Self()) || s.raft.Excluded() != nil {
		if err := s.announce(); err != nil {
			return err
		}
	}
	if !s.caughtUp.Load() {
		if err := s.raft.Sync(s.group.Ctx); err != nil {
			return err
		}
		if !s.dir.Identity.Get().Joined { // a new cluster is ready only at the version that its founders speak
			if err := s.raft.RequireVersion(s.group.Ctx, storeapi.Latest); errors.Is(err, artifact.Unavailable) {
				return err
			}
		}
		s.config.OnCaughtUp()
		s.caughtUp.Store(true)
	}
	members := s.raft.Members()
	self, isMember := peer.Find(members, s.net.Self().ID)
	if !isMember {
		return errors.New("this node is not a member")
	}
	if err := s.saveMembers(self, members); err != nil || s.config.Replica || s.dir.Identity.Get().Promoted {
		return err
	}
	_, err := s.promoteCall.AtLeader(s.group.Ctx, s.raft, self.Name())
	return err
}

// checkClaims notices that another cluster counts this node among its members.
func (s *Manager) checkClaims() {
	for _, address := range s.claimants() {
		status, err := s.dir.Store.Status()
		if err == nil && status.Revision == 0 && len(s.raft.Members()) == 1 && len(s.config.Join) == 0 {
			s.group.Stop(&ClaimedError{address})
		} else if g, err := s.net.Hello(s.group.Ctx, address); err == nil && g.Cluster != s.dir.Identity.Get().Cluster && time.Since(s.warned) > time.Minute {
			s.group.Logger.Error("refusing a node of another cluster, which takes this one for its member", "address", address)
			s.warned = time.Now()
		}
	}
}

// saveMembers keeps the identity file in step with the configuration.
func (s *Manager) saveMembers(self peer.Member, members []peer.Member) error {
	var peers []string
	for _, m := range s.net.Others(members) {
		peers = append(peers, m.Address)
	}
	if id := s.dir.Identity.Get(); id.Joined && (id.Promoted || !self.Voter) && slices.Equal(id.Peers, peers) {
		return nil
	}
	return s.dir.Identity.Update(func(id *datadir.Identity) { id.Joined, id.Promoted, id.Peers = true, id.Promoted || self.Voter, peers })
}

// announce tells every node that it can find where this one is, and asks to be a member.
func (s *Manager) announce() error {
	self := s.dir.Identity.Get()
	addresses := slices.Concat(s.config.Join, self.Peers)
	for _, m := range s.net.Others(s.raft.Members()) {
		addresses = append(addresses, m.Address)
	}
	found, _ := s.greet(addresses)
	var contacts []peer.Member
	for _, g := range found {
		if g.Cluster == self.Cluster {
			s.net.SetAddress(g.Member)
			contacts = append(contacts, g.Member)
		}
	}
	if err := s.raft.Excluded(); err != nil { // a copy must not take the member's address
		return err
	}
	if _, known := s.raft.Leader(); known && len(contacts) == 0 {
		contacts = append(contacts, s.net.Self())
	}
	err := s.raft.NoLeader()
	for _, r := range s.joinCall.AtEach(s.group.Ctx, contacts, joinRequest{s.net.Self(), self.Joined, storeapi.Latest}) {
		switch {
		case errors.Is(r.Err, artifact.Conflict):
			s.group.Stop(r.Err)
		case r.Err != nil:
			err = r.Err
		case r.Out.Removed:
			s.group.Stop(ErrRemoved)
		default:
			return nil
		}
	}
	return err
}

// Ready returns nil if the node has caught up, knows a leader and, unless it is a replica, votes.
func (s *Manager) Ready() error {
	if err := s.raft.Excluded(); err != nil {
		return err
	}
	if _, known := s.raft.Leader(); !known {
		return s.raft.NoLeader()
	}
	self, isMember := peer.Find(s.raft.Members(), s.net.Self().ID)
	switch {
	case !s.caughtUp.Load() || !isMember:
		return artifact.Refuse(artifact.Unavailable, "node %s is catching up", s.net.Name())
	case !self.Voter && !s.config.Replica:
		return artifact.Refuse(artifact.Unavailable, "node %s is fetching blobs, and votes once it has them all", s.net.Name())
	}
	return nil
}

// FellBehind makes the node unready until it has caught up again.
func (s *Manager) FellBehind() { s.caughtUp.Store(false) }
