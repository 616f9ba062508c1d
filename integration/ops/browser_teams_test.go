//go:build browser

package ops_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestPageShowsEachTokenItsOwnScopes(t *testing.T) {
	t.Parallel()
	c := guarded(t, 3)
	in := func(scopes string) *client.Client { return c.Client(client.WithToken(root), client.WithScope(scopes)) }
	publish(t, in("default"), sketch(t, "plain", 1, "cudnn"))
	publish(t, in("main"), sketch(t, "base", 2, "cudnn"))
	publish(t, in("pr-7,main"), sketch(t, "tuned", 1, "base"))
	publish(t, in("secret-team"), sketch(t, "secret-model", 1, "secret-library", "cudnn"))
	for _, scope := range []string{"pr-7", "pr-8", "secret-team"} {
		must(t, in(scope).PutObject(t.Context(), scope+"-cache", "k", bytes.NewReader(largeBlob), int64(len(largeBlob))))
	}
	must(t, in("default").SetQuotas(t.Context(), []artifact.Quota{{Scope: "pr-*", Limit: 4 << 20}, {Scope: "secret-team", Limit: 1 << 30}}))

	b := openTab(t, "about:blank")
	// A browser keeps one token for each node.
	signIn := func(n *testcluster.Node, grant artifact.Grant) {
		grant.Roles = []artifact.Role{artifact.RoleRead}
		secret, _, err := n.Client(client.WithToken(root)).CreateToken(t.Context(), grant, 0)
		must(t, err)
		b.do(chromedp.Navigate("http://anyone:" + secret + "@" + n.Address))
	}
	lacks := func(texts ...string) {
		t.Helper()
		page := b.eval("document.body.innerText")
		for _, text := range texts {
			if strings.Contains(page, text) {
				t.Errorf("the page says %q:\n%s", text, page)
			}
		}
	}

	signIn(c.Nodes[0], artifact.Grant{Name: "author", Scopes: []string{"pr-7"}, ReadScopes: []string{"main"}})
	b.sees("#reach", "Scope pr-7", "main")
	b.sees("#codes", "tuned")
	b.sees("#stored", "Stored in pr-7", "1.0 MiB")
	b.sees("#health", "Nodes are up")
	lacks("secret", "0 B", "no size limit", "No look-ups yet", "without n") // a figure that is withheld is not 0
	b.picture("scoped-home")
	b.visit("/space")
	b.sees("#largest-codes", "base", "tuned")
	b.sees("#quotas", "pr-*", "1.0 MiB")
	lacks("secret", "pr-8", "plain", "gc would")
	b.picture("scoped-space")

	b.visit("/code/tuned")
	b.sees("#graph", "base", "cudnn")
	b.counts("#graph .box", 3)
	b.visit("/dependency/cudnn")
	b.sees("#preview", "1 variant of 1 code in scope pr-7", "it depends on base", "--scope pr-7,main invalidate --as-name cudnn")
	b.do(chromedp.EmulateViewport(360, 700, chromedp.EmulateMobile))
	b.until("health.scrollWidth <= health.clientWidth", "true")
	b.picture("scoped-preview")
	if output := paste(t, b.eval(`document.querySelector("#preview pre").textContent`), "ARTIFACT_TOKEN="+root); !strings.Contains(output, "invalidated 1 entry") {
		t.Errorf("the command printed %s", output)
	}
	b.sees("#preview", "would drop nothing")
	b.visit("/code/base")
	b.sees("#code", "No code has the name")
	b.click(`#reach a[href$="/scopes/main/#/code/base"]`)
	b.counts("#variants tbody tr", 2)
	b.do(chromedp.Navigate(c.Nodes[0].URL() + "/scopes/secret-team/"))
	b.sees("#reason", "does not reach scope secret-team")

	signIn(c.Nodes[1], artifact.Grant{Name: "pull-requests", Scopes: []string{"pr-*"}})
	b.sees("#remedy", "/scopes/NAME/")
	b.picture("forbidden")

	b.do(chromedp.Navigate("http://anyone:" + root + "@" + c.Nodes[2].Address + "/#/space"))
	b.sees("#largest-codes", "secret-model", "plain")
	b.sees("#quotas", "2.0 MiB", "secret-team")
	b.until("document.documentElement.scrollWidth", "360")
	b.until(`[...document.querySelectorAll(".rate")].every((size) => size.getBoundingClientRect().right < 360)`, "true")
	b.picture("phone-space")
	b.visit("/dependency/cudnn")
	b.sees("#preview", "1 variant of 1 code in scope default")
	paste(t, b.eval(`document.querySelector("#preview pre").textContent`), "ARTIFACT_TOKEN="+root, "ARTIFACT_SCOPE=main")
	b.sees("#preview", "would drop nothing")
}
