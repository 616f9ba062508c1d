package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/space"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/system/stats"
	"github.com/artifactd/artifactd/internal/system/version"
)

// Health describes this node and its cluster, by reading all the other parts.
type Health struct {
	parts   *Cluster
	net     *peer.Network
	dir     *datadir.Dir
	raft    *consensus.Node
	space   *space.Monitor
	lookups *stats.Lookups

	reportCall  peer.Call[uint64, artifact.Node]
	vitalsCall  peer.Call[peer.None, surveyAnswer]
	lastAnswers sync.Map // node's name → the stats.Vitals that it last gave
}

func newHealth(parts *Cluster, space *space.Monitor, lookups *stats.Lookups) *Health {
	h := &Health{parts: parts, net: parts.Net, dir: parts.Dir, raft: parts.Raft, space: space, lookups: lookups}
	h.reportCall = peer.NewCall(h.net, "report", h.report)
	h.vitalsCall = peer.NewCall(h.net, "vitals", func(context.Context, peer.None) (surveyAnswer, error) { return h.answer(), nil })
	return h
}

// ID returns the node's ID.
func (h *Health) ID() string { return h.net.Name() }

// Ready returns nil if the node is a full member and takes writes.
func (h *Health) Ready() error {
	err := cmp.Or(h.parts.Membership.Ready(), h.parts.Tier.Ready())
	if err == nil && h.parts.Writer.arrivals.outdated() {
		return artifact.Refuse(artifact.Unavailable, "node %s is back after minutes, and is turning away the writes that waited for it", h.net.Name())
	}
	return err
}

// Status describes the cluster. Without a quorum it names no leader, and says what this node can see.
func (h *Health) Status(ctx context.Context) (*artifact.Status, error) {
	unsure := h.raft.Sync(ctx)
	members := h.raft.Members()
	if len(members) == 0 {
		return nil, h.raft.NoLeader()
	}
	status, err := h.dir.Store.Status()
	if err != nil {
		return nil, err
	}
	leader, _ := h.raft.Leader()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, r := range h.reportCall.AtEach(ctx, members, h.dir.Store.Index()) {
		node, leads := r.Out, r.ID == leader.ID && unsure == nil
		node.ID, node.Address, node.Role = r.Name(), r.Address, role(r.Member, leads)
		if leads {
			status.Leader = node.ID
		}
		if r.Err != nil {
			node.Problem = r.Err.Error()
		}
		status.Nodes = append(status.Nodes, node)
	}
	slices.SortFunc(status.Nodes, func(a, b artifact.Node) int { return strings.Compare(a.ID, b.ID) })
	return &status, nil
}

func role(m peer.Member, leads bool) string {
	switch {
	case leads:
		return "leader"
	case m.Voter:
		return "follower"
	}
	return "replica"
}

// report gives this node's revision, after a moment's wait for the caller's index.
func (h *Health) report(ctx context.Context, index uint64) (artifact.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, peer.ElectionTimeout)
	defer cancel()
	_ = h.dir.Store.WaitFor(ctx, index)
	status, err := h.dir.Store.Status()
	node := artifact.Node{Revision: status.Revision, Version: int(storeapi.Latest)}
	if problem := cmp.Or(h.space.CheckSpace(), h.Ready(), h.parts.Tier.Problem()); problem != nil {
		node.Problem = problem.Error()
	}
	return node, err
}

// Vitals describes this node.
func (h *Health) Vitals() stats.Vitals { return h.answer().Vitals }

func (h *Health) answer() surveyAnswer {
	self, _ := peer.Find(h.raft.Members(), h.net.Self().ID)
	v := stats.Vitals{
		Node:      artifact.Node{ID: h.net.Name(), Address: h.net.Self().Address, Role: role(self, h.raft.IsLeader())},
		Reachable: true, Version: version.String(), Term: h.raft.Term(), Index: h.dir.Store.Index(),
		MaxSize: h.parts.Eviction.MaxSize(), LogSize: h.dir.Log.Size(),
		Lookups: h.lookups.Totals(), Evictions: h.parts.Eviction.Evicted.Load(), Fetches: h.parts.Blobs.Fetched.Load(), Repairs: h.dir.Store.Repairs(),
		Bucket: h.parts.Tier.Vitals(),
	}
	_, v.HasLeader = h.raft.Leader()
	status, errStatus := h.dir.Store.Status()
	lacking, _, errLacking := h.dir.Store.MissingBlobs()
	v.Revision, v.Usage, v.Lacking = status.Revision, status.Usage, len(lacking)
	if v.Bucket != nil {
		v.Bucket.URL = status.Bucket
	}
	v.DiskFree, v.DiskTotal, _ = disk.Space(h.dir.Path) // CheckSpace reports a failure
	errReady := h.Ready()
	v.Ready = errReady == nil
	if problem := cmp.Or(errStatus, h.space.CheckSpace(), errReady, errLacking, h.parts.Tier.Problem()); problem != nil {
		v.Problem = problem.Error()
	}
	return surveyAnswer{v, lowestDigests(lacking)}
}
