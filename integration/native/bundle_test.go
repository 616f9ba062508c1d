//go:build linux

// Package native_test checks bundles and remote execution on the real binaries.
package native_test

import (
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const (
	softmax = "../../examples/c-bundle"
	moody   = "../../internal/worker/isolate/testdata/moody"
	digits  = "../../examples/digits/digits.onnx"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func zeros(rows, columns int64) []artifact.Tensor {
	return []artifact.Tensor{artifact.NewTensor(artifact.Float32, []int64{rows, columns}, make([]float32, rows*columns))}
}

// order is an input of the moody bundle.
func order(text string) []artifact.Tensor {
	return []artifact.Tensor{artifact.NewTensor(artifact.Uint8, []int64{int64(len(text) + 1)}, []byte(text+"\x00"))}
}

func givesQuarters(t *testing.T, run *testworker.Process) {
	t.Helper()
	if got := artifact.Values[float32](run.Outputs()[0]); !slices.Equal(got, slices.Repeat([]float32{0.25}, 12)) || run.Report().Source != "precompiled" {
		t.Fatalf("got %v from %q", got, run.Report().Source)
	}
}

func readsSeven(t *testing.T, w *testworker.Worker, source string, args ...string) {
	t.Helper()
	run := w.StartRun([]artifact.Tensor{testworker.ReadTensor(t, filepath.Join(digits, "../seven.npy"))}, args...)
	if scores := artifact.Values[float32](run.Outputs()[0]); slices.Index(scores, slices.Max(scores)) != 7 || run.Report().Source != source {
		t.Fatalf("got %v from %q, want a seven from %q", scores, run.Report().Source, source)
	}
}

func needMLIR(t *testing.T) {
	for _, tool := range []string{"mlir-opt-19", "clang-19"} {
		if _, err := exec.LookPath(tool); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil {
			t.Skipf("needs mlir-19-tools and clang-19: %v", err)
		}
	}
}

func script(t *testing.T, want string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = "../.."
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
}

func TestTheCExample(t *testing.T) {
	t.Parallel()
	script(t, "0.09003 0.2447 0.6652", "examples/c-bundle/run.sh")
}

func TestTheMLIRExample(t *testing.T) {
	t.Parallel()
	needMLIR(t)
	script(t, "correct", "examples/mlir-async/run.sh")
}

func TestBothBinariesExportTheAsyncABI(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"artifactd", "artifactctl"} {
		f, err := elf.Open(testcluster.Binary(t, name))
		must(t, err)
		symbols, err := f.DynamicSymbols()
		must(t, err)
		must(t, f.Close())
		symbols = slices.DeleteFunc(symbols, func(s elf.Symbol) bool {
			return s.Section == elf.SHN_UNDEF || !strings.HasPrefix(s.Name, "mlirAsyncRuntim")
		})
		if len(symbols) != 23 {
			t.Errorf("%s exports %d", name, len(symbols))
		}
	}
}

func TestABundleRunsOnlyWhileItsGuardsAndDependenciesHold(t *testing.T) {
	t.Parallel()
	w, dir := testworker.New(t, ""), bundletest.Build(t, softmax)
	w.StartRun(zeros(3, 4), dir, "--run-only").Expect(1, "has not been loaded")
	givesQuarters(t, w.StartRun(zeros(3, 4), dir))
	w.Start("load", dir, "--shape", "rows=1").Expect(1, "leave out --shape")
	w.Start("load", t.TempDir()).Expect(1, `no file "bundle.json"`)
	if first := w.Do("load", dir, "--depends", "libm"); first != w.Do("load", dir, "--depends", "libm") {
		t.Error("a second load changed something")
	}
	givesQuarters(t, w.StartRun(zeros(3, 4), "softmax"))
	w.StartRun(zeros(3, 0), "softmax").Expect(3, "no entry matches")

	nan := zeros(3, 4)
	copy(nan[0].Data, []byte{0xff, 0xff, 0xff, 0xff})
	w.StartRun(nan, "softmax").Expect(1, "x holds a NaN")

	w.Do("invalidate", "libm")
	w.StartRun(zeros(3, 4), "softmax").Expect(3, "no entry matches")
	w.Start("load", dir).Expect(1, "--revive")
	w.Do("load", dir, "--revive")
	givesQuarters(t, w.StartRun(zeros(3, 4), "softmax"))
}

func TestAnInvalidatedBundleStaysOutAfterItIsCollected(t *testing.T) {
	t.Parallel()
	w, dir := testworker.New(t, ""), bundletest.Build(t, softmax)
	collect := func(args ...string) {
		w.Do(args...)
		w.Do("gc", "--retention", "0s")
		w.Start("show", dir).Expect(1, "has not been loaded")
	}
	givesQuarters(t, w.StartRun(zeros(3, 4), dir))
	collect("reset", dir)
	givesQuarters(t, w.StartRun(zeros(3, 4), dir))
	collect("invalidate", dir)
	w.StartRun(zeros(3, 4), dir).Expect(3, "--revive")
	w.Start("load", dir).Expect(1, "--revive")
	w.Do("load", dir, "--revive")
	givesQuarters(t, w.StartRun(zeros(3, 4), dir))
}

func TestACrashInALocalBundleIsAMessage(t *testing.T) {
	t.Parallel()
	w := testworker.New(t, "")
	w.Do("load", bundletest.Build(t, moody))
	crash := w.StartRun(order("fault"), "moody")
	if crash.Expect(1, "SIGSEGV"); strings.Count(crash.Log(), "\n") != 1 {
		t.Errorf("the message is:\n%s", crash.Log())
	}
}

func TestAnExportRunsOnAMachineWithNoStoreAndNoCompiler(t *testing.T) {
	t.Parallel()
	builder, offline := testworker.New(t, ""), testworker.New(t, "", testworker.NoCC)
	model, kernels := filepath.Join(t.TempDir(), "model.zip"), filepath.Join(t.TempDir(), "kernels")
	readsSeven(t, builder, "compiled", digits)
	builder.Do("load", bundletest.Build(t, softmax))
	builder.Do("export", digits, "--output", model)
	builder.Do("export", "softmax", "--output", kernels)
	builder.Start("export", "softmax").Expect(2, "--output")
	builder.Start("export", "softmax", "--output", t.TempDir()).Expect(1, "not a regular file")

	offline.Do("load", model)
	offline.Do("load", kernels)
	readsSeven(t, offline, "precompiled", "model", "--run-only")
	readsSeven(t, offline, "precompiled", digits, "--run-only")
	givesQuarters(t, offline.StartRun(zeros(3, 4), "softmax"))
}

func checkProfile(t *testing.T, run *testworker.Process) {
	t.Helper()
	var report struct {
		Profile struct {
			Kernels []struct{ MS float64 }
			Trace   string
		}
	}
	must(t, json.Unmarshal([]byte(run.Expect(0, "")), &report))
	text, err := os.ReadFile(report.Profile.Trace)
	must(t, err)
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			TS, Dur  float64
		}
	}
	must(t, json.Unmarshal(text, &trace))
	kernels, events := report.Profile.Kernels, trace.TraceEvents
	if len(kernels) != 2 || kernels[0].MS < kernels[1].MS || kernels[1].MS <= 0 ||
		len(events) != 2 || events[0].Name != "row_peaks" || events[0].Ph != "X" || events[1].TS <= events[0].TS {
		t.Errorf("the profile is %+v, and the trace %s", kernels, text)
	}
}

func TestAProfileGivesKernelsAndATrace(t *testing.T) {
	t.Parallel()
	checkProfile(t, testworker.New(t, "").StartRun(zeros(300, 400), bundletest.Build(t, softmax), "--profile", "--repeat", "2"))
}
