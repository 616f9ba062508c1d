package tier

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// A cluster claims a prefix by writing a claim and then listing them all. Of two that do so at once,
// at least one sees the other, and withdraws. That needs no conditional write, which some servers lack.
// The leader keeps rewriting its claim, so that another cluster can tell whether it is alive.

const (
	maxHeartbeat = 10 * time.Second
	// A cluster counts as gone once its claim has not changed for missedBeats heartbeats, and for minSilence.
	missedBeats = 3
	minSilence  = 3 * time.Second // longer than an election
)

// A heartbeat is the content of a claim.
type heartbeat struct {
	Time   time.Time     `json:"time"`
	Period time.Duration `json:"period_ns"`
	Voters []string      `json:"voters"`
}

// A foreignError says that the prefix is not this cluster's to use. It stops the node.
type foreignError struct{ error }

func (t *Tier) foreign(format string, args ...any) error {
	return foreignError{fmt.Errorf("%s %s", t.client, fmt.Sprintf(format, args...))}
}

func (t *Tier) heartbeatPeriod() time.Duration { return min(maxHeartbeat, t.config.SaveInterval) }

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

func names(members []peer.Member) (all []string) {
	for _, m := range members {
		all = append(all, m.Name())
	}
	slices.Sort(all)
	return all
}

func (t *Tier) writeClaim(ctx context.Context, c claim) error {
	text, err := json.Marshal(heartbeat{time.Now().UTC(), t.heartbeatPeriod(), names(t.Raft.Voters())})
	if err != nil {
		return err
	}
	return t.client.Put(ctx, c.key(), io.NewSectionReader(bytes.NewReader(text), 0, int64(len(text))))
}

func (t *Tier) readClaim(ctx context.Context, c claim) (beat heartbeat, err error) {
	var text bytes.Buffer
	if err := t.read(ctx, c.key(), &text); err != nil {
		return beat, err
	}
	_ = json.Unmarshal(text.Bytes(), &beat) // a damaged claim names no voters, so only --s3-take-over gets past it
	return beat, nil
}

// newClaim claims the generation after that of the given claims, unless they are this cluster's own.
func (t *Tier) newClaim(ctx context.Context, top []claim) (claim, error) {
	own := claim{t.Store.Bucket().Generation + 1, t.ClusterID()}
	if i := slices.IndexFunc(top, func(c claim) bool { return c.cluster == own.cluster }); i >= 0 {
		own = top[i] // an earlier try wrote it
	} else if len(top) > 0 {
		own.generation = max(own.generation, top[0].generation+1)
	}
	if err := disk.Step("bucket.claim", func() error { return t.writeClaim(ctx, own) }); err != nil {
		return own, err
	}
	top, err := t.topClaims(ctx)
	if err != nil || slices.Equal(top, []claim{own}) {
		return own, err
	}
	return own, errors.Join(t.foreign("is being claimed by another cluster at the same time; give each a prefix of its own"), t.client.Delete(ctx, own.key()))
}

// checkClaim returns nil if the prefix is still that of a cluster that is attached to it.
func (t *Tier) checkClaim(top []claim) error {
	state := t.Store.Bucket()
	switch {
	case slices.Contains(top, claim{state.Generation, state.Cluster}):
		return nil
	case len(top) == 0 && state.URL == t.client.String(): // it has been emptied, and the next heartbeat claims it again
		return nil
	case state.URL != t.client.String():
		return t.foreign("is not where this cluster keeps its blobs, which is %s", state.URL)
	}
	return t.foreign("has been taken over by cluster %s, so this cluster may no longer use it", top[0].cluster)
}

// checkTakeOver returns nil if this cluster may replace another's claim. It refuses
// with [artifact.Unavailable] if that may yet come about, as nodes join.
func (t *Tier) checkTakeOver(ctx context.Context, other claim) error {
	status, err := t.Store.Status()
	if err != nil {
		return err
	}
	state := t.Store.Bucket()
	continues := state.Cluster == other.cluster // `artifactd recover` has given the same state a new ID
	if isEmpty := status.Usage.Codes+status.Usage.Objects == 0; !continues && !isEmpty {
		return t.foreign("belongs to cluster %s; give this cluster a prefix of its own", other.cluster)
	}
	before, err := t.readClaim(ctx, other)
	if err != nil {
		return err
	}
	if !continues && t.config.TakeOver != other.cluster && !slices.Equal(before.Voters, names(t.Raft.Voters())) {
		advice := fmt.Sprintf("belongs to cluster %s, whose voters are %q; give this cluster a prefix of its own, or if that one is lost, "+
			"start nodes with those IDs or pass --s3-take-over %s", other.cluster, before.Voters, other.cluster)
		if slices.Contains(before.Voters, t.Net.Name()) {
			return artifact.Refuse(artifact.Unavailable, "%s %s", t.client, advice)
		}
		return t.foreign("%s", advice)
	}
	wait := max(minSilence, missedBeats*min(before.Period, maxHeartbeat))
	t.closed.Set(artifact.Refuse(artifact.Unavailable, "node %s is making sure that cluster %s no longer uses %s", t.Net.Name(), other.cluster, t.client))
	t.Group.Logger.Info("watching whether the cluster that claimed the bucket is gone", "cluster", other.cluster, "for", wait)
	tasks.Sleep(ctx, wait)
	after, err := t.readClaim(ctx, other)
	if err == nil && !after.Time.Equal(before.Time) {
		return t.foreign("belongs to cluster %s, which is running; give this cluster a prefix of its own", other.cluster)
	}
	return err
}
