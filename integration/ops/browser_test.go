//go:build browser

package ops_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestPageFollowsACluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	w, api := testworker.New(t, c.Servers()), c.Client()
	b := openTab(t, c.Nodes[0].URL())
	b.sees("#health", "Healthy")
	b.sees("#nodes", "n1", "n2", "n3", "leader")
	b.sees("#codes", "No code is stored yet")
	b.picture("empty")

	w.Do("load", digits, "--depends", "ops/conv")
	publish(t, api, sketch(t, "reader", 2, "digits"), sketch(t, "apart", 1))
	b.sees("#codes", "digits", "reader", "apart")
	w.Do("run", "digits", "--input", seven)
	must(t, c.Nodes[2].Client().Report(t.Context(), artifact.Tally{Client: "torch", Hits: 2, Misses: map[artifact.MissCause]int64{artifact.MissGuards: 1}, SecondsSaved: 7200}))
	b.sees("#hit-rate", "75.0%", "3 hits, 1 miss") // summed over two nodes
	b.sees("#saved", "2 h 0 min")
	b.sees("#clients", "worker", "torch", "1 refused by guards")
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
	b.sees("#preview", "would drop 3 variants of 2 codes", "invalidate --as-name ops/conv", "it depends on digits")
	b.counts("#graph .box.invalidated", 3)
	b.picture("code")
	b.do(chromedp.Reload())
	b.sees("#preview", "would drop 3 variants") // the address holds the choice
	paste(t, b.eval(`document.querySelector("#preview pre").textContent`))
	b.sees("#variants", "No variant is valid", "The next run")
	b.sees("#preview", "would drop nothing")

	b.click(".back")
	c.Nodes[2].Kill()
	b.sees("#health", "1 of 3 nodes unwell")
	b.sees("#hit-rate", "3 hits, 1 miss") // some were that node's
	c.Nodes[1].Kill()
	b.sees("#health", "No leader")
	b.do(chromedp.Reload())
	b.sees("#codes", "digits") // it needs no quorum
	b.sees("#nodes", "unreachable")
	b.sees("#notice", "may be out of date")
	b.sees("#hit-rate", "3 hits, 1 miss")
	b.picture("outage")
	c.Nodes[0].Kill()
	b.sees("#health", "does not answer")
	b.sees(".stale #notice", "What is shown is from")
	b.picture("stale")
	c.StartAll()
	b.sees("#health", "Healthy")
	b.counts(".stale, #notice:not([hidden])", 0)
	must(t, c.Nodes[2].Client().Report(t.Context(), artifact.Tally{Client: "torch", Hits: 1}))
	b.sees("#hit-rate", "4 hits, 1 miss") // although every node has started again
}

const root = "a-token-for-this-test-alone"

// guarded starts a cluster whose admin token is root.
func guarded(t *testing.T, nodes int) *testcluster.Cluster {
	c := testcluster.New(t)
	c.Plan(nodes)
	for _, n := range c.Nodes {
		n.Env = []string{"ARTIFACTD_TOKEN=" + root}
	}
	c.StartAll()
	return c
}

// paste runs a command in a shell that knows of no server, and returns its output.
func paste(t *testing.T, command string, env ...string) string {
	t.Helper()
	shell := exec.CommandContext(t.Context(), "sh", "-c", `artifactctl() { "$PROGRAM" "$@"; }; `+command)
	shell.Env = append([]string{"PROGRAM=" + testcluster.Binary(t, "artifactctl"), "ARTIFACT_DATA=" + t.TempDir(), "ARTIFACT_CACHE=" + t.TempDir()}, env...)
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", command, err, output)
	}
	return string(output)
}

func TestPageKeepsUsersTextAsText(t *testing.T) {
	t.Parallel()
	const markup = `<b class="mark-up">it's</b>&amp;</text>`
	n := guarded(t, 1).Nodes[0]
	model := onnxtest.New()
	x := model.Input(markup, artifact.Float32, "n"+markup, 4)
	y := model.Op("MatMul", model.Op("Softmax", x), model.Const(artifact.Tensor{DType: artifact.Float32, Shape: []int64{4, 4}, Data: make([]byte, 64)}))
	testworker.New(t, n.URL(), "ARTIFACT_TOKEN="+root).Do("load", model.Output(y, artifact.Float32).Save(t), "--name", markup, "--depends", "$(id) "+markup)

	b := openTab(t, "http://anyone:"+root+"@"+n.Address)
	b.sees("#codes", markup)
	b.search("<b class")
	b.sees("#codes mark", "<b class")
	b.counts(".mark-up", 0)
	b.sees("#dependencies", "$(id) "+markup)
	b.click("#codes tbody a")
	for _, selector := range []string{"h1", "#variants", "#guards", "#plan svg", "#graph"} {
		b.sees(selector, markup)
	}
	b.sees("#guards li", fmt.Sprintf("%q is float32", markup))
	b.click("#box-1")
	b.sees("#preview pre", `artifactctl --server `+n.URL()+` --scope default invalidate --as-name '$(id) <b class="mark-up">it'\''s</b>&amp;</text>'`)
	b.counts(".mark-up", 0)
	b.do(chromedp.EmulateViewport(390, 800))
	b.until("document.documentElement.scrollWidth <= innerWidth", "true")
	b.picture("narrow")
	paste(t, b.eval(`document.querySelector("#preview pre").textContent`), "ARTIFACT_TOKEN="+root)
	b.sees("#preview", "would drop nothing")
	b.visit("/space")
	b.sees("#largest-codes", markup)
	b.counts(".mark-up", 0)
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
