//go:build linux && clients

package native_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const seven = "../../examples/digits/seven.npy"

// python runs a script with the packages that `.ci/clients install` brings.
func python(t *testing.T, args ...string) {
	t.Helper()
	if output, err := exec.CommandContext(t.Context(), os.Getenv("ARTIFACT_TEST_TRITON_PYTHON"), args...).CombinedOutput(); err != nil {
		t.Fatalf("%v; run this test with .ci/clients test\n%s", err, output)
	}
}

func TestRealTritonClient(t *testing.T) {
	t.Parallel()
	const token = "a-token-for-this-test-alone"
	n := testcluster.Start(t, 1, "--allow-remote", "--token", token).Nodes[0]
	w := testworker.New(t, n.URL(), "ARTIFACT_TOKEN="+token)
	w.Do("load", digits)
	m := onnxtest.New()
	for dtype := artifact.Bool; dtype <= artifact.Float64; dtype++ {
		m.Output(m.Op("Identity", m.Input(dtype.String(), dtype, "rows", 3)), dtype)
	}
	w.Do("load", m.Save(t), "--name", "team/echo", "--shape", "rows=0..8")
	python(t, "testdata/triton_job.py", n.Address, token, seven)
}

func TestRealNumPyFilesAreInputs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	python(t, "testdata/save_inputs.py", seven, dir)
	files, err := os.ReadDir(dir)
	if must(t, err); len(files) == 0 {
		t.Fatal("the script saved nothing")
	}
	w := testworker.New(t, "")
	want := w.StartRun(nil, digits, "--input", seven).Outputs()[0]
	for _, file := range files {
		if got := w.StartRun(nil, digits, "--input", dir+"/"+file.Name()).Outputs()[0]; string(got.Data) != string(want.Data) {
			t.Errorf("%s gives %v", file.Name(), artifact.Values[float32](got))
		}
	}
}
