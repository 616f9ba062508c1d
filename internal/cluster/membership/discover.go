package membership

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
)

// discover gives a node that has no state a cluster: one that it finds, or else a new one.
func (s *Manager) discover(started time.Time) error {
	self := s.dir.Identity.Get()
	if self.Cluster != "" {
		return nil
	}
	seeds := slices.Concat(s.config.Join, self.Peers, s.claimants())
	found, silent := s.greet(seeds)
	for _, g := range found {
		if g.Cluster != "" {
			return s.dir.Identity.Update(func(id *datadir.Identity) { id.Cluster, id.Peers = g.Cluster, append(id.Peers, g.Address) })
		}
	}
	founders := []peer.Member{s.net.Self()}
	for _, g := range found {
		if g.Expect == s.config.Expect {
			founders = append(founders, g.Member)
		}
	}
	slices.SortFunc(founders, func(a, b peer.Member) int { return strings.Compare(string(a.ID), string(b.ID)) })
	switch alone := len(seeds) == 0; {
	case silent != nil: // it may hold the state
		return fmt.Errorf("looking for a cluster: %w", silent)
	case s.config.Replica || len(self.Peers) > 0 || s.config.Expect == 0 && len(found) > 0:
		return errors.New("none of the nodes to join is in a cluster yet")
	case slices.ContainsFunc(found, func(g peer.Greeting) bool { return g.Alone }):
		return errors.New("waiting for a node without --join to form the cluster")
	case len(founders) < s.config.Expect:
		return fmt.Errorf("found %d of the %d nodes expected", len(founders), s.config.Expect)
	case founders[0].ID != self.Member:
		return fmt.Errorf("waiting for node %s to form the cluster", founders[0].Name())
	case alone && time.Since(started) < claimWait:
		return errors.New("starting")
	}
	s.raft.Bootstrap(founders[:max(s.config.Expect, 1)])
	return nil
}

// greet says hello at each address, and returns the other nodes that answered.
func (s *Manager) greet(addresses []string) (found []peer.Greeting, silent error) {
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		group.Go(func() {
			g, err := s.net.Hello(s.group.Ctx, address)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				silent = err
			} else if g.ID != s.net.Self().ID && !slices.ContainsFunc(found, func(f peer.Greeting) bool { return f.ID == g.ID }) {
				found = append(found, g)
			}
		})
	}
	group.Wait()
	return found, silent
}

// checkJoinList refuses to mix two clusters.
func (s *Manager) checkJoinList() {
	found, _ := s.greet(s.config.Join)
	for _, g := range found {
		if own := s.dir.Identity.Get().Cluster; g.Cluster != "" && g.Cluster != own {
			err := fmt.Errorf("%s is in another cluster than this node's data in %s; to join it, start with an empty --data folder",
				g.Address, s.dir.Path)
			if len(s.raft.Members()) == 1 {
				s.group.Stop(err)
			}
			s.group.Logger.Error("refusing to join", "reason", err)
		}
	}
}

func (s *Manager) claimants() (addresses []string) {
	for _, m := range s.net.Claimants.Take() {
		addresses = append(addresses, m.Address)
	}
	return addresses
}
