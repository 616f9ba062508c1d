//go:build browser

package ops_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A tab is a headless Chromium that can reach only this machine.
type tab struct {
	t         *testing.T
	ctx       context.Context
	listeners sync.WaitGroup // they end with the tab
}

// openTab fails the test if the page throws, or breaks its own content policy.
func openTab(t *testing.T, url string) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(testcluster.Patience))
	ctx, quit := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t: t, ctx: ctx}
	t.Cleanup(func() { closeTab(); quit(); b.listeners.Wait() })
	must(t, chromedp.Do(ctx))
	console := chromedp.Console(ctx)
	b.listeners.Go(func() {
		for message, err := range console {
			if err == nil && message.Source != "network" { // tests stop nodes on purpose
				t.Errorf("the console says: %v", message)
			}
		}
	})
	b.do(chromedp.Navigate(url))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testcluster.Patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, steps...))
}

// until waits for the text of a script's value to contain each of want.
func (b *tab) until(script string, want ...string) {
	b.t.Helper()
	testcluster.Eventually(b.t, func() error {
		got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
		for _, text := range want {
			if err == nil && !strings.Contains(got, text) {
				return fmt.Errorf("%s is %.600q, without %q", script, got, text)
			}
		}
		return err
	})
}

func (b *tab) sees(selector string, want ...string) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.querySelector(%q)?.textContent", selector), want...)
}

func (b *tab) counts(selector string, want int) {
	b.t.Helper()
	b.until(fmt.Sprintf("document.querySelectorAll(%q).length === %d", selector, want), "true")
}

// eval returns the text of a script's value.
func (b *tab) eval(script string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	must(b.t, err)
	return text
}

// visit changes the part of the address after "#".
func (b *tab) visit(fragment string) {
	b.t.Helper()
	b.eval(fmt.Sprintf("location.hash = %q", fragment))
}

// click uses the mouse on the middle of an element. The element is found and
// measured in one step, since the page may redraw it at any moment.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.until(fmt.Sprintf("!!document.querySelector(%q)", selector), "true")
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]float64](fmt.Sprintf(`{
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "center"});
		const {x, y, width, height} = element.getBoundingClientRect();
		[x + width / 2, y + height / 2] }`, selector)))
	must(b.t, err)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// search presses the shortcut, as one event like a keyboard's, and types.
func (b *tab) search(text string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"})
	must(b.t, err)
	b.do(chromedp.KeyEvent(text))
}

// picture saves a screenshot in the folder that ARTIFACT_SCREENSHOTS names, if any.
func (b *tab) picture(name string) {
	if dir := os.Getenv("ARTIFACT_SCREENSHOTS"); dir != "" {
		b.until("(scrollTo(0, 0), scrollY === 0)", "true") // or the header would lie across it
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o600))
	}
}
