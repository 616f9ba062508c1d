package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/cluster/blobs"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/space"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/cluster/tier"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Writer commits commands. It checks that there is room and that the cluster's version allows
// the command, copies its blobs to a quorum or to the bucket, and then takes it through the log.
type Writer struct {
	group    *tasks.Group
	store    storeapi.Store
	raft     *consensus.Node
	blobs    *blobs.Replicator
	tier     *tier.Tier
	space    *space.Monitor
	arrivals *arrivals
}

// Write commits a command and decodes its value into result, which may be nil.
// A request is applied once, however often it is written.
func (w *Writer) Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error) {
	done, err := w.commit(ctx, request, command, payload)
	if err != nil {
		return 0, err
	}
	return done.Revision, done.Result(result)
}

// Do is Write for the node's own commands.
func (w *Writer) Do(ctx context.Context, command raftcmd.Command, result any) error {
	_, err := w.Write(ctx, storeapi.NewID(), command, storeapi.Payload{}, result)
	return err
}

func (w *Writer) commit(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload) (done consensus.Applied, err error) {
	arrived := w.arrivals.period() // dates the request, so that it is applied at most once
	if err := w.admit(ctx, command, payload); err != nil {
		return done, storeapi.NotAppliedError{Err: err}
	}
	if w.store.Version() < storeapi.Latest {
		command = w.dropOriginsIfOld(ctx, command)
		if len(payload.Lists) > 0 && !w.reachesSoon(ctx, storeapi.Version2) {
			payload.Lists = nil // none has sources, since the store has no list to find any by
		}
		needs := raftcmd.Needs(command)
		if !storeapi.ScopesOf(ctx).IsDefault() {
			needs = max(needs, storeapi.Version2)
		}
		if err := w.raft.RequireVersion(ctx, needs); err != nil {
			return done, storeapi.NotAppliedError{Err: err}
		}
	}
	logEntry, err := raftcmd.Encode(request, command, payload)
	if err != nil {
		return done, err
	}
	logEntry = raftcmd.WithScopes(raftcmd.WithActor(logEntry, command, access.Actor(ctx)), storeapi.ScopesOf(ctx))
	if err := ctx.Err(); err != nil { // the client has gone, perhaps to another node
		return done, storeapi.NotAppliedError{Err: err}
	}
	for proposed := false; ; proposed = true {
		copies, err := w.replicate(ctx, request, &arrived, payload)
		if err == nil {
			logEntry = raftcmd.WithArrival(raftcmd.WithPlacements(logEntry, copies.placed), arrived, w.store.Version())
			done, err = w.raft.Commit(ctx, logEntry, copies.holders)
		} else if !proposed { // otherwise an earlier try may have committed
			err = storeapi.NotAppliedError{Err: err}
		}
		copies.release()
		if err != nil || !done.BlobsLackQuorum && !copies.wereRefused(done.Refusal) {
			return done, err
		}
		if err := w.raft.Sync(ctx); err != nil { // to learn who the voters are, or what the bucket has
			return done, err
		}
	}
}

func (w *Writer) admit(ctx context.Context, command raftcmd.Command, payload storeapi.Payload) error {
	if restore, isRestore := command.(*raftcmd.Restore); space.AddsData(command) || isRestore && !restore.SavedIndex {
		if err := w.tier.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return w.space.Admit(command, payload)
}

// upgradeWait is how long a write waits for a version that can store all that it brings. A new cluster needs a moment.
const upgradeWait = time.Second

func (w *Writer) reachesSoon(ctx context.Context, version storeapi.Version) bool {
	ctx, cancel := context.WithTimeout(ctx, upgradeWait)
	defer cancel()
	return w.raft.RequireVersion(ctx, version) == nil
}

// dropOriginsIfOld lets a job publish to a cluster that cannot store origins yet.
func (w *Writer) dropOriginsIfOld(ctx context.Context, command raftcmd.Command) raftcmd.Command {
	if publish, isPublish := command.(*raftcmd.Publish); isPublish && !w.reachesSoon(ctx, raftcmd.Needs(publish)) {
		return publish.WithoutOrigins()
	}
	return command
}

// fileCopies says where the files of a request have been made durable: on some members, or in the bucket.
type fileCopies struct {
	holders []string
	placed  []storeapi.Placement
	release func() // to call once the proposal has ended
}

// wereRefused reports whether a change was refused only for placements that are outdated.
func (c *fileCopies) wereRefused(refusal *artifact.Refusal) bool {
	isUnplaced := func(blob artifact.Blob) bool {
		return !slices.ContainsFunc(c.placed, func(p storeapi.Placement) bool { return p.Blob() == blob })
	}
	return refusal != nil && refusal.Reason == artifact.MissingBlobs && !slices.ContainsFunc(refusal.Missing, isUnplaced)
}

// replicate copies the files of a request to a quorum or to the bucket. It keeps renewing the period in
// which the request arrived, since copying large blobs can take longer than one.
func (w *Writer) replicate(ctx context.Context, request storeapi.ID, arrived *storeapi.Period, payload storeapi.Payload) (copies fileCopies, err error) {
	copies.release = func() {}
	if len(payload.Files) == 0 {
		return copies, nil
	}
	var renewing sync.WaitGroup
	defer renewing.Wait()
	copying, done := context.WithCancel(ctx)
	defer done()
	renewing.Go(func() {
		for tasks.Sleep(copying, time.Second) {
			*arrived = w.store.Renew(request, *arrived)
		}
	})
	if w.tier.Attached() {
		copies.placed, copies.release, err = w.tier.Upload(ctx, payload)
	} else {
		copies.holders, err = w.blobs.Replicate(ctx, payload)
	}
	return copies, err
}

// Claim asks for, renews or releases a compile lease. A claim that would change
// nothing, as a waiter's does, is answered by a read.
//
// The read uses this node's clock and a write the leader's. If they differ, the
// worst outcome is a needless write, or a takeover that comes some seconds late.
func (w *Writer) Claim(ctx context.Context, request storeapi.ID, claim artifact.Claim) (lease artifact.Lease, err error) {
	if !claim.Renew && !claim.Release {
		var writes bool
		err := w.raft.View(ctx, func(v storeapi.View) error {
			lease, writes = v.Through(storeapi.ScopesOf(ctx)).PeekClaim(&claim, time.Now())
			return nil
		})
		if err != nil || !writes {
			return lease, err
		}
	}
	var written artifact.Lease
	_, err = w.Write(ctx, request, &raftcmd.Claim{Claim: claim}, storeapi.Payload{}, &written)
	return written, err
}

// audit records something that has been done, but that is no change to the store.
func (w *Writer) audit(ctx context.Context, action, subject string) {
	if err := w.Do(context.WithoutCancel(ctx), &raftcmd.Note{Action: action, Subject: subject}, nil); err != nil {
		w.group.Logger.Warn("missing from the audit log", "action", action, "subject", subject, "error", err)
	}
}
