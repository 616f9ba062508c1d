package cluster_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}

func usageOf(b *testing.B, w *testworker.Worker) int64 {
	var status struct{ Usage struct{ Bytes int64 } }
	testcluster.Must(b, json.Unmarshal([]byte(w.Do("status", "--json")), &status))
	return status.Usage.Bytes
}

// BenchmarkFineTunedModel loads a model of 25 layers and 400 MiB with artifactctl, and then
// the same with new weights in one layer. It reports bytes as multiples of that layer.
func BenchmarkFineTunedModel(b *testing.B) {
	const width, layer = 2048, 2048 * 2048 * 4
	seeds := make([]uint64, 25)
	for i := range seeds {
		seeds[i] = uint64(i)
	}
	base := onnxtest.Layers(width, seeds...).Save(b)
	seeds[12] = 100
	tuned := onnxtest.Layers(width, seeds...).Save(b)
	report := func(b *testing.B, bytes int64, what string) { b.ReportMetric(float64(bytes)/layer, what+"-layers") }

	// load loads both models. stored measures where their blobs are kept.
	load := func(b *testing.B, loader *testworker.Worker, stored func() int64, around func(loadTuned func())) {
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(timed(func() { loader.Do("load", base, "--name", "base") }), "first-load-s")
		usage, before := usageOf(b, loader), stored()
		around(func() { b.ReportMetric(timed(func() { loader.Do("load", tuned, "--name", "tuned") }), "second-load-s") })
		report(b, usageOf(b, loader)-usage, "usage")
		report(b, stored()-before, "stored")
	}
	overNetwork := func(b *testing.B, n *testcluster.Node, stored func() int64) {
		meter := n.Meter(b)
		load(b, testworker.New(b, meter.URL), stored, func(loadTuned func()) {
			sent, _ := meter.During(loadTuned)
			report(b, sent, "uploaded")
		})
		worker := testworker.New(b, meter.URL)
		b.ReportMetric(timed(func() { worker.Do("pull", "base", "--source") }), "first-pull-s")
		_, entries := meter.During(func() { worker.Do("pull", "tuned") })
		_, source := meter.During(func() { b.ReportMetric(timed(func() { worker.Do("pull", "tuned", "--source") }), "source-pull-s") })
		report(b, entries, "downloaded")
		report(b, entries+source, "downloaded-with-source")
	}
	b.Run("embedded", func(b *testing.B) {
		dir := b.TempDir()
		load(b, testworker.New(b, "", "ARTIFACT_DATA="+dir), func() int64 { return diskUsage(filepath.Join(dir, "blobs")) }, func(loadTuned func()) { loadTuned() })
	})
	b.Run("cluster", func(b *testing.B) {
		c := testcluster.Start(b, 3)
		overNetwork(b, c.Nodes[0], func() int64 {
			_, err := c.Nodes[1].Client().Verify(b.Context()) // which fetches what a node lacks
			testcluster.Must(b, err)
			return diskUsage(filepath.Join(c.Nodes[1].Dir, "blobs"))
		})
	})
	b.Run("bucket", func(b *testing.B) {
		prefix := testbucket.New(b)
		overNetwork(b, testcluster.Start(b, 3, "--s3", prefix.URL(), "--s3-endpoint", prefix.Server).Nodes[0], func() (total int64) {
			for _, size := range prefix.Sizes("blobs/") {
				total += size
			}
			return total
		})
	})
}

// BenchmarkRebuiltBinary stores a build of artifactd as an object, and then one in which a line
// of its main function differs. It reports what the second adds, as a share of its size.
func BenchmarkRebuiltBinary(b *testing.B) {
	path, err := filepath.Abs("../../cmd/artifactd/main.go")
	testcluster.Must(b, err)
	source, err := os.ReadFile(path)
	testcluster.Must(b, err)
	for _, kind := range []struct{ name, flags string }{{"with-debug-info", ""}, {"stripped", "-s -w"}} {
		b.Run(kind.name, func(b *testing.B) {
			dir, c := b.TempDir(), testcluster.Start(b, 1).Client()
			edited, overlay, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "artifactd")
			replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: edited}})
			testcluster.Must(b, os.WriteFile(overlay, replace, 0o644))
			var before int64
			for _, line := range []string{"", `if len(os.Args) > 1000 { println("too many arguments") }`} {
				testcluster.Must(b, os.WriteFile(edited, bytes.Replace(source, []byte("func main() {"), []byte("func main() {\n"+line), 1), 0o644))
				if output, err := exec.Command("go", "build", "-overlay", overlay, "-ldflags", kind.flags, "-o", binary, filepath.Dir(path)).CombinedOutput(); err != nil {
					b.Fatal(err, string(output))
				}
				data, err := os.ReadFile(binary)
				testcluster.Must(b, err)
				testcluster.Must(b, c.PutObject(b.Context(), namespace, "artifactd"+line, bytes.NewReader(data), int64(len(data))))
				status, err := c.Status(b.Context())
				testcluster.Must(b, err)
				b.ReportMetric(float64(len(data))/(1<<20), "MiB")
				b.ReportMetric(float64(status.Usage.Bytes-before)/float64(len(data)), "added-share")
				before = status.Usage.Bytes
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
