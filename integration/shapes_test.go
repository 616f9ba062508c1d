package integration_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestTwelveShapesCostTheFleetThreeCompiles(t *testing.T) {
	t.Parallel()
	c, model := testcluster.Start(t, 1), transformer(t)
	compiles, arenas := 0, map[[2]int64]int64{}
	for _, size := range [][2]int64{{1, 8}, {1, 16}, {1, 1}, {2, 16}, {1, 33}, {4, 1}, {3, 3}, {8, 64}, {2, 5}, {1, 64}, {5, 2}, {2, 2}} {
		inputs := waves(size[0], size[1], width)
		run := testworker.New(t, c.Servers()).StartRun(inputs, model)
		matchesInterpreter(t, model, inputs, run.Outputs())
		if run.Report().Source == "interpreted" {
			t.Errorf("%v was interpreted: %s", size, run.Log())
		}
		compiles, arenas[size] = compiles+run.Report().Compiles, run.Report().ArenaBytes
	}
	if compiles > 3 {
		t.Errorf("%d compiles", compiles)
	}
	if small, large := arenas[[2]int64{2, 5}], arenas[[2]int64{8, 64}]; small*10 > large {
		t.Errorf("the arena does not follow the shape: %d and %d bytes", small, large)
	}
}

// Each model has a decision that depends on a size: a broadcast, a clamp, a
// division, an empty reduction or Reshape's meaning of 0.
func TestAGuardThatPassesImpliesTheInterpretersResult(t *testing.T) {
	t.Parallel()
	for name, build := range map[string]func(m *onnxtest.Model, x, y string) string{
		"broadcast": func(m *onnxtest.Model, x, y string) string { return m.Op("Sub", x, y) },
		"slice": func(m *onnxtest.Model, x, _ string) string {
			return m.Op("Slice", x, m.Ints(-3, 1), m.Ints(99, 4), m.Ints(0, 1), m.Ints(1, 2))
		},
		"concat and sum": func(m *onnxtest.Model, x, y string) string {
			return m.Op("ReduceSum", m.Op("Concat", x, y, onnxtest.Attrs{"axis": 1}), m.Ints(1))
		},
		"pairs":   func(m *onnxtest.Model, x, _ string) string { return m.Op("Relu", m.Op("Reshape", x, m.Ints(0, -1, 2))) },
		"squeeze": func(m *onnxtest.Model, x, _ string) string { return m.Op("Neg", m.Op("Squeeze", x)) },
		"product": func(m *onnxtest.Model, x, y string) string { return m.Op("MatMul", m.Op("Transpose", x), y) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := onnxtest.New()
			model := m.Output(build(m, m.Input("x", artifact.Float32, "n", "a"), m.Input("y", artifact.Float32, "n", "b")), artifact.Float32).Save(t)
			w := testworker.New(t, "")
			w.Do("load", model, "--name", "m", "--shape", "n=0..6,a=0..6,b=0..6")
			sizes, random, hits := []int64{0, 1, 2, 2, 4, 6, 7}, rand.New(rand.NewChaCha8(artifact.Sum([]byte(name)))), 0
			for range 30 {
				draw := func() int64 { return sizes[random.IntN(len(sizes))] }
				n, a, b := draw(), draw(), draw()
				inputs := slices.Concat(waves(n, a), waves(n, []int64{a, b}[random.IntN(2)]))
				if run := w.StartRun(inputs, "m", "--run-only"); run.Status() != 3 {
					matchesInterpreter(t, model, inputs, run.Outputs())
					hits++
				}
			}
			if hits == 0 || hits == 30 {
				t.Errorf("%d of 30 shapes hit, so one side is untested", hits)
			}
		})
	}
}
