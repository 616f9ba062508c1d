package dispatch_test

import (
	"math"
	"os"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

// tokens returns the three inputs of a BERT-like encoder.
func tokens(batch, seq int64) []artifact.Tensor {
	var inputs []artifact.Tensor
	for _, value := range []int64{1012, 1, 0} {
		inputs = append(inputs, artifact.NewTensor(artifact.Int64, []int64{batch, seq}, slices.Repeat([]int64{value}, int(batch*seq))))
	}
	return inputs
}

// BenchmarkShapes runs an encoder at 12 sizes, each on a new worker, and then
// compares the variant that the fleet ended with to one compiled for each size.
func BenchmarkShapes(b *testing.B) {
	model := os.Getenv("ENCODER")
	if model == "" {
		b.Skip("set ENCODER to an ONNX model such as Xenova/all-MiniLM-L6-v2")
	}
	cluster, compiles := testcluster.Start(b, 1), 0
	for _, size := range [][2]int64{{1, 16}, {1, 32}, {1, 1}, {2, 32}, {1, 128}, {4, 7}, {3, 3}, {8, 16}, {2, 65}, {1, 512}, {5, 1}, {2, 2}} {
		report := testworker.New(b, cluster.Servers()).StartRun(tokens(size[0], size[1]), model).Report()
		if compiles += report.Compiles; report.Source == "interpreted" {
			b.Fatalf("%v was interpreted", size)
		}
	}
	for name, size := range map[string][2]int64{"1x128": {1, 128}, "4x24": {4, 24}} {
		b.Run(name, func(b *testing.B) {
			workers := []*testworker.Worker{testworker.New(b, cluster.Servers()), testworker.New(b, "")}
			best := []float64{math.Inf(1), math.Inf(1)}
			for b.Loop() {
				for i, w := range slices.Repeat(workers, 3) {
					run := w.StartRun(tokens(size[0], size[1]), model, "--threads", "1", "--repeat", "20")
					best[i%2] = min(best[i%2], run.Report().MedianMS)
				}
			}
			b.ReportMetric(float64(compiles), "fleet-compiles")
			b.ReportMetric(best[0], "dynamic-ms")
			b.ReportMetric(best[1], "static-ms")
			b.ReportMetric(best[0]/best[1], "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}
