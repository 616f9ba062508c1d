package cluster

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	upkeepEvery = 100 * time.Millisecond
	touchEvery  = 2 * time.Second
	sweepEvery  = 10 * time.Minute

	maxReads   = 1 << 15 // that a node remembers between two visits of the leader
	touchBatch = 1024
	scrubRate  = 32 << 20 // bytes a second
)

// reads are the items that this node has served since the leader last asked.
type reads struct {
	mu    sync.Mutex
	items map[storeapi.Item]artifact.Revision
}

func (r *reads) note(item storeapi.Item, revision artifact.Revision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.items == nil {
		r.items = map[storeapi.Item]artifact.Revision{}
	}
	if _, known := r.items[item]; known || len(r.items) < maxReads {
		r.items[item] = revision
	}
}

func (c *Cluster) takeReads(context.Context, nothing) (items map[storeapi.Item]artifact.Revision, _ error) {
	c.reads.mu.Lock()
	defer c.reads.mu.Unlock()
	items, c.reads.items = c.reads.items, nil
	return items, nil
}

// keepHouse prunes and evicts while this node leads.
func (c *Cluster) keepHouse() {
	var touched time.Time
	for pause(c.ctx, upkeepEvery) {
		if !c.isLeader() {
			continue
		}
		c.repeat(&raftcmd.EndHolds{}, func(v storeapi.View) bool { return v.HoldsEnded(time.Now()) })
		limit := c.config.MaxSize
		evictable := func(v storeapi.View) bool { return limit > 0 && v.Evictable(limit) }
		if limit > 0 && (c.holds(evictable) || time.Since(touched) > touchEvery) {
			c.touch() // always first, or what was read lately would be evicted as unused
			touched = time.Now()
			c.counts.evictions.Add(c.repeat(&raftcmd.Evict{Limit: limit}, evictable))
		}
		c.repeat(&raftcmd.Prune{}, func(v storeapi.View) bool { return v.Prunable(time.Now()) })
	}
}

func (c *Cluster) holds(condition func(storeapi.View) bool) bool {
	holds, _ := storeapi.Read(c.store, func(v storeapi.View) (bool, error) { return condition(v), nil })
	return holds
}

// repeat writes a command a few times, or until it is no longer needed. It sums the counts that come back.
func (c *Cluster) repeat(command raftcmd.Command, needed func(storeapi.View) bool) (total int64) {
	for i := 0; i < 16 && c.isLeader() && c.holds(needed); i++ {
		var count int64
		if err := c.write(c.ctx, command, &count); err != nil {
			c.logger.Debug("upkeep failed", "error", err)
			break
		}
		total += count
	}
	return total
}

// touch gathers every node's reads into the replicated order of use.
func (c *Cluster) touch() {
	ctx, cancel := context.WithTimeout(c.ctx, electionTimeout)
	defer cancel()
	latest := map[storeapi.Item]artifact.Revision{}
	for _, r := range c.calls.reads.atEach(ctx, c.members(), nothing{}) {
		for item, revision := range r.out {
			latest[item] = max(latest[item], revision)
		}
	}
	for items := range slices.Chunk(slices.Sorted(maps.Keys(latest)), touchBatch) {
		touch := &raftcmd.Touch{Reads: map[storeapi.Item]artifact.Revision{}}
		for _, item := range items {
			touch.Reads[item] = latest[item]
		}
		if c.write(c.ctx, touch, nil) != nil {
			return
		}
	}
}

// sending tracks the snapshots on their way to followers.
type sending struct {
	mu     sync.Mutex
	active int
	ended  time.Time
}

func (s *sending) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active++
}

func (s *sending) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.ended = s.active-1, time.Now()
}

func (s *sending) lately() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active > 0 || time.Since(s.ended) < 30*time.Second
}

// trimLog bounds the log in bytes; Raft would count entries.
func (c *Cluster) trimLog() {
	for pause(c.ctx, upkeepEvery) {
		limit := c.config.LogSize
		if c.sending.lately() {
			limit *= 16 // or the follower would need another snapshot as soon as it had this one
		}
		if c.log.Size() < limit {
			continue
		}
		run := c.raft()
		config := run.ReloadableConfig()
		config.TrailingLogs = max(c.log.Fitting(limit/2), 1)
		err := run.ReloadConfig(config)
		if err == nil {
			err = run.await(c.ctx, func() error { return run.Snapshot().Error() })
		}
		if err != nil {
			c.logger.Debug("the log was not trimmed", "error", err)
		}
	}
}

// scrub looks for leftover files often, and for damage at the configured interval.
func (c *Cluster) scrub() {
	interval := c.config.ScrubInterval
	// A random start spreads the nodes' scrubs out, and lets one that restarts often have some.
	due := time.Now().Add(rand.N(max(interval, 1)))
	for wait := sweepEvery; ; {
		if interval > 0 {
			wait = min(sweepEvery, time.Until(due))
		}
		if !pause(c.ctx, wait) {
			return
		}
		if c.Sync(c.ctx) == nil {
			if err := c.store.Sweep(); err != nil {
				c.logger.Warn("leftover files could not be deleted", "error", err)
			}
		}
		if interval == 0 || time.Now().Before(due) {
			continue
		}
		var owed int64
		report, err := c.store.Scrub(c.ctx, storeapi.Scrub{Fetch: c.fetch, Pace: func(bytes int64) {
			if owed += bytes; owed > scrubRate/16 {
				pause(c.ctx, time.Duration(float64(owed)/scrubRate*float64(time.Second)))
				owed = 0
			}
		}})
		if err == nil && report.Repaired+len(report.Problems) > 0 {
			c.logger.Warn("the scrub found damage", "repaired", report.Repaired, "problems", report.Problems)
		}
		due = time.Now().Add(interval)
	}
}
