package artifact_test

import (
	"errors"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
)

func ExampleTarget_Fits() {
	built := artifact.Target{OS: "linux", Arch: "amd64", ABI: artifact.KernelABI, Features: []string{"avx2", "fma"}}
	host := artifact.Target{OS: "linux", Arch: "amd64", ABI: artifact.KernelABI, Features: []string{"avx2"}}
	fmt.Println(built, built.Fits(host))
	// Output: linux/amd64+avx2+fma needs fma, which this CPU lacks
}

func ExampleNewTensor() {
	t := artifact.NewTensor(artifact.Float32, []int64{2, 2}, []float32{1, 2, 3, 4})
	fmt.Println(t, len(t.Data), artifact.Values[float32](t))
	// Output: float32[2x2] 16 [1 2 3 4]
}

func ExampleFrameState_Merge() {
	seen := func(shape ...int64) artifact.FrameState {
		return artifact.FrameOf(artifact.Variant{Inputs: []artifact.Tensor{{Shape: shape}}})
	}
	sizes := seen(1, 128).Merge(seen(8, 128)).Sizes(0, 2)
	fmt.Println(sizes[0] == artifact.Varies, sizes[1])
	// Output: true 128
}

func ExampleRefusal() {
	err := fmt.Errorf("publishing: %w", artifact.Refuse(artifact.Stale, "cudnn was invalidated"))
	fmt.Println(errors.Is(err, artifact.Stale), errors.Is(err, artifact.ErrNotFound))
	// Output: true false
}
