// Package dispatch_test measures look-up, invalidation and dynamic shapes. Its
// commands and results are in docs/design/benchmarks.md.
package dispatch_test

import (
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/precompile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// hit returns a look-up that hits the first entry, which has three tensor guards.
func hit(b *testing.B) func() {
	var guards []guard.Guard
	var inputs []artifact.Tensor
	for i := range 3 {
		guards = append(guards, guard.Input(i).Tensor(artifact.Int64, 1, 128))
		inputs = append(inputs, artifact.Tensor{DType: artifact.Int64, Shape: []int64{1, 128}})
	}
	state := precompile.NewExtraState[int](artifact.Host(), nil)
	must(0, state.Insert(precompile.Entry[int]{
		ID: artifact.Sum(nil), Backend: "bench", Target: artifact.Host(), Guards: must(guard.New(guards...)),
	}))
	b.ReportAllocs()
	return func() {
		if e, _ := state.Lookup(&guard.Frame{Inputs: inputs}, precompile.Query{Backend: "bench"}); e == nil {
			b.Error("a miss")
		}
	}
}

func BenchmarkLookup(b *testing.B) {
	b.Run("one reader", func(b *testing.B) {
		for lookUp := hit(b); b.Loop(); {
			lookUp()
		}
	})
	// If readers do not disturb each other, sharing a state costs nothing.
	for _, states := range []string{"shared", "separate"} {
		b.Run("a reader per CPU, "+states, func(b *testing.B) {
			lookUp := hit(b)
			var readers sync.WaitGroup
			for range runtime.GOMAXPROCS(0) {
				own := lookUp
				if states == "separate" {
					own = hit(b)
				}
				readers.Go(func() {
					for range b.N {
						own()
					}
				})
			}
			readers.Wait()
		})
	}
	b.Run("Dynamo", func(b *testing.B) {
		python := os.Getenv("PYTHON")
		if python == "" {
			b.Skip("set PYTHON to an interpreter that has PyTorch")
		}
		script := exec.CommandContext(b.Context(), python, "dynamo.py")
		script.Stderr = os.Stderr
		for b.Loop() {
			fields := strings.Fields(string(must(script.Output())))
			b.Log("PyTorch", fields[0])
			b.ReportMetric(must(strconv.ParseFloat(fields[1], 64)), "ns/op")
			b.ReportMetric(must(strconv.ParseFloat(fields[2], 64)), "ns/tensor-guards")
		}
	})
}
