package tier

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// A cluster claims a prefix by writing a claim and then listing them all. Of two that do so at once,
// at least one sees the other, and withdraws. That needs no conditional write, which some servers lack.

// A foreignError says that the prefix is not this cluster's to use. It stops the node.
type foreignError struct{ error }

func (t *Tier) foreign(format string, args ...any) error {
	return foreignError{fmt.Errorf("%s %s", t.client, fmt.Sprintf(format, args...))}
}

func isForeign(err error) bool { return errors.As(err, new(foreignError)) }

func (t *Tier) holdsForeignIndex() error {
	return t.foreign("holds the index of another cluster, and this cluster is not empty; give it a prefix of its own")
}

// topClaims returns the claims of the highest generation. There are several only while clusters contend.
func (t *Tier) topClaims(ctx context.Context) (top []claim, _ error) {
	keys, err := t.keys(ctx, claimsFolder)
	for _, key := range keys {
		if c, ok := parseClaim(key); ok && len(top) > 0 && c.generation == top[0].generation {
			top = append(top, c)
		} else if ok {
			top = []claim{c}
		}
	}
	return top, err
}

// isOwn reports whether a claim is this cluster's, and not one that it has left behind at an earlier --s3.
func (t *Tier) isOwn(c claim) bool {
	return c.cluster == t.ClusterID() && c.generation >= t.Store.Bucket().Generation
}

// newClaim claims a generation above the cluster's present one, and above all in the prefix.
func (t *Tier) newClaim(ctx context.Context, top []claim, savedIndexes []string) (claim, error) {
	present := t.Store.Bucket().Generation
	own := claim{present + 1, t.ClusterID()}
	if i := slices.IndexFunc(top, t.isOwn); i >= 0 && top[i].generation > present {
		own = top[i] // an earlier try wrote it
	} else if len(top) > 0 {
		own.generation = max(own.generation, top[0].generation+1)
	} else if len(savedIndexes) > 0 {
		generation, _ := parseIndexKey(savedIndexes[len(savedIndexes)-1])
		own.generation = max(own.generation, generation+1)
	}
	if err := disk.Step("bucket.claim", func() error { return t.writeClaim(ctx, own, true) }); err != nil {
		return own, err
	}
	top, err := t.topClaims(ctx)
	if err != nil || slices.Equal(top, []claim{own}) {
		return own, err
	}
	return own, errors.Join(t.foreign("is being claimed by another cluster at the same time; give each a prefix of its own"), t.client.Delete(ctx, own.key()))
}

// confirmClaim asks the bucket whether the prefix is still this cluster's.
func (t *Tier) confirmClaim(ctx context.Context) error {
	top, err := t.topClaims(ctx)
	if err != nil {
		return err
	} else if !t.holdsClaim() {
		return artifact.Refuse(artifact.Unavailable, "the cluster has yet to attach itself to %s", t.client)
	}
	return t.checkClaim(top)
}

// attachedClaim returns the claim under which the store is attached.
func (t *Tier) attachedClaim() claim {
	state := t.Store.Bucket()
	return claim{state.Generation, state.Cluster}
}

// checkClaim returns nil if the prefix is still that of a cluster that is attached to it.
func (t *Tier) checkClaim(top []claim) error {
	switch url := t.Store.Bucket().URL; {
	case slices.Contains(top, t.attachedClaim()):
		return nil
	case url != t.client.String():
		return t.foreign("is not where this cluster keeps its blobs, which is %s", url)
	case len(top) == 0 || top[0].cluster == t.ClusterID(): // see [Tier.restoreClaim]
		return artifact.Refuse(artifact.Unavailable, "the bucket %s lacks this cluster's claim; check that node %s has the right --s3-endpoint", t.client, t.Net.Name())
	}
	return t.foreign("has been taken over by cluster %s, so this cluster may no longer use it", top[0].cluster)
}

// checkMayClaim returns nil if this cluster may claim a prefix in which it has no claim.
// It refuses with [artifact.Unavailable] if that may yet come about, as nodes join.
func (t *Tier) checkMayClaim(ctx context.Context, top []claim) error {
	state := t.Store.Bucket()
	if state.Attached() { // `artifactd recover` has given the same state a new ID
		if err := t.checkClaim(top); isForeign(err) {
			return err
		} else if len(top) == 0 {
			return nil
		}
		return t.checkTakeOver(ctx, top[0])
	}
	saved, err := t.savedIndexes(ctx)
	if err != nil || len(top) == 0 && len(saved) == 0 {
		return err
	}
	status, err := t.Store.Status()
	switch isEmpty := status.Usage.Codes+status.Usage.Objects == 0; {
	case err != nil:
		return err
	case len(top) > 0 && isEmpty:
		return t.checkTakeOver(ctx, top[0])
	case len(top) > 0:
		return t.foreign("belongs to cluster %s; give this cluster a prefix of its own", top[0].cluster)
	case !isEmpty:
		return t.holdsForeignIndex()
	}
	// The claims have been deleted. A cluster that is running writes its own again, which [Tier.attach] then sees.
	t.waitForRenewals(ctx, t.heartbeatPeriod())
	return nil
}

// waitForRenewals waits until a cluster that is running must have renewed its claim.
func (t *Tier) waitForRenewals(ctx context.Context, period time.Duration) {
	wait := max(minSilence, missedBeats*min(period, maxHeartbeat))
	t.unattached.Set(artifact.Refuse(artifact.Unavailable, "node %s is making sure that no other cluster uses %s", t.Net.Name(), t.client))
	t.Group.Logger.Info("watching whether the cluster that used the bucket is gone", "for", wait)
	tasks.Sleep(ctx, wait)
}

// checkTakeOver returns nil if this cluster may replace another's claim.
func (t *Tier) checkTakeOver(ctx context.Context, other claim) error {
	continues := t.Store.Bucket().Cluster == other.cluster
	before, err := t.readClaim(ctx, other)
	if err != nil {
		return err
	}
	if !continues && t.config.TakeOver != other.cluster && !slices.Equal(before.Voters, t.voterNames()) {
		advice := fmt.Sprintf("belongs to cluster %s, whose voters are %q; give this cluster a prefix of its own, or if that one is lost, "+
			"start nodes with those IDs or pass --s3-take-over %s", other.cluster, before.Voters, other.cluster)
		if slices.Contains(before.Voters, t.Net.Name()) {
			return artifact.Refuse(artifact.Unavailable, "%s %s", t.client, advice)
		}
		return t.foreign("%s", advice)
	}
	t.waitForRenewals(ctx, before.Period)
	after, err := t.readClaim(ctx, other)
	if err == nil && !after.Time.Equal(before.Time) {
		return t.foreign("belongs to cluster %s, which is running; give this cluster a prefix of its own", other.cluster)
	}
	return err
}
