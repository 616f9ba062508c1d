package cluster_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/sample"
	"github.com/artifactd/artifactd/internal/testcluster"
	"github.com/artifactd/artifactd/internal/web"
)

func TestEveryWayOfUsingACodeKeepsItFromEviction(t *testing.T) {
	t.Parallel()
	const limit = 5_500_000                                       // the three codes and seven objects
	c := testcluster.Start(t, 1, "--max-size", fmt.Sprint(limit)) // a leader does not wait for a slow follower's reads
	all, ctx := c.Client(), t.Context()
	uses := map[string]func(artifact.Digest) error{
		"unused": func(artifact.Digest) error { return nil },
		"timeline": func(code artifact.Digest) error {
			_, err := all.Timeline(ctx, code.String(), 0)
			return err
		},
		"report": func(code artifact.Digest) error {
			return all.Report(ctx, artifact.Tally{Used: []artifact.Digest{code}})
		},
	}
	codes := map[string]artifact.Digest{}
	for name := range uses {
		m := sample.New(name)
		m.Entries[0].Kind, codes[name] = artifact.JIT, m.Code.Hash
		_, err := all.Publish(ctx, m.Publication, m.Open)
		must(t, err)
	}
	for i := range 18 {
		for name, use := range uses {
			must(t, use(codes[name]))
		}
		new(content).put(t, all, fmt.Sprint(i), 300<<10)
		testcluster.Eventually(t, func() error {
			if usage := status(t, all).Usage; usage.Bytes > limit {
				return fmt.Errorf("the usage is %+v", usage)
			}
			return nil
		})
	}
	for name, code := range codes {
		state, err := all.State(ctx, code)
		if must(t, err); (len(state.Entries) == 0) != (name == "unused") {
			t.Errorf("%s has %d entries", name, len(state.Entries))
		}
	}
}

func TestWaitingForALeaseAddsNothingToTheLog(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	leader := c.Leader()
	index := func() uint64 {
		var overview web.Overview
		_, body := curl(t, http.MethodGet, leader.URL()+"/ui/overview", nil)
		must(t, json.Unmarshal(body, &overview))
		return max(overview.Nodes[0].Index, overview.Nodes[1].Index)
	}
	holder, waiters := leader.Client(), c.Followers()[0].Client()
	const rounds, polls = 20, 5
	before := index()
	for range rounds {
		_, err := holder.Claim(t.Context(), artifact.Claim{Worker: "holder"})
		must(t, err)
		for i := range polls {
			lease, err := waiters.Claim(t.Context(), artifact.Claim{Worker: fmt.Sprint(i), Awaits: "holder"})
			if must(t, err); lease.Holder != "holder" {
				t.Fatalf("got %+v", lease)
			}
		}
	}
	// The holder writes once a round. The rest allows for an election, or a stall past the term.
	if added := index() - before; added < rounds || added > rounds+5 {
		t.Errorf("%d claims by the holder and %d by waiters added %d entries", rounds, rounds*polls, added)
	}
}

func TestARevisionPinnedBeforeARecoveryIsRefused(t *testing.T) {
	t.Parallel()
	node, m := testcluster.Start(t, 1).Nodes[0], sample.New("m")
	pin, err := node.Client().Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	node.Stop()
	if output, err := node.Offline("recover"); err != nil {
		t.Fatal(err, output)
	}
	node.Start()
	node.WaitReady()
	for _, lost := range []artifact.Revision{pin, pin + 1000} {
		_, err = node.Client().Timeline(t.Context(), "m", lost)
		wantError(t, err, "before the store was restored or recovered")
	}
	_, err = node.Client().Timeline(t.Context(), "m", status(t, node.Client()).Revision)
	must(t, err)
}
