// Package eviction keeps a cluster within its --max-size and its quotas. It decides when to evict, and
// tells the store what has been used. What goes is picked in store/evict.go.
package eviction

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	maintainEvery = 100 * time.Millisecond
	touchEvery    = 2 * time.Second

	maxUses    = 1 << 15 // that a node remembers until the leader asks
	touchBatch = 1024
)

// Raft is what an Evictor needs of the replicated log.
type Raft interface {
	peer.Leadership
	Members() []peer.Member
	IsLeader() bool
	CheckLeader() error
}

// A Writer commits a command, and decodes its value into result, which may be nil.
type Writer interface {
	Do(ctx context.Context, command raftcmd.Command, result any) error
}

// Config says how much a store keeps.
type Config struct {
	MaxSize int64 // zero means no limit
	// MaxDatabase limits, in a cluster with a bucket, what stays in every node's database. Zero means no limit.
	MaxDatabase int64
	HoldTime    time.Duration // for which [Evictor.Hold] keeps objects from eviction
}

// An Evictor records what this node's clients use and, on the leader, evicts.
type Evictor struct {
	// Evicted counts the objects and entries that this node has evicted as leader.
	Evicted atomic.Int64

	group  *tasks.Group
	net    *peer.Network
	store  storeapi.Store
	raft   Raft
	writer Writer
	config Config

	mu          sync.Mutex
	uses        map[storeapi.Item]artifact.Revision // since the leader last collected them
	collectUses peer.Call[peer.None, map[storeapi.Item]artifact.Revision]

	askPolicy peer.Call[peer.None, holdPolicy]
	policy    atomic.Pointer[knownPolicy]
	warned    atomic.Int64 // when the limit on holds was last logged, in Unix minutes
}

// New returns an evictor, which does nothing until it is run.
func New(group *tasks.Group, net *peer.Network, store storeapi.Store, raft Raft, writer Writer, config Config) *Evictor {
	e := &Evictor{group: group, net: net, store: store, raft: raft, writer: writer, config: config}
	e.collectUses = peer.NewCall(net, "reads", e.serveCollectUses)
	own := holdPolicy{Time: config.HoldTime}
	if config.MaxSize > 0 || config.MaxDatabase > 0 {
		size := cmp.Or(config.MaxSize, math.MaxInt64)
		own.Limit = size - size/10 // the rest is for new uploads and other clients
	}
	e.policy.Store(&knownPolicy{holdPolicy: own})
	e.askPolicy = peer.NewCall(net, "hold-policy", func(context.Context, peer.None) (holdPolicy, error) { return own, nil })
	return e
}

// MaxSize returns this node's limit on the store's bytes, or 0.
func (e *Evictor) MaxSize() int64 { return e.config.MaxSize }

// NoteUse records that an item was read at a revision.
func (e *Evictor) NoteUse(item storeapi.Item, revision artifact.Revision) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.uses == nil {
		e.uses = map[storeapi.Item]artifact.Revision{}
	}
	if len(e.uses) >= maxUses {
		if _, known := e.uses[item]; !known {
			return
		}
	}
	e.uses[item] = revision
}

func (e *Evictor) serveCollectUses(context.Context, peer.None) (items map[storeapi.Item]artifact.Revision, _ error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	items, e.uses = e.uses, nil
	return items, nil
}

// Run prunes and evicts while this node leads.
func (e *Evictor) Run() {
	var touched time.Time
	for tasks.Sleep(e.group.Ctx, maintainEvery) {
		if !e.raft.IsLeader() {
			continue
		}
		e.repeat(&raftcmd.EndHolds{}, func(v storeapi.View) bool { return v.HoldsEnded(time.Now()) })
		limit, databaseLimit := e.config.MaxSize, e.config.MaxDatabase
		evictable := func(v storeapi.View) bool { return limit > 0 && v.Evictable(limit) }
		databaseEvictable := func(v storeapi.View) bool { return databaseLimit > 0 && v.DatabaseEvictable(databaseLimit) }
		needed := func(v storeapi.View) bool { return evictable(v) || databaseEvictable(v) || v.OverQuota() }
		limited := limit > 0 || databaseLimit > 0 || storeapi.Satisfies(e.store, storeapi.View.HasQuotas)
		if limited && (storeapi.Satisfies(e.store, needed) || time.Since(touched) > touchEvery) {
			e.touch() // always first, or what was read recently would be evicted as unused
			touched = time.Now()
			e.Evicted.Add(e.repeat(&raftcmd.EvictOverQuota{}, storeapi.View.OverQuota))
			e.Evicted.Add(e.repeat(&raftcmd.Evict{Limit: limit}, evictable))
			e.Evicted.Add(e.repeat(&raftcmd.EvictFromDatabase{Limit: databaseLimit}, databaseEvictable))
		}
		e.repeat(&raftcmd.Prune{}, func(v storeapi.View) bool { return v.Prunable(time.Now()) })
	}
}

// repeat writes a command a few times, or until it is no longer needed. It sums the counts that come back.
func (e *Evictor) repeat(command raftcmd.Command, needed func(storeapi.View) bool) (total int64) {
	for i := 0; i < 16 && e.raft.IsLeader() && storeapi.Satisfies(e.store, needed); i++ {
		var count int64
		if err := e.writer.Do(e.group.Ctx, command, &count); err != nil {
			e.group.Logger.Debug("maintenance failed", "error", err)
			break
		}
		total += count
	}
	return total
}

// touch gathers every node's uses into the replicated order of use.
func (e *Evictor) touch() {
	ctx, cancel := context.WithTimeout(e.group.Ctx, peer.ElectionTimeout)
	defer cancel()
	latest := map[storeapi.Item]artifact.Revision{}
	for _, r := range e.collectUses.AtEach(ctx, e.raft.Members(), peer.None{}) {
		for item, revision := range r.Out {
			latest[item] = max(latest[item], revision)
		}
	}
	for items := range slices.Chunk(slices.Sorted(maps.Keys(latest)), touchBatch) {
		touch := &raftcmd.Touch{Reads: map[storeapi.Item]artifact.Revision{}}
		for _, item := range items {
			touch.Reads[item] = latest[item]
		}
		if e.writer.Do(e.group.Ctx, touch, nil) != nil {
			return
		}
	}
}
