package tier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
)

// The leader keeps rewriting its claim, so that another cluster can tell whether it is alive.
//
// A cluster that runs on copies of the data folders has the same ID, and so the same claim. Each
// leader therefore reads the claim before it rewrites it, and nothing is deleted until it has found only
// its own writes there for a while. If another process keeps writing, the one that started later exits.

const (
	maxHeartbeat = 10 * time.Second
	// A cluster counts as gone once its claim has not changed for missedBeats heartbeats, and for minSilence.
	missedBeats = 3
	minSilence  = 3 * time.Second // longer than an election

	// rivalBeats is more heartbeats than a new leader finds of the one before: its last, and one that was delayed.
	rivalBeats = 3
)

// A processID is the time at which a node's process started, in Unix nanoseconds.
type processID int64

// A heartbeat is the content of a claim.
type heartbeat struct {
	Time    time.Time     `json:"time"`
	Period  time.Duration `json:"period_ns"`
	Voters  []string      `json:"voters"`
	Process processID     `json:"process"`
	// Sole says that no other process has written the claim lately.
	Sole bool `json:"sole"`
}

// A rival is the last other process whose heartbeat a leader has found in its claim.
type rival struct {
	leaderCtx           context.Context // of the leadership in which it was found
	last                heartbeat
	beats               int
	firstSeen, lastSeen time.Time
}

func (r *rival) note(leaderCtx context.Context, beat heartbeat) {
	if r.leaderCtx != leaderCtx || r.last.Process != beat.Process {
		*r = rival{leaderCtx: leaderCtx, firstSeen: time.Now()}
	}
	if !beat.Time.Equal(r.last.Time) {
		r.beats++
	}
	r.last, r.lastSeen = beat, time.Now()
}

func (r *rival) isRunning() bool {
	return r.beats >= rivalBeats && time.Since(r.firstSeen) > minSilence
}

// isSilent reports whether its next heartbeat is overdue.
func (r *rival) isSilent() bool { return time.Since(r.lastSeen) > min(r.last.Period, maxHeartbeat)*3/2 }

func (t *Tier) heartbeatPeriod() time.Duration { return min(maxHeartbeat, t.config.SaveInterval) }

func (t *Tier) voterNames() (names []string) {
	for _, m := range t.Raft.Voters() {
		names = append(names, m.Name())
	}
	slices.Sort(names)
	return names
}

func (t *Tier) writeClaim(ctx context.Context, c claim, sole bool) error {
	text, err := json.Marshal(heartbeat{time.Now().UTC(), t.heartbeatPeriod(), t.voterNames(), t.process, sole})
	if err != nil {
		return err
	}
	return t.put(ctx, c.key(), text)
}

func (t *Tier) readClaim(ctx context.Context, c claim) (beat heartbeat, err error) {
	var text bytes.Buffer
	if err := t.read(ctx, c.key(), &text); err != nil {
		return beat, err
	}
	_ = json.Unmarshal(text.Bytes(), &beat) // a damaged claim names no voters, so only --s3-take-over gets past it
	return beat, nil
}

// watchBucket attaches the cluster, and from then on checks that the bucket is up and still the cluster's.
func (t *Tier) watchBucket() {
	ctx := t.Group.Ctx
	unattached, unrenewed := warning{message: "the bucket is not in use yet"}, warning{message: "the claim on the bucket could not be renewed"}
	var other rival
	for ctx.Err() == nil {
		wait, err := t.heartbeatPeriod(), error(nil)
		if !t.holdsClaim() {
			wait, err = t.tryAttach(ctx)
			if !isForeign(err) && ctx.Err() == nil {
				unattached.log(t.Group.Logger, err)
			}
		} else if err = t.checkBucket(ctx); err == nil {
			err = t.renewClaim(&other)
			if !isForeign(err) && !errors.Is(err, context.Canceled) {
				t.unwritable.Set(err) // reads may still work
				unrenewed.log(t.Group.Logger, err)
			}
		}
		if isForeign(err) {
			t.Group.Stop(err)
		} else if err != nil {
			wait = min(retryEvery, t.heartbeatPeriod())
		}
		tasks.Sleep(ctx, min(wait, pollEvery)) // however many requests fail
		select {
		case <-time.After(wait - pollEvery):
		case <-t.check:
		case <-ctx.Done():
		}
	}
}

// checkBucket decides whether the bucket counts as down. It does if it lacks the claim, or what is uploaded might go to the wrong server.
func (t *Tier) checkBucket(ctx context.Context) error {
	top, err := t.topClaims(ctx)
	if err == nil {
		err = t.checkClaim(top)
		if errors.Is(err, artifact.Unavailable) && t.restoreClaim(ctx) {
			err = t.confirmClaim(ctx)
		}
	}
	if !isForeign(err) {
		t.setDown(err)
	}
	return err
}

func (t *Tier) setDown(err error) {
	switch wasDown := t.down.Err() != nil; {
	case t.Group.Ctx.Err() != nil:
		return
	case err != nil && !wasDown:
		t.Group.Logger.Warn("the bucket is down; serving only what is on the nodes' disks, and refusing large writes", "reason", err)
	case err == nil && wasDown:
		defer t.Group.Logger.Info("the bucket works again")
	case err != nil: // two checks in a row have failed, so clients should stop waiting
		err = &artifact.Refusal{Reason: artifact.Unavailable, Message: err.Error(), Lasting: true}
	}
	t.down.Set(err)
}

// restoreClaim writes a claim again that has been deleted, and reports whether it did. If another
// member still sees the claim, it has not been deleted, and this node is talking to the wrong server.
func (t *Tier) restoreClaim(ctx context.Context) bool {
	var lacking int
	for _, r := range t.seesClaimCall.AtEach(ctx, t.Raft.Members(), peer.None{}) {
		if r.Out {
			return false
		} else if r.Err == nil && r.Voter {
			lacking++
		}
	}
	if voters := t.Raft.Voters(); lacking < peer.Majority(voters) || t.writeClaim(ctx, t.attachedClaim(), false) != nil {
		return false
	}
	t.Group.Logger.Warn("the cluster's claim on the bucket was gone, and has been written again")
	return true
}

func (t *Tier) seesClaim(ctx context.Context, _ peer.None) (bool, error) {
	if t.client == nil {
		return false, t.available()
	}
	top, err := t.topClaims(ctx)
	return slices.Contains(top, t.attachedClaim()), err
}

// renewClaim rewrites the claim if this node leads.
func (t *Tier) renewClaim(other *rival) error {
	leaderCtx := t.Raft.LeaderContext()
	if !t.Raft.IsLeader() {
		return nil
	}
	return t.whileLeading(func(ctx context.Context) error {
		own := t.attachedClaim()
		beat, err := t.readClaim(ctx, own)
		if err != nil {
			return err
		}
		if beat.Process != t.process {
			other.note(leaderCtx, beat)
			// Sync shows a leader that has been replaced that its successor is no rival.
			if other.isRunning() && beat.Process < t.process && t.Raft.Sync(ctx) == nil && leaderCtx.Err() == nil {
				return t.foreign("is in use by a running cluster with the same ID, so these data folders are copies of its own; " +
					"to clone a cluster, restore a backup into one with another prefix")
			}
		}
		if err := t.writeClaim(ctx, own, beat.Process == t.process && other.isSilent()); err != nil {
			return fmt.Errorf("a write failed: %w", err)
		}
		return nil
	})
}

// awaitSoleUse returns nil once no other cluster can be using the prefix. Every deletion waits for it.
func (t *Tier) awaitSoleUse(ctx context.Context) error {
	for deadline := time.Now().Add((missedBeats + 1) * maxHeartbeat); ; {
		own := t.attachedClaim()
		top, err := t.topClaims(ctx)
		if err != nil {
			return err
		} else if err := t.checkClaim(top); err != nil {
			return err
		} else if len(top) > 1 {
			return artifact.Refuse(artifact.Conflict, "nothing is deleted from %s while two clusters claim it; stop the other, and delete every claim but %s", t.client, own.key())
		}
		beat, err := t.readClaim(ctx, own)
		if err != nil || beat.Sole && t.isMember(ctx, beat.Process) {
			return err
		}
		if time.Now().After(deadline) || !tasks.Sleep(ctx, min(retryEvery, t.heartbeatPeriod())) {
			return artifact.Refuse(artifact.Unavailable, "nothing is deleted from %s until the leader alone has renewed the claim for a while", t.client)
		}
	}
}

func (t *Tier) isMember(ctx context.Context, process processID) bool {
	return process == t.process || slices.ContainsFunc(t.activityCall.AtEach(ctx, t.Raft.Members(), peer.None{}), func(r peer.Reply[Activity]) bool {
		return r.Out.Process == process
	})
}
