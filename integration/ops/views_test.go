package ops_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/daemon/web"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// publishMany publishes n codes side by side.
func publishMany(t testing.TB, c *client.Client, n int, code func(i int) artifact.Publication) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(32)
	for i := range n {
		p := code(i)
		group.Go(func() error {
			_, err := c.Publish(t.Context(), p, openEmptyProgram)
			return err
		})
	}
	must(t, group.Wait())
}

func TestASearchPagesThroughEachMatchOnce(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	publishMany(t, n.Client(), 180, func(i int) artifact.Publication {
		p := sketch(t, fmt.Sprint("Model-", i%150), 1)
		if i >= 150 {
			p.Name = fmt.Sprint("alias-a", i) // a second name
		} else if i >= 70 {
			p.Name = ""
		}
		return p
	})
	all, err := n.Client().List(t.Context())
	must(t, err)
	for _, text := range []string{"", "MODEL-1", " l-6 ", "a", "1", all[7].Code.Short(), all[7].Code.String() + "0", "nothing"} {
		var got, want []string
		for _, code := range all {
			lower := strings.ToLower(strings.TrimSpace(text))
			if strings.HasPrefix(code.Code.String(), lower) || strings.Contains(strings.ToLower(strings.Join(code.Names, "\n")), lower) {
				want = append(want, code.Code.String())
			}
		}
		for after, more := "", true; more; more = after != "" {
			page := getJSON[web.List](t, n.URL()+"/ui/codes?"+url.Values{"q": {text}, "after": {after}}.Encode())
			for _, row := range page.Rows {
				got = append(got, row.Code.String())
			}
			after = page.Next
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("the search for %q found %d codes, want %d", text, len(got), len(want))
		}
	}
}

func TestTheGraphAndThePreviewFollowDiamondsAndCycles(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	publish(t, n.Client(), sketch(t, "base", 2, "cudnn", "top"), sketch(t, "left", 1, "base"), sketch(t, "right", 1, "base"),
		sketch(t, "top", 3, "left", "right"), sketch(t, "user", 1, "top"), sketch(t, "apart", 1, "other"))

	graph := getJSON[web.Graph](t, fmt.Sprint(n.URL(), "/ui/codes/", hashOf("left"), "/graph"))
	var links []string
	for _, link := range graph.Links {
		links = append(links, graph.Boxes[link[0]].Label+">"+graph.Boxes[link[1]].Label)
	}
	slices.Sort(links)
	if got, want := strings.Join(links, " "), "base>left base>right cudnn>base left>top right>top top>base top>user"; got != want {
		t.Errorf("the links are %s, want %s", got, want)
	}

	preview := getJSON[web.Preview](t, n.URL()+"/ui/preview?kind=name&to=cudnn")
	fallout, err := n.Client().Invalidate(t.Context(), artifact.Invalidation{Roots: []artifact.Edge{{Kind: artifact.OnName, To: "cudnn"}}})
	must(t, err)
	if preview.Entries != 8 || preview.Codes != 5 || fallout.Count != 8 {
		t.Errorf("the preview has %d entries of %d codes, and then %d were invalidated; want 8 of 5", preview.Entries, preview.Codes, fallout.Count)
	}
}
