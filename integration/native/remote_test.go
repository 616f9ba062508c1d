//go:build linux

package native_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
	"github.com/artifactd/artifactd/precompile"
)

func number(t *testing.T, run *testworker.Process) int64 {
	t.Helper()
	return artifact.Values[int64](run.Outputs()[0])[0]
}

func TestRemoteCallsFollowTheClusterAndNeedAllowRemote(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t)
	c.Plan(3)
	runner := c.Nodes[2]
	runner.Flags = append(runner.Flags, "--allow-remote")
	c.StartAll()
	builder, w := testworker.New(t, c.Nodes[0].URL()), testworker.New(t, c.Servers(), testworker.NoCC)
	builder.Do("load", bundletest.Build(t, softmax))
	builder.StartRun(zeros(3, 4), "softmax", "--remote").Expect(1, "--allow-remote")
	testworker.New(t, "").StartRun(zeros(3, 4), "softmax", "--remote").Expect(2, "needs a daemon")
	givesQuarters(t, w.StartRun(zeros(3, 4), "softmax", "--remote", "--repeat", "3"))
	checkProfile(t, w.StartRun(zeros(300, 400), "softmax", "--remote", "--profile"))
	w.StartRun(order("text"), "softmax", "--remote").Expect(1, "wrong shape")

	status, err := c.Client().Status(t.Context())
	must(t, err)
	builder.Do("reset", "softmax")
	w.StartRun(zeros(3, 4), "softmax", "--remote", "--run-only").Expect(3, "no entry matches")
	givesQuarters(t, w.StartRun(zeros(3, 4), "softmax", "--remote", "--revision", fmt.Sprint(status.Revision)))

	// The daemon compiles a model that only the worker had, for the whole fleet.
	readsSeven(t, w, "compiled", digits, "--remote")
	readsSeven(t, w, "cached", digits, "--remote")
	readsSeven(t, w, "cached", digits, "--run-only")
}

func TestABadKernelFailsOnlyItsOwnRemoteCall(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1, "--allow-remote", "--remote-deadline", "3s")
	w, daemon := testworker.New(t, c.Servers()), c.Nodes[0]
	w.Do("load", bundletest.Build(t, moody))
	for what, reason := range map[string]string{"fault": "SIGSEGV", "abort": "assertion failed", "hang": "deadline of 3s", "refuse": "it refuses"} {
		w.StartRun(order(what), "moody", "--remote").Expect(1, reason)
		if seed := number(t, w.StartRun(order("seed"), "moody", "--remote", "--seed", "5")); seed != 5 {
			t.Errorf("after %s, the kernel saw the seed %d", what, seed)
		}
	}
	child := number(t, w.StartRun(order("pid"), "moody", "--remote"))
	if child == int64(daemon.PID()) || child != number(t, w.StartRun(order("pid"), "moody", "--remote")) {
		t.Error("two calls did not share one child")
	}
	daemon.Kill()
	testcluster.Eventually(t, func() error {
		if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", child)); err == nil && !strings.Contains(string(text), "zombie") {
			return errors.New("the child outlived the daemon")
		}
		return nil
	})
}

func TestTheRouteTakesPlainHTTPAndRefusesMalformedCalls(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 1, "--allow-remote")
	testworker.New(t, c.Servers()).Do("load", bundletest.Build(t, moody))
	const line = `{"code": "moody", "seed": 65, "tensors": [{"dtype": "uint8", "shape": [5]}]}` + "\n"
	for _, call := range []struct {
		body, want string
		status     int
	}{
		{line + "seed\x00", `"tensors":[{"name":"report","dtype":"int64","shape":[]}]}` + "\nA\x00\x00\x00\x00\x00\x00\x00", http.StatusOK},
		{line + "seed", "ends before tensor 0", http.StatusBadRequest},
		{line + "seed\x00!", "1 bytes after", http.StatusBadRequest},
		{strings.Replace(line, "[5]", "[1000000000000]", 1), "ends before tensor 0", http.StatusBadRequest},
		{strings.Replace(line, "[5]", "[-5]", 1), "negative", http.StatusBadRequest},
		{"moody\n", "not the JSON", http.StatusBadRequest},
		{strings.Repeat(",", 2<<20) + "\n", "over 1048576 values", http.StatusRequestEntityTooLarge},
		{"", "first line", http.StatusBadRequest},
		{`{"code": "absent"}` + "\n", "absent", http.StatusNotFound},
		{`{"code": "moody"}` + "\n", "takes 1 inputs", http.StatusUnprocessableEntity},
	} {
		response, err := http.Post(c.Nodes[0].URL()+"/v1/run", "", strings.NewReader(call.body))
		must(t, err)
		text, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if response.StatusCode != call.status || !strings.Contains(string(text), call.want) {
			t.Errorf("%.100q: got %s %q", call.body, response.Status, text)
		}
	}
}

func TestAnUnmodifiedMLIRLibraryRunsInBothBinaries(t *testing.T) {
	t.Parallel()
	needMLIR(t)
	const example = "examples/mlir-async/"
	dir := t.TempDir()
	script(t, "", example+"lower.sh", example+"program.mlir", filepath.Join(dir, "program.o"))
	script(t, "", "clang-19", "-shared", filepath.Join(dir, "program.o"), "-o", filepath.Join(dir, "program.so"))
	manifest, err := os.ReadFile("../../" + example + "bundle.json")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "bundle.json"), []byte(strings.Replace(string(manifest), "program.o", "program.so", 1)), 0o600))
	w := testworker.New(t, testcluster.Start(t, 1, "--allow-remote").Servers(), testworker.NoCC)
	w.Do("load", dir)
	scalar := func(n int64) []artifact.Tensor {
		return []artifact.Tensor{artifact.NewTensor(artifact.Int64, nil, []int64{n})}
	}
	for _, where := range []string{"--remote", "--threads=1"} {
		if sum := number(t, w.StartRun(scalar(11), "squares", where)); sum != 385 {
			t.Errorf("with %s the sum is %d", where, sum)
		}
		w.StartRun(scalar(-1), "squares", where).Expect(1, "n is negative")
	}
}

// usage counts a process's descriptors, and its mappings of files.
func usage(t *testing.T, pid int) [2]int {
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	must(t, err)
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	must(t, err)
	return [2]int{len(files), strings.Count(string(maps), " /")}
}

// ARTIFACTD_TEST_CYCLES=10000 gives the long run.
func TestLoadRunAndResetLeakNoDescriptorOrMapping(t *testing.T) {
	c := testcluster.Start(t, 1, "--allow-remote")
	daemon, rt := c.Client(), exec.NewRuntime(2)
	defer rt.Close()
	d := precompile.New(precompile.Config{Store: daemon, CacheDir: t.TempDir(), Runtime: rt})
	defer d.Close()
	t.Run("worker", func(t *testing.T) {
		cycle(t, daemon, os.Getpid(), func() error {
			f, err := d.Open(t.Context(), "softmax")
			if err == nil {
				_, err = f.Run(t.Context(), zeros(3, 4), precompile.RunOptions{})
			}
			return err
		})
	})
	t.Run("daemon", func(t *testing.T) {
		cycle(t, daemon, c.Nodes[0].PID(), func() error {
			_, err := daemon.Run(t.Context(), artifact.Call{Code: "softmax", Inputs: zeros(3, 4)})
			return err
		})
	})
}

// cycle loads, runs and resets a bundle again and again, and watches one process.
func cycle(t *testing.T, daemon *client.Client, pid int, run func() error) {
	cycles, err := strconv.Atoi(cmp.Or(os.Getenv("ARTIFACTD_TEST_CYCLES"), "40"))
	must(t, err)
	b, err := bundle.Open(bundletest.Build(t, softmax))
	must(t, err)
	defer b.Close()
	p, err := b.Publication(t.Context())
	must(t, err)
	status, err := daemon.Status(t.Context())
	must(t, err)
	p.Began = status.Revision

	var before [2]int
	for i := range cycles {
		_, err = daemon.Publish(t.Context(), p, b.OpenBlob)
		must(t, cmp.Or(err, run()))
		_, p.Began, err = daemon.Reset(t.Context(), p.Code.Hash, false)
		if must(t, err); i == 0 {
			before = usage(t, pid)
		}
		if i%25 == 0 { // or each cycle would read the closed entries of all before it
			_, err = daemon.Expire(t.Context(), 0)
			must(t, err)
			status, err = daemon.Status(t.Context())
			must(t, err)
			p.Began = status.Revision
		}
	}
	const slack = 10 // connections and log segments come and go
	after := usage(t, pid)
	if t.Logf("descriptors and mappings went from %v to %v", before, after); after[0] > before[0]+slack || after[1] > before[1]+slack {
		t.Fail()
	}
}
