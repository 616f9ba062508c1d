package cluster

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/lookups"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/system/version"
)

// surveyWait is how long a member has to give its vitals.
const surveyWait = time.Second

// counts is what this node has seen since it started.
type counts struct {
	lookups            lookups.Counts
	evictions, fetches atomic.Int64
}

// Lookups returns this node's counts of hits and misses.
func (c *Cluster) Lookups() *lookups.Counts { return &c.counts.lookups }

// Vitals describe one node. Reading them needs no quorum.
type Vitals struct {
	artifact.Node
	Reachable bool   `json:"reachable"` // if not, only the Node's ID, Address, Role and Problem are set
	Version   string `json:"version"`
	Ready     bool   `json:"ready"`
	HasLeader bool   `json:"has_leader"`
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Lag       uint64 `json:"lag"` // log entries behind the node that made the survey

	Usage     artifact.Usage `json:"usage"`
	MaxSize   int64          `json:"max_size"`
	LogSize   int64          `json:"log_size"`
	DiskFree  int64          `json:"disk_free"`
	DiskTotal int64          `json:"disk_total"`
	Lacking   int            `json:"lacking"` // blobs

	Lookups   []artifact.Tally `json:"lookups"`
	Evictions int64            `json:"evictions"`
	Fetches   int64            `json:"fetches"`
	Repairs   int64            `json:"repairs"`
}

// Vitals describes this node.
func (c *Cluster) Vitals() Vitals {
	v := Vitals{
		Node:      artifact.Node{ID: c.ID(), Address: c.config.Address, Role: "follower"},
		Reachable: true, Version: version.String(), Term: c.raft().CurrentTerm(), Index: c.store.Index(),
		MaxSize: c.config.MaxSize, LogSize: c.log.Size(),
		Lookups: c.counts.lookups.Totals(), Evictions: c.counts.evictions.Load(), Fetches: c.counts.fetches.Load(), Repairs: c.store.Repairs(),
	}
	if self, _ := find(c.members(), c.self().ID); c.isLeader() {
		v.Role = "leader"
	} else if !self.Voter {
		v.Role = "replica"
	}
	_, v.HasLeader = c.leader()
	status, errStatus := c.store.Status()
	lacking, _, errLacking := c.store.Lacking()
	v.Revision, v.Usage, v.Lacking = status.Revision, status.Usage, len(lacking)
	v.DiskFree, v.DiskTotal, _ = disk.Space(c.config.Dir) // Room reports a failure
	errReady := c.Ready()
	v.Ready = errReady == nil
	for _, problem := range []error{errLacking, errReady, c.room(), errStatus} {
		if problem != nil {
			v.Problem = problem.Error()
		}
	}
	return v
}

func (c *Cluster) vitals(context.Context, nothing) (Vitals, error) { return c.Vitals(), nil }

// Survey asks every member for its vitals, and sorts them by ID.
func (c *Cluster) Survey(ctx context.Context) []Vitals {
	members, index := c.members(), c.store.Index()
	if _, isMember := find(members, c.self().ID); !isMember {
		return []Vitals{c.Vitals()}
	}
	ctx, cancel := context.WithTimeout(ctx, surveyWait)
	defer cancel()
	var all []Vitals
	for _, r := range c.calls.vitals.atEach(ctx, members, nothing{}) {
		v := r.out
		if v.Lag = index - min(index, v.Index); r.err != nil {
			v = Vitals{Node: artifact.Node{ID: r.name(), Address: r.Address, Role: "follower", Problem: r.err.Error()}}
			if !r.Voter {
				v.Role = "replica"
			}
		}
		all = append(all, v)
	}
	slices.SortFunc(all, func(a, b Vitals) int { return strings.Compare(a.ID, b.ID) })
	return all
}
