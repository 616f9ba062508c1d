package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/blobs"
	"github.com/artifactd/artifactd/internal/cluster/consensus"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/space"
	"github.com/artifactd/artifactd/internal/cluster/tier"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Operations is an operator's work on all that the cluster stores.
type Operations struct {
	dir    *datadir.Dir
	raft   *consensus.Node
	writer *Writer
	blobs  *blobs.Replicator
	tier   *tier.Tier
	space  *space.Monitor

	verifyCall  peer.Call[uint64, artifact.Verification]
	reclaimCall peer.Call[bool, peer.None]
}

func newOperations(net *peer.Network, dir *datadir.Dir, raft *consensus.Node, writer *Writer, blobs *blobs.Replicator, tier *tier.Tier, space *space.Monitor) *Operations {
	o := &Operations{dir: dir, raft: raft, writer: writer, blobs: blobs, tier: tier, space: space}
	o.verifyCall, o.reclaimCall = peer.NewCall(net, "verify", o.verify), peer.NewCall(net, "reclaim", o.reclaim)
	return o
}

// Verify has every node read all that it stores and repair what it can, and
// compares their states at one point in the log. The bucket, if there is one, has the last report.
func (o *Operations) Verify(ctx context.Context) ([]artifact.Verification, error) {
	var ofBucket []artifact.Verification
	if err := o.raft.Sync(ctx); err != nil {
		return nil, err
	} else if o.tier.Attached() { // first, so that the nodes name the users of what it has lost
		ofBucket = append(ofBucket, o.tier.Verify(ctx))
	}
	mark, err := o.writer.commit(ctx, storeapi.NewID(), &raftcmd.Mark{}, storeapi.Payload{})
	if err != nil {
		return nil, err
	}
	var reports []artifact.Verification
	agreeing := map[string]int{}
	for _, r := range o.verifyCall.AtEach(ctx, o.raft.Members(), mark.Index) {
		r.Out.Node, r.Out.Revision = r.Name(), mark.Revision
		if r.Err != nil {
			r.Out.Problems = []string{r.Err.Error()}
		} else if r.Out.Checksum != "" {
			agreeing[r.Out.Checksum]++
		}
		reports = append(reports, r.Out)
	}
	for i, report := range reports {
		for sum, count := range agreeing {
			if report.Checksum != "" && sum != report.Checksum && count >= agreeing[report.Checksum] {
				reports[i].Problems = append(reports[i].Problems, fmt.Sprintf("its state differs from that of %d other nodes", count))
			}
		}
	}
	slices.SortFunc(reports, func(a, b artifact.Verification) int { return strings.Compare(a.Node, b.Node) })
	for i := range ofBucket {
		ofBucket[i].Revision = mark.Revision
	}
	return append(reports, ofBucket...), nil
}

func (o *Operations) verify(ctx context.Context, mark uint64) (artifact.Verification, error) {
	if err := o.raft.Sync(ctx); err != nil {
		return artifact.Verification{}, err
	}
	report, err := o.dir.Store.Scrub(ctx, storeapi.Scrub{Fetch: o.blobs.Fetch})
	var found bool
	report.Checksum, found = o.dir.FSM.Checksum(mark)
	if !found {
		report.Problems = append(report.Problems, "its state could not be compared, since it was catching up; verify again")
	}
	return report, o.dir.Explain(err)
}

// Reclaim has the bucket and every reachable node give freed space back, and returns their problems.
// With compact they also rewrite their databases, one at a time.
func (o *Operations) Reclaim(ctx context.Context, compact bool) (problems []string) {
	if err := o.tier.Collect(ctx); err != nil {
		problems = append(problems, "the S3 tier: "+err.Error())
	}
	for _, m := range o.raft.Members() {
		if err := o.reclaimCall.AtEach(ctx, []peer.Member{m}, compact)[0].Err; err != nil {
			problems = append(problems, fmt.Sprintf("node %s: %v", m.Name(), err))
		}
	}
	return problems
}

func (o *Operations) reclaim(ctx context.Context, compact bool) (peer.None, error) {
	if err := o.raft.Sync(ctx); err != nil {
		return peer.None{}, err
	}
	if o.space.CheckSpace() != nil {
		_ = o.space.ShortenLog() // it needs a flush, which may need the space that is about to be freed
	}
	err := o.dir.Store.Reclaim(compact)
	_ = o.dir.Reserve.Fill() // so that the next upload is not refused
	return peer.None{}, err
}

// Backup writes a backup with every change acknowledged before the call.
func (o *Operations) Backup(ctx context.Context, w io.Writer) error {
	defer o.tier.BeginBackup()()
	if err := o.blobs.FetchMissing(ctx); err != nil {
		return err
	}
	return o.dir.Store.Backup(ctx, w, o.blobs)
}

// Restore puts a backup into the cluster, which must be empty.
func (o *Operations) Restore(ctx context.Context, backup io.Reader, limit int64) (artifact.Backup, error) {
	// A new cluster is at version 1 for a moment. If an older member holds it there, the store decides by the backup's version.
	if err := o.raft.RequireVersion(ctx, storeapi.Latest); errors.Is(err, artifact.Unavailable) {
		return artifact.Backup{}, err
	}
	return o.dir.Store.Restore(backup, limit, func(step storeapi.RestoreStep, payload storeapi.Payload) (more bool, err error) {
		// If the client goes, there is still cleaning up to do.
		_, err = o.writer.Write(context.WithoutCancel(ctx), storeapi.NewID(), &raftcmd.Restore{RestoreStep: step}, payload, &more)
		return more, err
	})
}
