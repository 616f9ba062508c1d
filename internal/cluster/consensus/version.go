package consensus

import (
	"context"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// The cluster's version is part of the replicated state, and only rises. The leader
// raises it to the lowest that the members speak, once all of them have answered, and
// holds off changes of membership until that has committed. A node proposes nothing
// above the version that it has applied, and talks to no peer that speaks less.

// surveyEvery is how often the leader of a cluster with an older member asks again.
const surveyEvery = 500 * time.Millisecond

// RequireVersion returns nil if the cluster's version is at least the given one. It waits
// for an upgrade that is under way, and otherwise names the node that holds it back.
func (n *Node) RequireVersion(ctx context.Context, version storeapi.Version) error {
	if n.dir.Store.Version() >= version {
		return nil
	}
	if err := n.Sync(ctx); err != nil || n.dir.Store.Version() >= version {
		return err
	}
	if lowest, m := n.lowestVersion(ctx, n.Members()); lowest < version {
		return artifact.Refuse(artifact.Conflict, "this needs cluster version %d, and node %s is older or does not answer; upgrade it or remove it",
			version, m.Name())
	}
	for deadline := time.Now().Add(peer.QuorumWait); n.dir.Store.Version() < version; {
		if !tasks.Sleep(ctx, peer.RetryEvery) || time.Now().After(deadline) {
			return artifact.Refuse(artifact.Unavailable, "the cluster is being raised to version %d", version)
		}
	}
	return nil
}

// lowestVersion asks the members what they speak. One that says nothing speaks version 1.
func (n *Node) lowestVersion(ctx context.Context, members []peer.Member) (lowest storeapi.Version, oldest peer.Member) {
	lowest = storeapi.Latest
	var mu sync.Mutex
	var group sync.WaitGroup
	for _, m := range n.net.Others(members) {
		group.Go(func() {
			speaks := storeapi.Version1
			if g, err := n.net.Hello(ctx, m.Address); err == nil && g.ID == m.ID {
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
func (n *Node) raiseVersion() {
	for n.dir.Store.Version() < storeapi.Latest && tasks.Sleep(n.group.Ctx, peer.RetryEvery) {
		if n.IsLeader() && !n.tryUpgrade() {
			tasks.Sleep(n.group.Ctx, surveyEvery)
		}
	}
}

func (n *Node) tryUpgrade() (done bool) {
	members := n.Members()
	version, _ := n.lowestVersion(n.group.Ctx, members)
	if version <= n.dir.Store.Version() {
		return false
	}
	n.changing.RLock()
	defer n.changing.RUnlock()
	for _, m := range n.Members() {
		if _, asked := peer.Find(members, m.ID); !asked {
			return false
		}
	}
	if n.proposeOwn(&raftcmd.Upgrade{Version: version}) != nil {
		return false
	}
	n.group.Logger.Info("raised the cluster's version", "version", version)
	return true
}
