//go:build browser

package ops_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestPageShowsWhatUsesTheSpaceInEachScope(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1)
	n := c.Nodes[0]
	team := n.Client(client.WithScope("vision"))
	publish(t, n.Client(), sketch(t, "plain", 1))
	publish(t, team, sketch(t, "detector", 2, "cudnn"))
	must(t, team.PutObject(t.Context(), "<b>bazel", "k", strings.NewReader(strings.Repeat("x", 3<<20)), 3<<20))
	must(t, team.SetQuotas(t.Context(), []artifact.Quota{{Limit: 4 << 20}}))

	b := openTab(t, n.URL())
	b.click("#stored a")
	b.sees("#scopes tbody tr", "vision", "4.0 MiB", "3.0 MiB")
	b.sees("#namespaces tbody tr", "<b>bazel", "3.0 MiB")
	b.sees("#largest-codes", "plain", "detector")
	b.sees("#quotas", "vision", "75.")
	b.sees("#collectable", "0 B")
	b.picture("space")
	if status, answer := askThrough(t, http.DefaultTransport, http.MethodPut, n.URL()+"/cache/later/k", "value"); status != http.StatusOK {
		t.Fatalf("%d %s", status, answer)
	}
	b.sees("#namespaces", "later")
	publish(t, team, sketch(t, "late-model", 5))
	b.sees("#scopes tbody td:nth-child(3)", "7")
	const readsOfEveryEntry = `"<" + performance.getEntriesByName(location.origin + "/ui/space").length + ">"`
	b.until(readsOfEveryEntry, "<1>")
	b.click("#recount")
	b.sees("#largest-codes tbody tr", "late-model")
	b.until(readsOfEveryEntry, "<2>")

	b.click(`#largest-codes a[href$="/scopes/vision/#/code/` + hashOf("detector").String() + `"]`)
	b.sees("h1", "detector")
	b.sees("#reach", "Scope vision")
	b.visit("#/dependency/cudnn")
	b.sees("#preview pre", "artifactctl --server "+n.URL()+" --scope vision invalidate --as-name cudnn")

	b.do(chromedp.Navigate(n.URL() + "/scopes/vision#/code/detector")) // without its last slash
	b.sees("h1", "detector")
	b.visit("#/space")
	b.click(`#scopes a[href$="/scopes/default/"]`)
	b.sees("#reach", "Scope default")
	b.sees("main", "plain")
}
