package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/bucket"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A cluster attaches itself to a bucket once every member has been started with the same --s3.
// Until then it works as one without a bucket, so an existing cluster can move one node at a time.
// A node with --s3 takes no writes before it knows which of the two holds, or while the
// prefix has another cluster's claim, since the store must stay empty to be rebuilt from there.

// retryEvery is how often a node tries again while the bucket is down, or a member lacks --s3.
const retryEvery = time.Second

// CheckAtStart names what is wrong with the node's settings. A bucket that is merely down does not keep it from starting.
func (t *Tier) CheckAtStart() error {
	if t.client == nil {
		return t.CheckConfigured()
	}
	ctx := t.Group.Ctx
	top, err := t.topClaims(ctx)
	if err == nil && t.holdsClaim() {
		err = t.checkClaim(top)
	} else if err == nil {
		err = t.tryWriting(ctx)
	}
	if errors.Is(err, bucket.ErrMisconfigured) || isForeign(err) {
		return err
	}
	t.unattached.Set(artifact.Refuse(artifact.Unavailable, "node %s has yet to attach itself to %s", t.Net.Name(), t.client))
	t.setDown(err)
	return nil
}

// tryWriting returns an error if the credentials may not write or delete. Any other failure may pass.
func (t *Tier) tryWriting(ctx context.Context) error {
	err := t.put(ctx, writeTestKey, nil)
	if err == nil {
		err = t.client.Delete(ctx, writeTestKey)
	}
	if errors.Is(err, bucket.ErrMisconfigured) {
		return fmt.Errorf("writing and deleting an object: %w", err)
	}
	return nil
}

// CheckConfigured refuses if the cluster has a bucket and this node was started without it.
func (t *Tier) CheckConfigured() error {
	if state := t.Store.Bucket(); t.client == nil && state.Attached() {
		return fmt.Errorf("the cluster keeps its blobs in a bucket; start node %s with --s3 %s", t.Net.Name(), state.URL)
	}
	return nil
}

func (t *Tier) stopOnceAttached() {
	for tasks.Sleep(t.Group.Ctx, retryEvery) {
		if err := t.CheckConfigured(); err != nil {
			t.Group.Stop(err)
		}
	}
}

// Ready returns nil if the tier lets the node take writes.
func (t *Tier) Ready() error {
	if t.client == nil {
		return nil
	}
	state := t.Store.Bucket()
	if err := t.unattached.Err(); err != nil && !t.isOwnAttachment(state) {
		return cmp.Or(t.down.Err(), err)
	}
	if state.Recovering {
		return artifact.Refuse(artifact.Unavailable, "the cluster is being rebuilt from %s", t.client)
	}
	return nil
}

// AwaitReady gives a node that has just started a moment to become [Tier.Ready].
func (t *Tier) AwaitReady(ctx context.Context) error {
	for deadline := time.Now().Add(peer.QuorumWait); ; {
		if err := t.Ready(); err == nil || time.Now().After(deadline) || !tasks.Sleep(ctx, peer.RetryEvery) {
			return err
		}
	}
}

// holdsClaim reports whether the state is attached under this cluster's ID, to this node's --s3.
func (t *Tier) holdsClaim() bool { return t.isOwnAttachment(t.Store.Bucket()) }

func (t *Tier) isOwnAttachment(state storeapi.Bucket) bool {
	return state.Cluster == t.ClusterID() && state.URL == t.client.String()
}

// tryAttach takes one step towards attaching the cluster, and says how long to wait before the next.
func (t *Tier) tryAttach(ctx context.Context) (wait time.Duration, _ error) {
	if err := t.Raft.Sync(ctx); err != nil || t.holdsClaim() {
		return peer.RetryEvery, nil // the node's membership reports why it has no leader
	}
	top, err := t.topClaims(ctx)
	if t.setDown(err); err != nil {
		return retryEvery, nil
	}
	if !slices.ContainsFunc(top, t.isOwn) {
		if err := t.checkMayClaim(ctx, top); err != nil {
			if t.Raft.Sync(ctx) == nil && t.holdsClaim() { // the leader was quicker
				return 0, nil
			}
			t.unattached.Set(artifact.Refuse(artifact.Unavailable, "%v", err))
			return 0, err
		}
	}
	if err := t.checkMembers(ctx); err != nil {
		if len(top) == 0 && !t.Store.Bucket().Attached() {
			if saved, err := t.savedIndexes(ctx); err == nil && len(saved) == 0 {
				t.unattached.Set(nil)
			}
		}
		return 0, err
	}
	if !t.Raft.IsLeader() {
		t.awaitAttachment(ctx)
		return 0, nil
	}
	err = t.attach(ctx, top)
	if err != nil && t.unattached.Err() != nil {
		t.unattached.Set(artifact.Refuse(artifact.Unavailable, "node %s has yet to attach itself: %v", t.Net.Name(), err))
	}
	return 0, err
}

// awaitAttachment gives the leader a moment.
func (t *Tier) awaitAttachment(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, retryEvery)
	defer cancel()
	for !t.holdsClaim() && ctx.Err() == nil {
		tasks.Sleep(ctx, peer.RetryEvery)
	}
}

// checkMembers returns nil if every member has this node's --s3.
func (t *Tier) checkMembers(ctx context.Context) error {
	for _, r := range t.activityCall.AtEach(ctx, t.Raft.Members(), peer.None{}) {
		if r.Out.URL != t.client.String() {
			return fmt.Errorf("node %s does not answer, or was not started with --s3 %s", r.Name(), t.client)
		}
	}
	return t.Raft.RequireVersion(ctx, storeapi.Version2)
}

func (t *Tier) attach(ctx context.Context, top []claim) error {
	if now, err := t.topClaims(ctx); err != nil || !slices.Equal(now, top) { // another cluster has come meanwhile
		return err
	}
	saved, err := t.savedIndexes(ctx)
	if err != nil {
		return err
	}
	own, err := t.newClaim(ctx, top, saved)
	if err != nil {
		return err
	}
	state := t.Store.Bucket()
	a := storeapi.Attachment{URL: t.client.String(), Cluster: own.cluster, Generation: own.generation}
	a.Recovering = state.Recovering || !state.Attached() && len(saved) > 0
	err = t.Writer.Do(ctx, &raftcmd.AttachBucket{Attachment: a}, nil)
	if errors.Is(err, artifact.Conflict) {
		return errors.Join(t.holdsForeignIndex(), t.client.Delete(ctx, own.key()))
	} else if err == nil {
		t.Group.Logger.Info("attached the cluster to its bucket", "bucket", a.URL)
	}
	return err
}
