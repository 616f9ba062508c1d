package tensorview

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func TestLines(t *testing.T) {
	nan := float32(math.NaN())
	long := make([]float32, 1000)
	long[281], long[7], long[900] = 9.87654, 3, 5
	for want, tensor := range map[string]artifact.Tensor{
		"":                              artifact.NewTensor(artifact.Float32, []int64{0, 4}, []float32{}),
		"values:  -3":                   artifact.NewTensor(artifact.Int8, nil, []int8{-3}),
		"values:  true false":           artifact.NewTensor(artifact.Bool, []int64{2}, []uint8{1, 0}),
		"values:  18446744073709551615": artifact.NewTensor(artifact.Uint64, nil, []uint64{math.MaxUint64}),
		"values:  1 -2 5.96e-08 +Inf|largest: [3] +Inf, [0] 1, [2] 5.96e-08":        artifact.NewTensor(artifact.Float16, []int64{4}, []uint16{0x3c00, 0xc000, 1, 0x7c00}),
		"values:  0 0 0 0 0 0 0 3 ...|largest: [281] 9.877, [900] 5, [7] 3":         artifact.NewTensor(artifact.Float32, []int64{1, 1000}, long),
		"values:  NaN 1 2 3|largest in row 0: [1] 1|largest in row 1: [1] 3, [0] 2": artifact.NewTensor(artifact.Float32, []int64{2, 2}, []float32{nan, 1, 2, 3}),
	} {
		if got := strings.Join(Lines(tensor), "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestJSONSurvivesNaN(t *testing.T) {
	got, err := json.Marshal(Of(artifact.NewTensor(artifact.Float32, []int64{2}, []float32{float32(math.NaN()), 0.1})))
	if want := `{"values":["NaN",0.1],"largest":[[{"index":1,"value":0.1}]]}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}
