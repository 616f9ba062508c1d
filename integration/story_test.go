// Package integration_test drives the real artifactctl against real nodes.
package integration_test

import (
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const digits = "../examples/digits/digits.onnx"

func seven(t *testing.T) []artifact.Tensor {
	return []artifact.Tensor{testworker.ReadTensor(t, "../examples/digits/seven.npy")}
}

// readsSeven requires that a run came from the given source and knew the digit.
func readsSeven(t *testing.T, run *testworker.Process, source string) {
	t.Helper()
	scores := artifact.Values[float32](run.Outputs()[0])
	if got := run.Report().Source; got != source || slices.Index(scores, slices.Max(scores)) != 7 {
		t.Fatalf("got %v from %q, want a seven from %q", scores, got, source)
	}
}

func TestCompileOnceAndStartWarmAnywhere(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	cold := func(code string) *testworker.Process {
		return testworker.New(t, c.Servers(), testworker.NoCC).StartRun(seven(t), code, "--run-only")
	}
	builder := testworker.New(t, c.Followers()[0].URL())
	builder.Do("load", digits, "--shape", "batch=1")
	builder.Do("load", multiplier(t, 2), "--name", "kept", "--depends", "cudnn")

	c.Leader().Kill()
	readsSeven(t, cold("digits"), "precompiled")
	builder.Do("reset", "digits")
	cold("digits").Expect(3, "no entry matches")
	readsSeven(t, testworker.New(t, c.Servers()).StartRun(seven(t), "digits"), "compiled")
	builder.Do("strategy", "digits", "run-only")

	before := builder.Do("ls") + builder.Do("show", "digits") + builder.Do("show", "kept")
	for _, node := range c.Nodes {
		if node.Running() {
			node.Kill()
		}
	}
	c.StartAll()
	for _, node := range c.Nodes {
		w := testworker.New(t, node.URL(), testworker.NoCC)
		if after := w.Do("ls") + w.Do("show", "digits") + w.Do("show", "kept"); after != before {
			t.Errorf("%s had\n%s\nand now has\n%s", node.ID, before, after)
		}
		readsSeven(t, w.StartRun(seven(t), "digits"), "cached")
	}
	w := testworker.New(t, c.Servers(), testworker.NoCC)
	w.StartRun(waves(1, 4), "kept", "--run-only").Expect(0, "")
	builder.Do("invalidate", "cudnn")
	w.StartRun(waves(1, 4), "kept", "--run-only").Expect(3, "")
}

func TestWithoutAClusterAWorkerCopesOrSaysWhyNot(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testcluster.Cluster){
		"down": func(c *testcluster.Cluster) {
			for _, node := range c.Nodes {
				node.Kill()
			}
		},
		"no quorum": func(c *testcluster.Cluster) {
			c.Nodes[0].Signal(syscall.SIGSTOP)
			c.Nodes[1].Kill()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, model := testcluster.Start(t, 3), multiplier(t, 2)
			w, stranger := testworker.New(t, c.Servers()), testworker.New(t, c.Servers())
			w.Do("load", model, "--name", "m")
			w.StartRun(waves(1, 4), "m").Expect(0, "")
			fail(c)

			list, strict := w.Start("ls"), w.StartRun(waves(1, 4), "m")
			stale, unseen := w.StartRun(waves(1, 4), "m", "--allow-stale"), stranger.StartRun(waves(1, 4), "m", "--allow-stale")
			alone := stranger.StartRun(waves(1, 4), model)
			list.Expect(1, "the cluster is unavailable: "+c.Nodes[0].URL())
			strict.Expect(1, "the cluster is unavailable")
			unseen.Expect(1, "has seen no entries")
			stale.Expect(0, "may be stale")
			alone.Expect(0, "compiling alone")
			if a, b := stale.Report().Source, alone.Report().Source; a != "precompiled" || b != "compiled" {
				t.Errorf("got %s with --allow-stale, and %s with the file", a, b)
			}
		})
	}
}

// runExample runs a script of examples/ with the built binaries, and checks that it prints each of want.
func runExample(t *testing.T, name string, args []string, want ...string) {
	t.Helper()
	script := exec.CommandContext(t.Context(), "../examples/"+name+"/run.sh", args...)
	testcluster.Binary(t, "artifactd")
	script.Env = append(script.Environ(), "BIN="+strings.TrimSuffix(testcluster.Binary(t, "artifactctl"), "/artifactctl"))
	output, err := script.CombinedOutput()
	for _, text := range want {
		if err != nil || !strings.Contains(string(output), text) {
			t.Fatalf("%v\n%s", err, output)
		}
	}
}

func TestClusterExample(t *testing.T) {
	t.Parallel()
	addresses := []string{testcluster.FreeAddress(t), testcluster.FreeAddress(t), testcluster.FreeAddress(t)}
	runExample(t, "cluster", addresses, ", precompiled: ", "exit status 3")
}

func TestS3Example(t *testing.T) {
	t.Parallel()
	testbucket.NeedServer(t)
	var ports []string
	for range 9 {
		_, port, _ := strings.Cut(testcluster.FreeAddress(t), ":")
		ports = append(ports, port)
	}
	runExample(t, "s3", ports, "example/blobs/", "example/index/", ", precompiled: ")
}
