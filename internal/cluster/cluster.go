// Package cluster makes one store a replica among others. It puts these parts together, lowest first:
//
//   - peer: calls between nodes
//   - datadir: the files of a node
//   - consensus: the replicated log, linearizable reads and the cluster's version
//   - blobs: the replication and repair of blobs
//   - tier: keeping them in a bucket instead, through package bucket
//   - space: what to do when a disk fills
//   - eviction: when to evict
//   - membership: forming, joining and leaving a cluster
//   - fencing: protection against copied and outdated data folders
//
// The path of a write is in writer.go.
package cluster

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/certs"
	"github.com/artifactd/artifactd/internal/cluster/blobs"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/eviction"
	"github.com/artifactd/artifactd/internal/cluster/fencing"
	"github.com/artifactd/artifactd/internal/cluster/membership"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/space"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/cluster/tier"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// Config says how to run a node.
type Config struct {
	datadir.Config
	Eviction eviction.Config
	Tier     tier.Config

	Join    []string
	Expect  int
	Replica bool

	Access access.Config
	TLS    *certs.Source // nil for none

	ScrubInterval time.Duration
	Logger        *slog.Logger

	clock func() time.Time // for tests; see [consensus.Node]
}

// A Cluster is this node's part of a cluster. It only starts and stops the parts, each of which owns its state.
type Cluster struct {
	Dir        *datadir.Dir
	Net        *peer.Network
	Raft       *consensus.Node
	Blobs      *blobs.Replicator
	Tier       *tier.Tier
	Writer     *Writer
	Eviction   *eviction.Evictor
	Hits       *Hits
	Membership *membership.Manager
	Tokens     *Tokens
	Health     *Health
	Operations *Operations

	group *tasks.Group
}

// Open opens the node's folder and starts its work. The handler of its Net must be served at
// config.Address. lookups is what the node reports as its hits and misses.
func Open(config Config, lookups *stats.Lookups) (*Cluster, error) {
	group := tasks.NewGroup(config.Logger)
	c := &Cluster{group: group}
	dir, err := datadir.Open(config.Config, func(index, term uint64) error { return c.Raft.SnapshotInstalled(index, term) })
	if err != nil {
		return nil, err
	}
	appearance := peer.Config{Address: config.Address, Access: config.Access, TLS: config.TLS, Alone: len(config.Join) == 0}
	if !config.Replica {
		appearance.Expect = config.Expect
	}
	net := peer.New(group.Ctx, appearance, dir)
	c.Dir, c.Net, c.Raft = dir, net, consensus.New(group, net, dir, config.LogSize)
	if config.clock != nil {
		c.Raft.Clock = config.clock
	}
	c.Blobs = blobs.New(group, net, dir.Store, c.Raft, config.ScrubInterval)
	monitor := space.New(group, net, dir, c.Raft)
	c.Writer = &Writer{group: group, store: dir.Store, raft: c.Raft, blobs: c.Blobs, space: monitor, arrivals: newArrivals(dir.Store)}
	c.Tier, err = tier.New(tier.Parts{
		Group: group, Net: net, Store: dir.Store, Raft: c.Raft, ClusterID: dir.ClusterID, Writer: c.Writer, Fetch: c.Blobs.Fetch,
	}, config.Tier)
	if err == nil {
		err = c.Tier.CheckAtStart()
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	c.Blobs.Bucket, c.Writer.tier = c.Tier, c.Tier
	c.Eviction = eviction.New(group, net, dir.Store, c.Raft, c.Writer, config.Eviction)
	c.Hits = newHits(c.Writer)
	c.Tokens = newTokens(net, dir.Store, c.Raft)
	c.Operations = newOperations(net, dir, c.Raft, c.Writer, c.Blobs, c.Tier, monitor)
	c.Health = newHealth(c, monitor, lookups)
	c.Membership = membership.New(group, net, dir, c.Raft, membership.Config{
		Join: config.Join, Expect: config.Expect, Replica: config.Replica,
		Fill: c.Blobs.Fill, Report: c.Health.reportCall, Audit: c.Writer.audit, OnCaughtUp: c.Writer.arrivals.caughtUp,
	})
	registrar := fencing.New(group, net, dir, c.Raft, c.Membership.FellBehind)

	if err := c.Raft.Start(); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	c.Blobs.Start()
	c.Tier.Start()
	monitor.Start(c.Membership.HandOverTo)
	group.Go(registrar.Run)
	group.Go(c.Membership.Run)
	group.Go(c.Eviction.Run)
	group.Go(func() { c.Hits.run(group.Ctx) })
	group.Go(func() { c.Writer.arrivals.run(group.Ctx) })
	group.Go(func() { dir.Watch(group) })
	return c, nil
}

// Stopped is closed when the node cannot go on; [Cluster.Err] says why.
func (c *Cluster) Stopped() <-chan struct{} { return c.group.Ctx.Done() }

// Err returns why the node has stopped, or nil.
func (c *Cluster) Err() error { return context.Cause(c.group.Ctx) }

// Close stops the node's work and closes its folder.
func (c *Cluster) Close() error {
	c.group.Stop(nil)
	c.group.Wait()
	c.Raft.Close()
	c.Net.Close()
	return c.Dir.Close()
}
