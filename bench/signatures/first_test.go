// Package signatures_test measures what checking signatures adds to a first result:
//
//	go test ./bench/signatures -bench . -benchtime 400x
//
// If ARTIFACT_TEST_MODELS names a folder that bench/models/export.py filled, it also runs two real models.
package signatures_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

var must = testcluster.Must

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkFirstResult runs a model by its name in new processes, with a warm cache and a node on
// this machine, in pairs with and without trusted keys. That is the quickest start, where the three checks weigh most.
func BenchmarkFirstResult(b *testing.B) {
	const width, digits = 1024, "../../examples/digits/"
	node, dir := testcluster.Start(b, 1).Nodes[0], b.TempDir()
	builder, keyFile, zeros := testworker.New(b, node.URL()), filepath.Join(dir, "key"), filepath.Join(dir, "zeros.npy")
	key := strings.TrimSpace(builder.Do("key", "create", keyFile))
	file, err := os.Create(zeros)
	must(b, err)
	must(b, npy.Encode(file, artifact.NewTensor(artifact.Float32, []int64{1, width}, make([]float32, width))))
	must(b, file.Close())

	type model struct {
		name, path string
		inputs     []string
		isCold     bool // each run has an empty cache
	}
	models := []model{
		{"digits", digits + "digits.onnx", []string{digits + "seven.npy"}, false},
		{"digits-cold", digits + "digits.onnx", []string{digits + "seven.npy"}, true},
		{"layers-64MiB", onnxtest.Layers(width, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16).Save(b), []string{zeros}, false},
	}
	if exported := os.Getenv("ARTIFACT_TEST_MODELS"); exported != "" {
		for _, name := range []string{"minilm", "resnet18"} {
			inputs, err := filepath.Glob(filepath.Join(exported, name, "input_*.npy"))
			must(b, err)
			models = append(models, model{name, filepath.Join(exported, name, "model.onnx"), inputs, false})
		}
	}
	for _, model := range models {
		b.Run(model.name, func(b *testing.B) {
			builder.Do("load", model.path, "--name", model.name, "--sign-key", keyFile)
			env := []string{"ARTIFACT_SERVER=" + node.URL(), "ARTIFACT_CACHE=" + b.TempDir()}
			binary := testcluster.Binary(b, "artifactctl")
			args := []string{"run", model.name, "--run-only", "--json"}
			for _, input := range model.inputs {
				args = append(args, "--input", input)
			}
			run := func(more ...string) float64 {
				command := exec.Command(binary, args...)
				command.Env = slices.Concat(env, more)
				if model.isCold {
					command.Env = append(command.Env, "ARTIFACT_CACHE="+b.TempDir())
				}
				began := time.Now()
				output, err := command.Output()
				took := time.Since(began)
				if must(b, err); !json.Valid(output) {
					b.Fatalf("it printed %s", output)
				}
				return took.Seconds() * 1000
			}
			run() // fills the cache
			var plain, added []float64
			for checksFirst := false; b.Loop(); checksFirst = !checksFirst {
				took := map[bool]float64{}
				for _, checks := range []bool{checksFirst, !checksFirst} {
					took[checks] = run(map[bool][]string{true: {"ARTIFACT_TRUSTED_KEYS=" + key}}[checks]...)
				}
				plain, added = append(plain, took[false]), append(added, took[true]-took[false])
			}
			b.ReportMetric(median(plain), "plain-ms")
			b.ReportMetric(median(added), "added-ms")
			b.ReportMetric(1+median(added)/median(plain), "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkPython times the package's own Ed25519. A process's first check of a key also builds two tables.
func BenchmarkPython(b *testing.B) {
	const script = `
import json, time
from artifactd import _ed25519 as e
seed, message, ms = bytes(32), bytes(1000), {}
public = e.public_key(seed)
signature = e.sign(seed, public, message)
e._powers.cache_clear()
verify = lambda: e.verify(public, message, signature)
for name, call in {"first-verify-ms": verify, "verify-ms": verify, "sign-ms": lambda: e.sign(seed, public, message)}.items():
    began = time.perf_counter()
    assert call()
    ms[name] = (time.perf_counter() - began) * 1000
print(json.dumps(ms))`
	times := map[string][]float64{}
	for b.Loop() {
		output, err := testworker.Python(b, "-c", script).Output()
		must(b, err)
		var once map[string]float64
		must(b, json.Unmarshal(output, &once))
		for name, ms := range once {
			times[name] = append(times[name], ms)
		}
	}
	for name, all := range times {
		b.ReportMetric(median(all), name)
	}
	b.ReportMetric(0, "ns/op")
}
