//go:build linux

// Package remote_test measures what run --remote costs:
//
//	go test ./bench/remote -bench . -benchtime 1x
package remote_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

const elements = 1 << 18 // of float32: 1 MiB

// load publishes a model of one operator, and returns a function that gives its
// median time in ms.
func load(b *testing.B, server, operator string) func(flags ...string) float64 {
	m, path := onnxtest.New(), filepath.Join(b.TempDir(), "model.onnx")
	y := m.Op(operator, m.Input("x", artifact.Float32, "n"))
	if err := os.WriteFile(path, m.Output(y, artifact.Float32).Bytes(), 0o600); err != nil {
		b.Fatal(err)
	}
	w, x := testworker.New(b, server), artifact.NewTensor(artifact.Float32, []int64{elements}, make([]float32, elements))
	w.Do("load", path, "--shape", fmt.Sprint("n=", elements))
	return func(flags ...string) float64 {
		return w.StartRun([]artifact.Tensor{x}, slices.Concat([]string{"model", "--repeat", "1000"}, flags)...).Report().MedianMS
	}
}

// BenchmarkWarmCall compares one call of artifactctl run with and without --remote.
// ReduceSum returns 4 bytes and Relu 1 MiB. With three nodes it asks a follower.
func BenchmarkWarmCall(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		for _, operator := range []string{"ReduceSum", "Relu"} {
			b.Run(fmt.Sprintf("nodes=%d/%s", nodes, operator), func(b *testing.B) {
				c := testcluster.Start(b, nodes, "--allow-remote")
				median := load(b, append(c.Followers(), c.Leader())[0].URL(), operator)
				for b.Loop() {
					local, remote := median(), median("--remote")
					b.ReportMetric(local, "local-ms")
					b.ReportMetric(remote, "remote-ms")
					b.ReportMetric(remote-local, "added-ms")
					b.ReportMetric(0, "ns/op")
				}
			})
		}
	}
}

// BenchmarkIdle gives the CPU that a daemon and its warm child use after a call,
// beside a daemon that has never run one.
func BenchmarkIdle(b *testing.B) {
	const period = 5 * time.Second
	plain, used := testcluster.Start(b, 1).Nodes[0], testcluster.Start(b, 1, "--allow-remote").Nodes[0]
	load(b, used.URL(), "Relu")("--remote")
	pids := map[string]int{"plain": plain.PID(), "daemon": used.PID(), "child": sumOverThreads(b, used.PID(), "children")}
	for b.Loop() {
		before := map[string]int{}
		for name, pid := range pids {
			before[name] = sumOverThreads(b, pid, "schedstat")
		}
		time.Sleep(period)
		for name, pid := range pids {
			b.ReportMetric(100*float64(sumOverThreads(b, pid, "schedstat")-before[name])/float64(period), name+"-%cpu")
		}
		b.ReportMetric(0, "ns/op")
	}
}

// sumOverThreads adds up the first number of a file that each thread has in /proc.
func sumOverThreads(b *testing.B, pid int, name string) (sum int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name))
	for _, path := range paths {
		var n int
		text, _ := os.ReadFile(path)
		if _, err := fmt.Sscan(string(text), &n); err == nil {
			sum += n
		}
	}
	if sum == 0 {
		b.Fatalf("process %d has no %s", pid, name)
	}
	return sum
}
