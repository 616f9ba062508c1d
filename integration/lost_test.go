package integration_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestBlobsThatEveryNodeHasLostAreAMissThatRestoresThem(t *testing.T) {
	t.Parallel()
	const size = 256
	n, m := testcluster.Start(t, 1).Nodes[0], onnxtest.New()
	model := m.Output(m.Op("MatMul", m.Input("x", artifact.Float32, 2, size), m.Const(wave(size, size))), artifact.Float32).Save(t)
	run := func(source string, flags ...string) []byte {
		t.Helper()
		p := testworker.New(t, n.URL()).StartRun(waves(2, size), append([]string{model}, flags...)...)
		if got := p.Report().Source; got != source {
			t.Fatalf("the source is %s, want %s: %s", got, source, p.Log())
		}
		return p.Outputs()[0].Data
	}
	want := run("compiled")
	files, _ := filepath.Glob(filepath.Join(n.Dir, "blobs", "*"))
	if len(files) == 0 {
		t.Fatal("no blob is a file")
	}
	for _, file := range files {
		if err := os.Truncate(file, 1000); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(run("compiled"), want) || !bytes.Equal(run("cached", "--run-only"), want) {
		t.Error("the result has changed")
	}
}
