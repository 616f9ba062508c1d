package shape_test

import (
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/shape"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"x=1x3x224", "batch=1..8,seq=0..512", "x = 2×3×4..9223372036854775807"} {
		f.Add(seed)
	}
	axes := []artifact.Axis{{Name: "batch", Size: -1}, {Size: 3}, {Name: "seq", Size: -1}}
	params := []artifact.Param{{Name: "x", DType: artifact.Float32, Axes: axes}}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := shape.Parse(text)
		if err != nil {
			return
		}
		variant, _ := s.Variant(params) // empty after an error
		for _, r := range variant.Dynamic {
			if size := variant.Inputs[r.Input].Shape[r.Axis]; r.Min < 0 || size < r.Min || size > r.Max {
				t.Fatalf("the example size %d is outside %+v", size, r)
			}
		}
	})
}
