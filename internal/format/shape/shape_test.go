package shape

import (
	"fmt"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func apply(text string, params ...artifact.Param) string {
	batch, seq := artifact.Axis{Size: -1, Name: "batch"}, artifact.Axis{Size: -1, Name: "seq"}
	if params == nil {
		params = []artifact.Param{
			{Name: "x", DType: artifact.Int64, Axes: []artifact.Axis{batch, seq}},
			{Name: "y", DType: artifact.Bool, Axes: []artifact.Axis{seq, {Size: 3}}},
		}
	}
	s, err := Parse(text)
	if err != nil {
		return err.Error()
	}
	v, err := s.Variant(params)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(v.Inputs, v.Dynamic)
}

func TestShapes(t *testing.T) {
	for text, want := range map[string]string{
		"batch=1,seq=128":         "[int64[1x128] bool[128x3]] []",
		"batch = 0 , seq=7":       "[int64[0x7] bool[7x3]] []",
		"x=4X9":                   "[int64[4x9] bool[9x3]] []",
		"batch=1,seq=1..512":      "[int64[1x2] bool[2x3]] [{0 1 1 512} {1 0 1 512}]",
		"x=4..8x9":                "[int64[4x9] bool[9x3]] [{0 0 4 8}]",
		"seq=5":                   "[int64[2x5] bool[5x3]] [{0 0 1 2147483648}]",
		"seq":                     "expected NAME=SIZES",
		"seq=1,":                  "expected NAME=SIZES",
		"seq=-1":                  `"-1" is neither`,
		"seq=8..1":                `"8..1" is neither`,
		"seq=1,seq=1":             "twice",
		"seq=1x2":                 "is one dimension",
		"z=1":                     `no input or dimension "z"; its inputs are x int64[batch x seq], y bool[seq x 3]`,
		"x=1":                     "with 2 axes",
		"y=1x4":                   "axis 1 cannot be 4",
		"x=1x2,seq=3":             `"seq" both 2 and 3`,
		"x=9999999999x9999999999": "overflows",
	} {
		if got := apply(text); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestAnInputOfUnknownRankNeedsItsShape(t *testing.T) {
	x := artifact.Param{Name: "x", DType: artifact.Int8}
	if got := apply("x=2x1..200", x); got != "[int8[2x128]] [{0 1 1 200}]" {
		t.Error(got)
	}
	if _, err := (Shape{}).Variant([]artifact.Param{x}); err == nil || !strings.Contains(err.Error(), "--shape x=") {
		t.Error(err)
	}
}
