// Package space keeps a node working while its disk fills.
//
// A node goes through three stages, and leaves each by itself when there is room.
//
//  1. Below --min-free, here or on so many voters that the rest are no quorum, it
//     refuses the commands that add data. A leader hands over to a node with room.
//  2. With no byte free, the log draws on the reserve file, and the store keeps its changes
//     in memory. Elections and deletions still commit. The log bounds that memory.
//  3. With the reserve spent, a write to the log fails. Raft is then stopped, which to
//     the cluster is a crash: only entries that were never acknowledged are dropped.
//     The store stays open for reads, and Raft starts again from the files.
package space

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	checkEvery = 500 * time.Millisecond
	// electionRoom is the space in the log that no client may use, so that a lone node can start and serve reads.
	electionRoom = 32 << 10
	// deletionRoom is the space in the log that reads may not use for their holds, so that an operator can free space.
	deletionRoom = 512 << 10
	// shortLog is how much of its log a node keeps while it is short of space.
	shortLog = 1 << 20
)

// Raft is what a Monitor needs of the replicated log.
type Raft interface {
	Members() []peer.Member
	Voters() []peer.Member
	IsLeader() bool
	Sync(context.Context) error
	Suspended() error
	TrimLog(keep int64) error
}

// A Monitor knows of the room on this node's disk and on the voters'.
type Monitor struct {
	group *tasks.Group
	net   *peer.Network
	dir   *datadir.Dir
	raft  Raft

	roomCall   peer.Call[peer.None, peer.None]
	unusedCall peer.Call[[]artifact.Digest, storeapi.Unused]
	noQuorum   tasks.Condition // set while too few voters have room
}

// New returns a monitor that has yet to be started.
func New(group *tasks.Group, net *peer.Network, dir *datadir.Dir, raft Raft) *Monitor {
	s := &Monitor{group: group, net: net, dir: dir, raft: raft}
	s.roomCall = peer.NewCall(net, "room", func(context.Context, peer.None) (peer.None, error) { return peer.None{}, s.CheckSpace() })
	s.unusedCall = peer.NewCall(net, "unused", s.unused)
	return s
}

// Start starts the background work. A leader that is short of space calls handOver with the voters that are not.
func (s *Monitor) Start(handOver func([]peer.Member)) {
	s.group.Go(s.watchSpace)
	s.group.Go(func() { s.watchVoters(handOver) })
}

// Admit refuses a command that there is no room for.
func (s *Monitor) Admit(command raftcmd.Command, payload storeapi.Payload) error {
	needed := int64(electionRoom)
	if _, isHold := command.(*raftcmd.Hold); isHold {
		needed = deletionRoom
	}
	if err := s.logRoom(needed); err != nil || !AddsData(command) {
		return err
	}
	if len(payload.Files) == 0 { // staged files have taken their space already
		if err := s.CheckSpace(); err != nil {
			return err
		}
	}
	return s.noQuorum.Err()
}

// AddsData tells the commands of a cache's daily work from those that free space or are an operator's.
func AddsData(command raftcmd.Command) bool {
	switch command := command.(type) {
	case *raftcmd.PutObject, *raftcmd.SetObject, *raftcmd.Publish, *raftcmd.Sign, *raftcmd.Touch, *raftcmd.CountHits:
		return true
	case *raftcmd.Claim:
		return !command.Release
	}
	return false
}

// logRoom refuses unless this node's log can take the needed bytes.
func (s *Monitor) logRoom(needed int64) error {
	if err := errors.Join(s.raft.Suspended(), s.dir.Unwritable.Err()); err != nil || !s.dir.Reserve.Depleted() {
		return err
	}
	free, _, err := disk.Space(s.dir.Path)
	if err == nil && free+s.dir.Reserve.Size()+s.dir.Log.Preallocated() < needed {
		return artifact.Refuse(artifact.NoSpace, "the disk of node %s is full, and its reserve is spent; free some space on it", s.net.Name())
	}
	return nil
}

// CheckSpace refuses if this node is short of space.
func (s *Monitor) CheckSpace() error {
	if err := s.logRoom(electionRoom); err != nil {
		return err
	}
	if s.dir.Reserve.Depleted() {
		return artifact.Refuse(artifact.NoSpace, "the disk of node %s is full; delete objects, run gc, or free some space on it", s.net.Name())
	}
	return s.dir.Store.CheckSpace(1)
}

// watchSpace refills the reserve, and frees what it can while this node is short of space.
func (s *Monitor) watchSpace() {
	var wasShort bool
	var due time.Time
	for tasks.Sleep(s.group.Ctx, checkEvery) {
		_ = s.dir.Reserve.Fill() // CheckSpace reports it
		err := s.CheckSpace()
		short := errors.Is(err, artifact.NoSpace)
		if short && !wasShort {
			s.group.Logger.Warn("refusing uploads", "reason", err)
		} else if wasShort && !short {
			s.group.Logger.Info("the disk has room again")
		}
		wasShort = short
		if short && time.Now().After(due) {
			began := time.Now()
			if err := s.freeSpace(); err != nil {
				s.group.Logger.Debug("no space was freed", "error", err)
			}
			due = time.Now().Add(min(max(2*time.Second, 20*time.Since(began)), time.Minute)) // it visits every file
		}
	}
}

func (s *Monitor) freeSpace() error {
	if s.raft.Suspended() != nil {
		return s.dir.Store.DropUnused(s.askUnused)
	}
	if err := s.raft.Sync(s.group.Ctx); err != nil {
		return errors.Join(err, s.dir.Store.DropUnused(s.askUnused))
	}
	return errors.Join(s.dir.Store.Sweep(), s.ShortenLog())
}

// ShortenLog drops all but the newest entries of the log.
func (s *Monitor) ShortenLog() error {
	if s.dir.Log.Size() < 2*shortLog {
		return nil
	}
	if err := s.dir.Store.Flush(); err != nil { // Raft would log each failure
		return err
	}
	return s.raft.TrimLog(shortLog)
}

// askUnused lets a node learn of the deletions that it has no room to receive.
func (s *Monitor) askUnused(digests []artifact.Digest) (latest storeapi.Unused, _ error) {
	for _, r := range s.unusedCall.AtEach(s.group.Ctx, s.net.Others(s.raft.Members()), digests) {
		if r.Err == nil && r.Out.Index > latest.Index {
			latest = r.Out
		}
	}
	return latest, s.group.Ctx.Err()
}

func (s *Monitor) unused(_ context.Context, digests []artifact.Digest) (storeapi.Unused, error) {
	index := s.dir.Store.Index() // the view is no older
	return storeapi.Read(s.dir.Store, func(v storeapi.View) (storeapi.Unused, error) {
		return storeapi.Unused{Index: index, Digests: slices.DeleteFunc(slices.Clone(digests), func(digest artifact.Digest) bool {
			_, err := v.Blob(digest)
			return err == nil
		})}, nil
	})
}

// watchVoters asks the voters whether they have room, and moves the leadership to one that has.
func (s *Monitor) watchVoters(handOver func([]peer.Member)) {
	for tasks.Sleep(s.group.Ctx, checkEvery) {
		voters := s.raft.Voters()
		if len(s.net.Others(voters)) == 0 {
			s.noQuorum.Set(nil)
			continue
		}
		ctx, cancel := context.WithTimeout(s.group.Ctx, peer.SurveyWait)
		replies := s.roomCall.AtEach(ctx, voters, peer.None{})
		cancel()
		var roomy []peer.Member
		var refusal error
		for _, r := range replies {
			if errors.Is(r.Err, artifact.NoSpace) {
				refusal = artifact.Refuse(artifact.NoSpace, "too few voters have room; node %s says: %v", r.Name(), r.Err)
			} else if r.Err == nil || s.dir.Store.Version() < storeapi.Version2 { // a node of version 1 cannot say
				roomy = append(roomy, r.Member)
			}
		}
		if len(roomy) >= peer.Majority(voters) {
			refusal = nil
		}
		s.noQuorum.Set(refusal)
		if len(roomy) >= peer.Majority(voters) && s.raft.IsLeader() && errors.Is(s.CheckSpace(), artifact.NoSpace) {
			handOver(s.net.Others(roomy))
		}
	}
}
