package integration_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// TestRealModelsGiveONNXRuntimesOutputs runs each folder that bench/models/export.py wrote.
func TestRealModelsGiveONNXRuntimesOutputs(t *testing.T) {
	dir := os.Getenv("ARTIFACT_TEST_MODELS")
	if dir == "" {
		skip := t.Skip
		if os.Getenv("CI") == "true" {
			skip = t.Fatal
		}
		skip("ARTIFACT_TEST_MODELS does not name a folder that bench/models/export.py filled")
	}
	models, _ := filepath.Glob(filepath.Join(dir, "*", "model.onnx"))
	if len(models) == 0 {
		t.Fatalf("no models in %s", dir)
	}
	for _, model := range models {
		t.Run(filepath.Base(filepath.Dir(model)), func(t *testing.T) {
			inputs, want := numbered(t, model, "input"), numbered(t, model, "output")
			w := testworker.New(t, "")
			near(t, w.StartRun(inputs, model), "compiled", want)
			near(t, w.StartRun(inputs, model, "--run-only", "--threads", "3"), "cached", want)
			if filepath.Base(filepath.Dir(model)) == "bert" {
				w.Do("load", model, "--name", "open", "--shape", "batch=1..8,seq=1..512")
				near(t, w.StartRun(inputs, "open", "--run-only"), "precompiled", want)
			}
		})
	}
}

func numbered(t *testing.T, model, kind string) (tensors []artifact.Tensor) {
	for {
		path := filepath.Join(filepath.Dir(model), fmt.Sprintf("%s_%d.npy", kind, len(tensors)))
		if _, err := os.Stat(path); err != nil {
			return tensors
		}
		tensors = append(tensors, testworker.ReadTensor(t, path))
	}
}

// near requires each output to be within a thousandth of its largest value.
func near(t *testing.T, run *testworker.Process, source string, want []artifact.Tensor) {
	t.Helper()
	got := run.Outputs()
	if run.Report().Source != source || len(got) != len(want) {
		t.Fatalf("%d outputs from %q, want %d from %q", len(got), run.Report().Source, len(want), source)
	}
	for i := range want {
		if !slices.Equal(got[i].Shape, want[i].Shape) {
			t.Fatalf("output %d is %v, want %v", i, got[i], want[i])
		}
		var largest, difference float64
		for at, w := range artifact.Values[float32](want[i]) {
			largest = max(largest, math.Abs(float64(w)))
			difference = max(difference, math.Abs(float64(w-artifact.Values[float32](got[i])[at])))
		}
		if math.IsNaN(difference) || difference > 1e-3*largest {
			t.Errorf("output %d differs by %g, and its largest value is %g", i, difference, largest)
		}
	}
}
