package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Status describes the cluster. Without a quorum it names no leader, and says what this node can see.
func (c *Cluster) Status(ctx context.Context) (*artifact.Status, error) {
	unsure := c.Sync(ctx)
	members := c.members()
	if len(members) == 0 {
		return nil, c.noLeader()
	}
	status, err := c.store.Status()
	if err != nil {
		return nil, err
	}
	leader, _ := c.leader()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, r := range c.calls.report.atEach(ctx, members, c.store.Index()) {
		node := r.out
		node.ID, node.Address, node.Role = r.name(), r.Address, "follower"
		if r.ID == leader.ID && unsure == nil {
			node.Role, status.Leader = "leader", node.ID
		} else if !r.Voter {
			node.Role = "replica"
		}
		if r.err != nil {
			node.Problem = r.err.Error()
		}
		status.Nodes = append(status.Nodes, node)
	}
	slices.SortFunc(status.Nodes, func(a, b artifact.Node) int { return strings.Compare(a.ID, b.ID) })
	return &status, nil
}

// report gives this node's revision, after a moment's wait for the caller's index.
func (c *Cluster) report(ctx context.Context, index uint64) (artifact.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	_ = c.store.WaitFor(ctx, index)
	status, err := c.store.Status()
	node := artifact.Node{Revision: status.Revision, Version: int(storeapi.Latest)}
	for _, problem := range []error{c.Ready(), c.room()} {
		if problem != nil {
			node.Problem = problem.Error()
		}
	}
	return node, err
}

// Verify has every node read all that it stores and mend what it can, and
// compares their states at one point in the log.
func (c *Cluster) Verify(ctx context.Context) ([]artifact.Verification, error) {
	mark, err := c.commit(ctx, storeapi.NewID(), &raftcmd.Mark{}, storeapi.Payload{})
	if err != nil {
		return nil, err
	}
	var reports []artifact.Verification
	agreeing := map[string]int{}
	for _, r := range c.calls.verify.atEach(ctx, c.members(), mark.Index) {
		r.out.Node, r.out.Revision = r.name(), mark.Revision
		if r.err != nil {
			r.out.Problems = []string{r.err.Error()}
		} else if r.out.Checksum != "" {
			agreeing[r.out.Checksum]++
		}
		reports = append(reports, r.out)
	}
	for i, report := range reports {
		for sum, count := range agreeing {
			if report.Checksum != "" && sum != report.Checksum && count >= agreeing[report.Checksum] {
				reports[i].Problems = append(reports[i].Problems, fmt.Sprintf("its state differs from that of %d other nodes", count))
			}
		}
	}
	slices.SortFunc(reports, func(a, b artifact.Verification) int { return strings.Compare(a.Node, b.Node) })
	return reports, nil
}

func (c *Cluster) verify(ctx context.Context, mark uint64) (artifact.Verification, error) {
	if err := c.Sync(ctx); err != nil {
		return artifact.Verification{}, err
	}
	report, err := c.store.Scrub(ctx, storeapi.Scrub{Fetch: c.fetch})
	var found bool
	if report.Checksum, found = c.fsm.Checksum(mark); !found {
		report.Problems = append(report.Problems, "its state could not be compared, since it was catching up; verify again")
	}
	return report, explain(err, c.config.Dir)
}

// Collect frees what nothing refers to, and has every reachable node give the
// space back. With compact they also rewrite their databases, one at a time.
func (c *Cluster) Collect(ctx context.Context, request storeapi.ID, compact bool) (freed artifact.Collection, err error) {
	if _, err := c.Write(ctx, request, &raftcmd.Collect{}, storeapi.Payload{}, &freed); err != nil {
		return freed, err
	}
	for _, m := range c.members() {
		err := c.calls.reclaim.atEach(ctx, []member{m}, compact)[0].err
		if err != nil {
			freed.Problems = append(freed.Problems, fmt.Sprintf("node %s: %v", m.name(), err))
		}
	}
	return freed, nil
}

func (c *Cluster) reclaim(ctx context.Context, compact bool) (nothing, error) {
	if err := c.Sync(ctx); err != nil {
		return nothing{}, err
	}
	if c.room() != nil {
		_ = c.shortenLog() // it needs a flush, which may need the space that is about to be freed
	}
	err := c.store.Reclaim(compact)
	_ = c.reserve.Fill() // so that the next upload is not refused
	return nothing{}, err
}
