package cluster

import (
	"runtime"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// awaitLog runs while Raft is stopped. If a full disk has failed the log, it waits for room and reopens it.
func (c *Cluster) awaitLog() error {
	_ = c.log.Sync() // a failure shows in Err
	err := c.log.Err()
	if !disk.IsFull(err) {
		return explain(err, c.config.Dir)
	}
	c.logger.Error("the disk is full: serving reads only, until there is room", "error", err)
	c.space.suspended.set(artifact.Refuse(artifact.NoSpace, "the disk of node %s is full, so it serves only reads; free some space on it", c.ID()))
	defer c.space.suspended.set(nil)
	c.leadership.changed()
	for disk.IsFull(err) && pause(c.ctx, 2*spaceCheckEvery) {
		if failure := c.store.Err(); failure != nil {
			return explain(failure, c.config.Dir)
		}
		// A follower would be sent the same entries at once. A lone voter needs room only to elect itself.
		if len(c.others(c.voters())) > 0 && c.reserve.Short() {
			continue
		}
		if err = c.log.Reopen(); err == nil {
			latest := c.snapshots.Latest()
			err = c.log.Rebase(latest.Index, latest.Term)
		}
	}
	return explain(err, c.config.Dir)
}

// haltingVotes ends Raft's main loop when a term cannot be saved, where Raft would panic.
// The log has failed by then, and so the node stops Raft.
type haltingVotes struct {
	*raftlog.Votes
	log *overlappedLog
}

func (v haltingVotes) SetUint64(key []byte, value uint64) error {
	err := v.Votes.SetUint64(key, value)
	if started := v.log.raft.Load() != nil; err != nil && started {
		runtime.Goexit()
	}
	return err
}
