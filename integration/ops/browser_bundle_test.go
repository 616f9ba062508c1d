//go:build browser

package ops_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestPageExplainsABundle(t *testing.T) {
	t.Parallel()
	const example = "../../examples/c-bundle/"
	dir := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "cc", "-c", "-fPIC", "-o", filepath.Join(dir, "kernels.o"), example+"kernels.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	manifest, err := os.ReadFile(example + "bundle.json")
	must(t, err)
	guarded := strings.Replace(string(manifest), `"columns >= 1"`, `"columns % 48 == 0", "rows % 4 == 3", "rows > 4", "(columns + 7) / 8 > rows"`, 1)
	must(t, os.WriteFile(filepath.Join(dir, "bundle.json"), []byte(guarded), 0o600))
	n := testcluster.Start(t, 1).Nodes[0]
	w := testworker.New(t, n.URL())
	w.Do("load", dir)

	b := openTab(t, n.URL()+"/#/code/softmax")
	b.sees("#guards", "columns is a multiple of 48", "rows % 4 equals 3", "rows is at least 5", "rows is less than ⌊(columns + 7) / 8⌋")
	b.sees("#plan svg", "x=7x144", "1 buffer;") // the typical 2x128 is refused
	b.picture("bundle")
	b.click("#shape")
	b.do(chromedp.KeyEvent("rows=43" + kb.Enter))
	b.sees("#plan svg", "x=43x384")
	b.do(chromedp.KeyEvent(kb.Backspace + "4" + kb.Enter))
	b.sees("#plan", "No plan for this shape", "guards")

	w.Do("invalidate", "softmax")
	b.sees("#variants", "No variant is valid", "never compiled")
}
