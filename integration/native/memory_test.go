//go:build linux

package native_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestWhatDoesNotFitUnderAMemoryCapIsRefused(t *testing.T) {
	capped.SkipRace(t)
	t.Parallel()
	const gib = 1 << 30
	dir := t.TempDir()
	// sparse writes a file that goes on in zeros, which take no room on disk.
	sparse := func(name string, start []byte, zeros int64) {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, start, 0o644))
		must(t, os.Truncate(path, int64(len(start))+zeros))
	}
	var small bytes.Buffer
	must(t, npy.Encode(&small, oneByte(7)))
	sparse("small.npy", small.Bytes(), 0)
	sparse("long.npy", small.Bytes(), 20*gib)
	sparse("huge.npy", bytes.Replace(small.Bytes(), []byte("(1, ), }          "), []byte("(21474836480, ), }"), 1), 20*gib-1)
	sparse("zeros", nil, 20*gib)
	sparse("huge.pb", []byte{8}, 20*gib)
	sparse("huge.json", []byte("["), 20*gib)
	sparse("large.pb", []byte{8}, 2*gib-1)
	sparse("large.onnx", nil, 2*gib)
	sparse("weights", nil, 20*gib)
	must(t, os.Symlink("/dev/zero", filepath.Join(dir, "zeros.csv")))
	model := func(name string, output func(m *onnxtest.Model, x string) string) {
		m := onnxtest.New()
		sparse(name, m.Output(output(m, m.Input("x", artifact.Int8, "n")), artifact.Int8).Bytes(), 0)
	}
	model("neg.onnx", func(m *onnxtest.Model, x string) string { return m.Op("Neg", x) })
	model("expand.onnx", func(m *onnxtest.Model, x string) string { return m.Op("Expand", x, m.Ints(3*gib)) })
	model("external.onnx", func(m *onnxtest.Model, x string) string {
		return m.Op("Add", x, m.External(oneByte(0), "weights", 0))
	})

	const noRoom = "over the memory limit"
	for _, c := range []struct{ command, want string }{
		{"ctl run neg.onnx --input small.npy", "values:  -7"},
		{"cat small.npy | ctl run neg.onnx --input /dev/stdin", "values:  -7"},
		{"ctl run neg.onnx --input huge.npy", noRoom},
		{"ctl run neg.onnx --input large.pb", noRoom},
		{"yes | ctl run neg.onnx --input /dev/stdin", noRoom},
		{"ctl run neg.onnx --input huge.pb", "over the limit of 2 GiB"},
		{"ctl run neg.onnx --input huge.json", "over the limit of 256 MiB"},
		{"ctl run neg.onnx --input long.npy", "its header calls for"},
		{"cat small.npy /dev/zero | ctl run neg.onnx --input /dev/stdin", "its header calls for"},
		{"ctl run neg.onnx --input zeros", "neither .npy nor"},
		{"ctl run neg.onnx --input /dev/zero", "neither .npy nor"},
		{testworker.NoCC + " ctl run expand.onnx --input small.npy", noRoom},
		{"ctl run expand.onnx --input small.npy", noRoom},
		{"ctl load large.onnx", noRoom},
		{"ctl load external.onnx", noRoom},
		{"ctl plan zeros.csv", "CSV"},
	} {
		script := fmt.Sprintf(`ulimit -v %d; ctl() { "$0" "$@"; }; %s`, 2*gib/1024, c.command)
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script, testcluster.Binary(t, "artifactctl"))
		// Each thread's stack takes address space, so the number of CPUs must not matter.
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOMAXPROCS=2", "ARTIFACT_SERVER=", "ARTIFACT_DATA=data", "ARTIFACT_CACHE=cache")
		output, _ := cmd.CombinedOutput()
		if status := cmd.ProcessState.ExitCode(); status != 0 && status != 1 || !strings.Contains(string(output), c.want) {
			t.Errorf("%s ended with status %d, want %q:\n%.300s", c.command, status, c.want, output)
		}
	}
}
