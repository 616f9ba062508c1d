package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// publishFrame publishes as a job does, and returns the code.
func publishFrame(t *testing.T, n *testcluster.Node, label string) artifact.Digest {
	t.Helper()
	m := sample.New(label)
	m.Code.Source, m.Code.Language, m.Entries[0].Origin = nil, "torch-frame", artifact.Origin{Job: "serve.py", Label: label}
	_, err := n.Client().Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	return m.Code.Hash
}

func TestHitsAreTheSameOnEveryNodeAndOutliveThemAll(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	code := publishFrame(t, c.Nodes[0], "torch/f")
	served := slices.Repeat([]artifact.Served{{Code: code, SecondsSaved: 0.5}, {Code: artifact.Sum(nil), SecondsSaved: 9}}, 100)
	for _, n := range c.Nodes {
		reporter := n.Client()
		for range 10 {
			must(t, reporter.Report(t.Context(), artifact.Tally{Client: "torch", Served: served}))
		}
	}
	wantHits := func() {
		for _, n := range c.Nodes {
			from := n.Client()
			testcluster.Eventually(t, func() error {
				if list, err := from.List(t.Context()); err != nil || len(list) != 1 || list[0].Hits != 3000 || list[0].SecondsSaved != 1500 {
					return fmt.Errorf("node %s has %+v, %w", n.ID, list, err)
				}
				return nil
			})
		}
	}
	wantHits()
	for _, n := range c.Nodes {
		n.Kill()
	}
	c.StartAll()
	wantHits()
	verify(t, c.Client())
}

func TestAClusterOfVersion1StoresAJobsEntriesWithoutTheirOrigins(t *testing.T) {
	t.Parallel()
	old, current := newCLI(t, released(t, "artifactctl")), newCLI(t, testcluster.Binary(t, "artifactctl"))
	c := testcluster.New(t)
	c.Plan(3)
	first, late := c.Nodes[0], c.Nodes[2]
	useReleased(t, late)
	c.StartAll()
	for _, n := range []*testcluster.Node{first, late} {
		code := publishFrame(t, n, "torch/"+n.ID)
		must(t, n.Client().Report(t.Context(), artifact.Tally{Client: "jax", Served: []artifact.Served{{Code: code}}}))
		state, err := first.Client().State(t.Context(), code)
		if must(t, err); len(state.Entries) != 1 || !state.Entries[0].Origin.IsZero() || !state.Entries[0].Time.IsZero() {
			t.Errorf("through node %s, got the entries %+v", n.ID, state.Entries)
		}
		if text := current.do(t, n, "explain", "torch/"+n.ID); !strings.Contains(text, ": valid") {
			t.Errorf("through node %s, explain says %s", n.ID, text)
		}
	}
	_, err := current.try("reset", "--job", "serve.py", "--server", first.URL())
	wantError(t, err, "needs cluster version 2")
	verify(t, c.Client())

	late.Stop()
	late.Wrapper = nil
	c.StartAll()
	wantVersion(t, late, storeapi.Latest)
	publishFrame(t, late, "torch/new")
	if text := old.do(t, late, "ls") + old.do(t, late, "show", "torch/new"); strings.Count(text, "torch/new") != 2 {
		t.Errorf("the released client says %s", text)
	}
	if text := current.do(t, first, "reset", "--job", "serve.py"); !strings.HasPrefix(text, "dropped 1 entry") {
		t.Errorf("reset says %s", text)
	}
	verify(t, c.Client())
}
