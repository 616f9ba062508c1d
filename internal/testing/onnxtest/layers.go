package onnxtest

import (
	"math"
	"math/rand/v2"

	"github.com/artifactd/artifactd/artifact"
)

// Layers returns a chain of square products on an input "x" of shape [1, width]. Each
// layer has normally distributed float32 weights, which are the same for the same seed.
func Layers(width int, seeds ...uint64) *Model {
	m := New()
	value, weights := m.Input("x", artifact.Float32, 1, width), make([]float32, width*width)
	for _, seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		for i := range weights {
			weights[i] = float32(random.NormFloat64() / math.Sqrt(float64(width)))
		}
		value = m.Op("MatMul", value, m.Const(artifact.NewTensor(artifact.Float32, []int64{int64(width), int64(width)}, weights)))
	}
	return m.Output(value, artifact.Float32)
}
