package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	tendEvery = 100 * time.Millisecond
	helloWait = 2 * time.Second
	// claimWait is how long a new node with no --join listens before it forms a
	// cluster. If it is a member that lost its disk, the leader calls by then.
	claimWait = 2 * tendEvery
)

// ErrRemoved is why a node stops once it has been removed from its cluster.
var ErrRemoved = errors.New("this node has been removed from its cluster")

// A ClaimedError is why a node stops when it finds that it formed an empty
// cluster only because it had lost its disk. It should [Rebuild] from Peer.
type ClaimedError struct{ Peer string }

func (e *ClaimedError) Error() string { return "this node belongs to the cluster of " + e.Peer }

// A greeting is what a node tells anyone about itself.
type greeting struct {
	member
	Cluster string `json:"cluster"` // empty if it has no state
	Expect  int    `json:"expect"`
	Alone   bool   `json:"alone"` // it has nobody to join, so without state it is about to form a cluster

	Version     storeapi.Version `json:"version"` // the latest that it speaks
	Incarnation string           `json:"incarnation"`
}

func (c *Cluster) serveHello(*http.Request) (greeting, error) {
	g := greeting{member: c.self(), Cluster: c.identity.get().Cluster, Alone: len(c.config.Join) == 0, Version: storeapi.Latest, Incarnation: c.token()}
	if !c.config.Replica {
		g.Expect = c.config.Expect
	}
	return g, nil
}

func (c *Cluster) hello(ctx context.Context, address string) (greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, helloWait)
	defer cancel()
	request, err := c.newRequest(ctx, member{Address: address}, http.MethodGet, "hello", nil)
	if err != nil {
		return greeting{}, err
	}
	return answer[greeting](c, request)
}

// greet says hello at each address, and returns the other nodes that answered.
func (c *Cluster) greet(addresses []string) (found []greeting, silent error) {
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		group.Go(func() {
			g, err := c.hello(c.ctx, address)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				silent = err
			} else if g.ID != c.self().ID && !slices.ContainsFunc(found, func(f greeting) bool { return f.ID == g.ID }) {
				found = append(found, g)
			}
		})
	}
	group.Wait()
	return found, silent
}

// tendMembership makes this node a member at its present address, and keeps it one.
func (c *Cluster) tendMembership() {
	const firstWarning, laterWarnings = 2 * time.Second, 10 * time.Second
	started := time.Now()
	c.workers.Go(c.keepRegistered)
	c.workers.Go(c.raiseVersion)
	c.workers.Go(c.dateArrivals)
	if c.identity.get().Cluster != "" {
		c.checkJoinList()
	}
	for warnAt := started.Add(firstWarning); ; {
		err := c.discover(started)
		if err == nil {
			err = c.tend()
		}
		if now := time.Now(); err == nil {
			warnAt = now.Add(firstWarning)
		} else if now.After(warnAt) && c.ctx.Err() == nil {
			c.logger.Warn("not ready", "reason", err)
			warnAt = now.Add(laterWarnings)
		}
		if !pause(c.ctx, tendEvery) {
			return
		}
	}
}

// checkJoinList refuses to mix two clusters.
func (c *Cluster) checkJoinList() {
	found, _ := c.greet(c.config.Join)
	for _, g := range found {
		if own := c.identity.get().Cluster; g.Cluster != "" && g.Cluster != own {
			err := fmt.Errorf("%s is in another cluster than this node's data in %s; to join it, start with an empty --data folder",
				g.Address, c.config.Dir)
			if len(c.members()) == 1 {
				c.stop(err)
			}
			c.logger.Error("refusing to join", "reason", err)
		}
	}
}

func (c *Cluster) claimants() (addresses []string) {
	for address := range c.peers.claimants.Range {
		addresses = append(addresses, address.(string))
	}
	c.peers.claimants.Clear()
	return addresses
}

// discover gives a node that has no state a cluster: one that it finds, or else a new one.
func (c *Cluster) discover(started time.Time) error {
	self := c.identity.get()
	if self.Cluster != "" {
		return nil
	}
	seeds := slices.Concat(c.config.Join, self.Peers, c.claimants())
	found, silent := c.greet(seeds)
	for _, g := range found {
		if g.Cluster != "" {
			return c.identity.update(func(id *identity) { id.Cluster, id.Peers = g.Cluster, append(id.Peers, g.Address) })
		}
	}
	founders := []member{c.self()}
	for _, g := range found {
		if g.Expect == c.config.Expect {
			founders = append(founders, g.member)
		}
	}
	slices.SortFunc(founders, func(a, b member) int { return strings.Compare(string(a.ID), string(b.ID)) })
	switch alone := len(seeds) == 0; {
	case silent != nil: // it may hold the state
		return fmt.Errorf("looking for a cluster: %w", silent)
	case c.config.Replica || len(self.Peers) > 0 || c.config.Expect == 0 && len(found) > 0:
		return errors.New("none of the nodes to join is in a cluster yet")
	case slices.ContainsFunc(found, func(g greeting) bool { return g.Alone }):
		return errors.New("waiting for a node without --join to form the cluster")
	case len(founders) < c.config.Expect:
		return fmt.Errorf("found %d of the %d nodes expected", len(founders), c.config.Expect)
	case founders[0].ID != self.Member:
		return fmt.Errorf("waiting for node %s to form the cluster", founders[0].name())
	case alone && time.Since(started) < claimWait:
		return errors.New("starting")
	}
	c.bootstrap(founders[:max(c.config.Expect, 1)])
	return nil
}

func (c *Cluster) bootstrap(founders []member) {
	var configuration raft.Configuration
	for _, m := range founders {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: m.ID, Address: m.target()})
	}
	c.restartRaft(func() error {
		if err := raft.BootstrapCluster(c.raftConfig(), c.log, c.votes, c.snapshots, nil, configuration); err != nil {
			return err
		}
		c.logger.Info("forming a new cluster", "voters", len(founders))
		return c.identity.update(func(id *identity) { id.Cluster = storeapi.NewID().String() })
	})
}

// tend takes the next step towards being a full member, if there is one.
func (c *Cluster) tend() error {
	c.checkClaims()
	if _, known := c.leader(); !known {
		reign, _ := c.leadership.current()
		pause(reign, tendEvery)
	}
	_, hasLeader := c.leader()
	if !hasLeader {
		c.caughtUp.Store(false)
	}
	listed := slices.ContainsFunc(c.raft().GetConfiguration().Configuration().Servers, func(s raft.Server) bool {
		return s.Address == c.self().target()
	})
	if !hasLeader || !listed || c.peers.part.check() != nil {
		if err := c.announce(); err != nil {
			return err
		}
	}
	if !c.caughtUp.Load() {
		if err := c.Sync(c.ctx); err != nil {
			return err
		}
		if !c.identity.get().Joined { // a new cluster is ready only at the version that its founders speak
			if err := c.Require(c.ctx, storeapi.Latest); errors.Is(err, artifact.Unavailable) {
				return err
			}
		}
		c.peers.arrivals.caughtUp(c.store.Period())
		c.caughtUp.Store(true)
	}
	members := c.members()
	self, isMember := find(members, c.self().ID)
	if !isMember {
		return errors.New("this node is not a member")
	}
	if err := c.remember(self, members); err != nil || c.config.Replica || c.identity.get().Promoted {
		return err
	}
	_, err := c.calls.promote.atLeader(c.ctx, self.name())
	return err
}

// checkClaims notices that another cluster counts this node among its members.
func (c *Cluster) checkClaims() {
	for _, address := range c.claimants() {
		status, err := c.store.Status()
		if err == nil && status.Revision == 0 && len(c.members()) == 1 && len(c.config.Join) == 0 {
			c.stop(&ClaimedError{address})
		} else if g, err := c.hello(c.ctx, address); err == nil && g.Cluster != c.identity.get().Cluster && time.Since(c.warned) > time.Minute {
			c.logger.Error("refusing a node of another cluster, which takes this one for its member", "address", address)
			c.warned = time.Now()
		}
	}
}

// remember keeps the identity file in step with the configuration.
func (c *Cluster) remember(self member, members []member) error {
	var peers []string
	for _, m := range c.others(members) {
		peers = append(peers, m.Address)
	}
	if id := c.identity.get(); id.Joined && (id.Promoted || !self.Voter) && slices.Equal(id.Peers, peers) {
		return nil
	}
	return c.identity.update(func(id *identity) { id.Joined, id.Promoted, id.Peers = true, id.Promoted || self.Voter, peers })
}

// announce tells every node that it can find where this one is, and asks to be a member.
func (c *Cluster) announce() error {
	self := c.identity.get()
	addresses := slices.Concat(c.config.Join, self.Peers)
	for _, m := range c.others(c.members()) {
		addresses = append(addresses, m.Address)
	}
	found, _ := c.greet(addresses)
	var contacts []member
	for _, g := range found {
		if g.Cluster == self.Cluster {
			c.hear(g.member)
			contacts = append(contacts, g.member)
		}
	}
	if err := c.peers.part.check(); err != nil { // a copy must not take the member's address
		return err
	}
	if _, known := c.leader(); known && len(contacts) == 0 {
		contacts = append(contacts, c.self())
	}
	err := c.noLeader()
	for _, r := range c.calls.join.atEach(c.ctx, contacts, applicant{c.self(), self.Joined, storeapi.Latest}) {
		switch {
		case errors.Is(r.err, artifact.Conflict):
			c.stop(r.err)
		case r.err != nil:
			err = r.err
		case r.out.Removed:
			c.stop(ErrRemoved)
		default:
			return nil
		}
	}
	return err
}

// Ready returns nil if the node has caught up, knows a leader and, unless it is a replica, votes.
func (c *Cluster) Ready() error {
	if err := c.peers.part.check(); err != nil {
		return err
	}
	if _, known := c.leader(); !known {
		return c.noLeader()
	}
	self, isMember := find(c.members(), c.self().ID)
	switch {
	case !c.caughtUp.Load() || !isMember:
		return artifact.Refuse(artifact.Unavailable, "node %s is catching up", c.ID())
	case !self.Voter && !c.config.Replica:
		return artifact.Refuse(artifact.Unavailable, "node %s is fetching blobs, and votes once it has them all", c.ID())
	}
	return c.takesWrites()
}
