package cluster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// A node meets a filling disk in three stages, and leaves each by itself when there is room.
//
//  1. Below --min-free, here or on so many voters that the rest are no quorum, it
//     refuses the commands that add data. A leader hands over to a node with room.
//  2. With no byte free, the log draws on the reserve file, and the store keeps its changes
//     in memory. Elections and deletions still commit. The log bounds that memory.
//  3. With the reserve spent, a write to the log fails. Raft is then stopped, which to
//     the cluster is a crash: only entries that were never acknowledged are dropped.
//     The store stays open for reads, and Raft starts again from the files.

const (
	spaceCheckEvery = 500 * time.Millisecond
	// electionRoom is the space in the log that no client may use, so that a lone node can start and serve reads.
	electionRoom = 32 << 10
	// deletionRoom is the space in the log that reads may not use for their holds, so that an operator can free space.
	deletionRoom = 512 << 10
	// shortLog is how much of its log a node keeps while it is short of space.
	shortLog = 1 << 20
)

// space is what a node knows of the room on its disk and on the voters'.
type space struct {
	room   call[nothing, nothing]
	unused call[[]artifact.Digest, storeapi.Unused]

	suspended  sharedError // set while Raft is stopped
	unwritable sharedError // set while deleted files cannot be written again
	noQuorum   sharedError // set while too few voters have room
}

type sharedError struct{ err atomic.Pointer[error] }

func (e *sharedError) set(err error) { e.err.Store(&err) }

func (e *sharedError) get() error {
	if err := e.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *space) init(c *Cluster) {
	s.room = newCall(c, "room", func(context.Context, nothing) (nothing, error) { return nothing{}, c.room() })
	s.unused = newCall(c, "unused", c.unused)
}

// admit refuses a command that there is no room for.
func (c *Cluster) admit(command raftcmd.Command, payload storeapi.Payload) error {
	needed := int64(electionRoom)
	if _, isHold := command.(*raftcmd.Hold); isHold {
		needed = deletionRoom
	}
	if err := c.logRoom(needed); err != nil || !addsData(command) {
		return err
	}
	if len(payload.Files) == 0 { // staged files have taken their space already
		if err := c.room(); err != nil {
			return err
		}
	}
	return c.space.noQuorum.get()
}

// addsData tells the commands of a cache's daily work from those that free space or are an operator's.
func addsData(command raftcmd.Command) bool {
	switch c := command.(type) {
	case *raftcmd.PutObject, *raftcmd.SetObject, *raftcmd.Publish, *raftcmd.Touch:
		return true
	case *raftcmd.Claim:
		return !c.Release
	}
	return false
}

// logRoom refuses unless this node's log can take the needed bytes.
func (c *Cluster) logRoom(needed int64) error {
	if err := errors.Join(c.space.suspended.get(), c.space.unwritable.get()); err != nil || !c.reserve.Short() {
		return err
	}
	free, _, err := disk.Space(c.config.Dir)
	if err == nil && free+c.reserve.Size()+c.log.Preallocated() < needed {
		return artifact.Refuse(artifact.NoSpace, "the disk of node %s is full, and its reserve is spent; free some space on it", c.ID())
	}
	return nil
}

// room refuses if this node is short of space.
func (c *Cluster) room() error {
	if err := c.logRoom(electionRoom); err != nil {
		return err
	}
	if c.reserve.Short() {
		return artifact.Refuse(artifact.NoSpace, "the disk of node %s is full; delete objects, run gc, or free some space on it", c.ID())
	}
	return c.store.Room(1)
}

// watchSpace refills the reserve, and frees what it can while this node is short of space.
func (c *Cluster) watchSpace() {
	var wasShort bool
	var due time.Time
	for pause(c.ctx, spaceCheckEvery) {
		_ = c.reserve.Fill() // room reports it
		err := c.room()
		short := errors.Is(err, artifact.NoSpace)
		if short && !wasShort {
			c.logger.Warn("refusing uploads", "reason", err)
		} else if wasShort && !short {
			c.logger.Info("the disk has room again")
		}
		if wasShort = short; short && time.Now().After(due) {
			began := time.Now()
			if err := c.freeSpace(); err != nil {
				c.logger.Debug("no space was freed", "error", err)
			}
			due = time.Now().Add(min(max(2*time.Second, 20*time.Since(began)), time.Minute)) // it visits every file
		}
	}
}

func (c *Cluster) freeSpace() error {
	if c.space.suspended.get() != nil {
		return c.store.DropUnused(c.askUnused)
	}
	if err := c.Sync(c.ctx); err != nil {
		return errors.Join(err, c.store.DropUnused(c.askUnused))
	}
	return errors.Join(c.store.Sweep(), c.shortenLog())
}

// shortenLog drops all but the newest entries. A follower that needs older ones is sent a snapshot.
func (c *Cluster) shortenLog() error {
	if c.log.Size() < 2*shortLog {
		return nil
	}
	if err := c.store.Flush(); err != nil { // Raft would log each failure
		return err
	}
	run := c.raft()
	config := run.ReloadableConfig()
	config.TrailingLogs = max(c.log.Fitting(shortLog), 1)
	if err := run.ReloadConfig(config); err != nil {
		return err
	}
	return run.await(c.ctx, func() error { return run.Snapshot().Error() })
}

// askUnused lets a node learn of the deletions that it has no room to receive.
func (c *Cluster) askUnused(digests []artifact.Digest) (latest storeapi.Unused, _ error) {
	for _, r := range c.space.unused.atEach(c.ctx, c.others(c.members()), digests) {
		if r.err == nil && r.out.Index > latest.Index {
			latest = r.out
		}
	}
	return latest, c.ctx.Err()
}

func (c *Cluster) unused(_ context.Context, digests []artifact.Digest) (storeapi.Unused, error) {
	index := c.store.Index() // the view is no older
	return storeapi.Read(c.store, func(v storeapi.View) (storeapi.Unused, error) {
		return storeapi.Unused{Index: index, Digests: slices.DeleteFunc(slices.Clone(digests), func(digest artifact.Digest) bool {
			_, err := v.Blob(digest)
			return err == nil
		})}, nil
	})
}

// watchVoters asks the voters whether they have room, and moves the leadership to one that has.
func (c *Cluster) watchVoters() {
	for pause(c.ctx, spaceCheckEvery) {
		voters := c.voters()
		if len(c.others(voters)) == 0 {
			c.space.noQuorum.set(nil)
			continue
		}
		ctx, cancel := context.WithTimeout(c.ctx, surveyWait)
		replies := c.space.room.atEach(ctx, voters, nothing{})
		cancel()
		var roomy []member
		var refusal error
		for _, r := range replies {
			if errors.Is(r.err, artifact.NoSpace) {
				refusal = artifact.Refuse(artifact.NoSpace, "too few voters have room; node %s says: %v", r.name(), r.err)
			} else if r.err == nil || c.Version() < storeapi.Version2 { // a node of version 1 cannot say
				roomy = append(roomy, r.member)
			}
		}
		if len(roomy) >= majority(voters) {
			refusal = nil
		}
		c.space.noQuorum.set(refusal)
		if len(roomy) >= majority(voters) && c.isLeader() && errors.Is(c.room(), artifact.NoSpace) {
			c.handOverTo(c.others(roomy))
		}
	}
}

// handOverTo makes one try.
func (c *Cluster) handOverTo(candidates []member) {
	ctx, cancel := context.WithTimeout(c.ctx, quorumWait)
	defer cancel()
	if heir, err := c.firstCaughtUp(ctx, candidates); err == nil {
		c.logger.Warn("handing over the leadership, for lack of space", "to", heir.name())
		_ = c.raft().transferTo(ctx, heir)
	}
}
