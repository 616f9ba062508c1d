package cluster

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The cluster's version is part of the replicated state, and only rises. The leader
// raises it to the lowest that the members speak, once all of them have answered, and
// holds off changes of membership until that has committed. A node proposes nothing
// above the version that it has applied, and talks to no peer that speaks less.

const (
	versionHeader = "Artifactd-Version" // the latest that the sender speaks
	// surveyEvery is how often the leader of a cluster with an older member asks again.
	surveyEvery = 500 * time.Millisecond
)

// Version returns the cluster's version, as far as this node has applied the log.
func (c *Cluster) Version() storeapi.Version { return c.store.Version() }

// Require returns nil if the cluster's version is at least the given one. It waits
// for an upgrade that is under way, and otherwise names the node that holds it back.
func (c *Cluster) Require(ctx context.Context, version storeapi.Version) error {
	if c.Version() >= version {
		return nil
	}
	if err := c.Sync(ctx); err != nil || c.Version() >= version {
		return err
	}
	if lowest, m := c.lowestVersion(ctx, c.members()); lowest < version {
		return artifact.Refuse(artifact.Conflict, "this needs cluster version %d, and node %s is older or does not answer; upgrade it or remove it",
			version, m.name())
	}
	for deadline := time.Now().Add(quorumWait); c.Version() < version; {
		if !pause(ctx, retryEvery) || time.Now().After(deadline) {
			return artifact.Refuse(artifact.Unavailable, "the cluster is being raised to version %d", version)
		}
	}
	return nil
}

// lowestVersion asks the members what they speak. One that says nothing speaks version 1.
func (c *Cluster) lowestVersion(ctx context.Context, members []member) (lowest storeapi.Version, oldest member) {
	lowest = storeapi.Latest
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, m := range c.others(members) {
		group.Go(func() {
			speaks := storeapi.Version1
			if g, err := c.hello(ctx, m.Address); err == nil && g.ID == m.ID {
				speaks = max(g.Version, speaks)
			}
			mu.Lock()
			defer mu.Unlock()
			if speaks < lowest {
				lowest, oldest = speaks, m
			}
		})
	}
	group.Wait()
	return lowest, oldest
}

// raiseVersion upgrades the cluster, whenever this node leads it, until there is nothing later to raise it to.
func (c *Cluster) raiseVersion() {
	for c.Version() < storeapi.Latest && pause(c.ctx, retryEvery) {
		if c.isLeader() && !c.tryUpgrade() {
			pause(c.ctx, surveyEvery)
		}
	}
}

func (c *Cluster) tryUpgrade() (done bool) {
	members := c.members()
	version, _ := c.lowestVersion(c.ctx, members)
	if version <= c.Version() {
		return false
	}
	entry, err := raftcmd.Encode(storeapi.NewID(), &raftcmd.Upgrade{Version: version}, storeapi.Payload{})
	if err != nil {
		return false
	}
	c.changing.RLock()
	defer c.changing.RUnlock()
	for _, m := range c.members() {
		if _, asked := find(members, m.ID); !asked {
			return false
		}
	}
	if _, err := c.propose(c.ctx, proposal{entries: [][]byte{entry}}); err != nil {
		return false
	}
	c.logger.Info("raised the cluster's version", "version", version)
	return true
}

// admitVersion refuses a node that speaks less than the cluster's version. The
// reason is Conflict, on which a node of any release that asks to join exits with the message.
func (c *Cluster) admitVersion(m member, speaks storeapi.Version) error {
	speaks = max(speaks, storeapi.Version1)
	if version := c.Version(); speaks < version {
		return artifact.Refuse(artifact.Conflict, "node %s speaks cluster version %d, and the cluster is at version %d; upgrade its artifactd",
			m.name(), speaks, version)
	}
	return nil
}

// versionIn returns the version that a peer's request or answer states, or 0.
func versionIn(header http.Header) storeapi.Version {
	version, _ := strconv.ParseUint(header.Get(versionHeader), 10, 8)
	return storeapi.Version(version)
}

func ownVersion() string { return strconv.Itoa(int(storeapi.Latest)) }
