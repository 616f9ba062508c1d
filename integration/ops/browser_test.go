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
	"github.com/chromedp/chromedp/kb"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// A tab is a headless Chromium that can reach only this machine.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab fails the test if the page throws, or breaks its own content policy.
func openTab(t *testing.T, url string) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(testcluster.Patience))
	ctx, quit := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listener sync.WaitGroup
	t.Cleanup(func() { closeTab(); quit(); listener.Wait() })
	must(t, chromedp.Do(ctx))
	console := chromedp.Console(ctx)
	listener.Go(func() {
		for message, err := range console {
			if err == nil && message.Source != "network" { // tests stop nodes on purpose
				t.Errorf("the console says: %v", message)
			}
		}
	})
	b := &tab{t, ctx}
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

func TestPageFollowsACluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	w, api := testworker.New(t, c.Servers()), c.Client()
	b := openTab(t, c.Nodes[0].URL())
	b.sees("#health", "Healthy")
	b.sees("#nodes", "n1", "n2", "n3", "leader")
	b.sees("#codes", "Nothing is stored yet")
	b.picture("empty")

	w.Do("load", digits, "--depends", "ops/conv")
	publish(t, api, sketch(t, "reader", 2, "digits"), sketch(t, "apart", 1))
	b.sees("#codes", "digits", "reader", "apart")
	w.Do("run", "digits", "--input", seven)
	must(t, c.Nodes[2].Client().Report(t.Context(), artifact.Tally{Client: "torch", Hits: 2, Misses: map[artifact.MissCause]int64{artifact.MissGuards: 1}, SecondsSaved: 7200}))
	b.sees("#hit-rate", "75.0%", "3 hits, 1 miss") // summed over two nodes
	b.sees("#saved", "2 h 0 min")
	b.sees("#clients", "worker", "torch", "1 guards")
	b.picture("home")

	b.search("DIG")
	b.counts("#codes tbody tr", 1)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.sees("h1", "digits")
	b.sees("#guards", "image is float32, of shape batch × 1 × 8 × 8", "ops/conv")
	b.sees("#kernels", "Launches")
	b.sees("#plan svg", "image=2x1x8x8", "peak")
	b.click("#shape")
	b.do(chromedp.KeyEvent("batch=9" + kb.Enter))
	b.sees("#plan svg", "image=9x1x8x8")

	b.click("#box-1")
	b.sees("#preview", "would drop 3 variants of 2 codes", "artifactctl invalidate ops/conv", "it depends on digits")
	b.counts("#graph .box.invalidated", 3)
	b.picture("code")
	b.do(chromedp.Reload())
	b.sees("#preview", "would drop 3 variants") // the address holds the choice
	w.Do("invalidate", "ops/conv")
	b.sees("#variants", "No variant is valid")
	b.sees("#preview", "would drop nothing")

	b.click(".back")
	c.Nodes[2].Kill()
	b.sees("#health", "1 of 3 nodes unwell")
	c.Nodes[1].Kill()
	b.sees("#health", "No leader")
	b.do(chromedp.Reload())
	b.sees("#codes", "digits") // it needs no quorum
	b.sees("#nodes", "unreachable")
	b.picture("outage")
	c.Nodes[0].Kill()
	b.sees("#health", "does not answer")
	c.StartAll()
	b.sees("#health", "Healthy")
}

func TestPageKeepsUsersTextAsText(t *testing.T) {
	t.Parallel()
	const markup, token = `<b class="mark-up">it's</b>&amp;</text>`, "a-token-for-this-test-alone"
	n := testcluster.New(t).Add()
	n.Env = []string{"ARTIFACTD_TOKEN=" + token}
	n.Start()
	n.WaitReady()
	model := onnxtest.New()
	x := model.Input(markup, artifact.Float32, "n"+markup, 4)
	y := model.Op("MatMul", model.Op("Softmax", x), model.Const(artifact.Tensor{DType: artifact.Float32, Shape: []int64{4, 4}, Data: make([]byte, 64)}))
	testworker.New(t, n.URL(), "ARTIFACT_TOKEN="+token).Do("load", model.Output(y, artifact.Float32).Save(t), "--name", markup, "--depends", "$(id) "+markup)

	b := openTab(t, "http://anyone:"+token+"@"+n.Address)
	b.sees("#codes", markup)
	b.search("<b class")
	b.sees("#codes mark", "<b class")
	b.counts(".mark-up", 0)
	b.click("#codes a")
	for _, selector := range []string{"h1", "#variants", "#guards", "#plan svg", "#graph"} {
		b.sees(selector, markup)
	}
	b.sees("#guards li", fmt.Sprintf("%q is float32", markup))
	b.click("#box-1")
	b.sees("#preview pre", `artifactctl invalidate '$(id) <b class="mark-up">it'\''s</b>&amp;</text>'`)
	b.counts(".mark-up", 0)
	b.do(chromedp.EmulateViewport(390, 800))
	b.until("document.documentElement.scrollWidth <= innerWidth", "true")
	b.picture("narrow")
}

func TestPageCopesWith100000Entries(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	publishMany(t, n.Client(), 900, func(i int) artifact.Publication { return sketch(t, fmt.Sprintf("model-%03d", i), 100, "base") })
	publish(t, n.Client(), sketch(t, "base", 10_000, "cudnn"))

	b := openTab(t, n.URL())
	b.sees("#compiled", "100,000", "901 codes")
	b.counts("#codes tbody tr", 50)
	b.click("#next")
	b.sees("#codes tbody tr", "model-049")
	b.click("#previous")
	b.sees("#codes tbody tr", "base", "10,000")
	b.search("l-89")
	b.counts("#codes tbody tr", 10)

	b.do(chromedp.Navigate(fmt.Sprint(n.URL(), "/#/code/", hashOf("base"), "?drop=name:cudnn")))
	b.sees("#variants", "x=9999", "1 to 10 of 10,000")
	b.sees("#graph", "886 more dependents")
	b.sees("#preview", "100,000 variants of 901 codes")
	b.click("#next")
	b.sees("#guards", "x is float32, of shape 9989")
	b.until(`document.querySelectorAll("*").length < 2000`, "true")
	b.picture("large")
}
