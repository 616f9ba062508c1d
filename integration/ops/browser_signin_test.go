//go:build browser

package ops_test

import (
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

// answerPrompts types the next of passwords at each of the browser's prompts,
// and cancels the prompt if there is none. It counts the prompts.
func (b *tab) answerPrompts(passwords <-chan string) *atomic.Int64 {
	requests, prompts, count := chromedp.Events(b.ctx, fetch.RequestPaused), chromedp.Events(b.ctx, fetch.AuthRequired), new(atomic.Int64)
	_, err := chromedp.Call(b.ctx, fetch.Enable, fetch.EnableParams{HandleAuthRequests: new(true)})
	must(b.t, err)
	// The calls below fail only if the page has dropped the request.
	b.listeners.Go(func() {
		for request, err := range requests {
			if err == nil {
				_, _ = chromedp.Call(b.ctx, fetch.ContinueRequest, fetch.ContinueRequestParams{RequestID: request.RequestID})
			}
		}
	})
	b.listeners.Go(func() {
		for prompt, err := range prompts {
			if err != nil {
				return
			}
			count.Add(1)
			answer := fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseCancelAuth}
			select {
			case password := <-passwords:
				answer = fetch.AuthChallengeResponse{Response: fetch.AuthChallengeResponseResponseProvideCredentials, Username: "anyone", Password: password}
			default:
			}
			_, _ = chromedp.Call(b.ctx, fetch.ContinueWithAuth, fetch.ContinueWithAuthParams{RequestID: prompt.RequestID, AuthChallengeResponse: &answer})
		}
	})
	return count
}

func TestPageSignsInAndOut(t *testing.T) {
	t.Parallel()
	n := guarded(t, 1).Nodes[0]
	admin := n.Client(client.WithToken(root))
	publish(t, admin, sketch(t, "secret-model", 1))
	issue := func(name string, namespaces ...string) string {
		secret, _, err := admin.CreateToken(t.Context(), artifact.Grant{Name: name, Roles: []artifact.Role{artifact.RoleRead}, Namespaces: namespaces}, 0)
		must(t, err)
		return secret
	}

	b, passwords := openTab(t, "about:blank"), make(chan string, 1)
	prompts := b.answerPrompts(passwords)
	b.do(chromedp.Navigate(n.URL() + "/#/code/secret-model"))
	b.sees("h1", "Sign in to artifactd")
	b.counts("#reason", 0)

	passwords <- "a wrong token"
	b.click("button")
	b.sees("#reason", "the token is unknown")
	b.picture("sign-in")

	passwords <- issue("reader")
	b.click("button")
	b.sees("h1", "secret-model") // the address has survived
	b.sees("#health", "Healthy")

	before := prompts.Load()
	must(t, admin.RevokeToken(t.Context(), "reader"))
	b.visit("#/space")
	b.sees("#health", "Signed out")
	// The browser has forgotten the token by the second refused poll, but the page still says why.
	b.until(`performance.getEntriesByName(location.origin + "/ui/overview").filter((poll) => poll.responseStatus === 401).length > 2`, "true")
	b.sees(".stale #notice", "has been revoked")
	b.picture("signed-out")
	if after := prompts.Load(); after != before {
		t.Errorf("polling brought up %d prompts", after-before)
	}

	passwords <- issue("caches", "bazel")
	b.click("#sign-in")
	b.sees("#health", "Healthy")
	b.visit("#/code/secret-model")
	b.sees("#code", "Token caches does not reach")
}
