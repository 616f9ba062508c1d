package web

import (
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/guard"
)

func TestGuardsInWords(t *testing.T) {
	shape := func(left string, op guard.Op, right string) guard.Guard {
		l, errLeft := dim.Parse(left)
		r, errRight := dim.Parse(right)
		if errLeft != nil || errRight != nil {
			t.Fatalf("%q or %q is not an expression", left, right)
		}
		return guard.Shape(l, op, r)
	}
	open := func(name string) artifact.Axis { return artifact.Axis{Size: -1, Name: name} }
	inputs := []artifact.Param{
		{Name: "ids", Axes: []artifact.Axis{open("batch"), open("seq")}},
		{Name: "s0 input[0]", Axes: []artifact.Axis{open("batch")}},
		{Name: "ids", Axes: []artifact.Axis{open("8"), open("any"), open("s0"), open("seq-1")}},
	}
	ids, odd, twin := guard.Input(0), guard.Input(1), guard.Input(2)
	for name, c := range map[string]struct {
		guards []guard.Guard
		want   []string
	}{
		"global state": {[]guard.Guard{guard.Global("grad_mode").Equals("off")}, []string{`grad_mode is "off"`}},
		"none":         {nil, nil},
		"fixed":        {[]guard.Guard{ids.Tensor(artifact.Int64, 1, guard.Open), odd.Tensor(artifact.Float32)}, []string{"ids is int64, of shape 1 × any", `"s0 input[0]" is float32, a scalar`}},
		"symbols take their axes' names, and the tightest bounds": {
			[]guard.Guard{
				ids.Tensor(artifact.Int64, guard.Open, guard.Open), ids.Symbol(0, 0), ids.Symbol(1, 1),
				shape("2", guard.AtMost, "s0"), shape("1", guard.AtMost, "s1"), shape("s1", guard.AtMost, "4096"), shape("s1", guard.AtMost, "100000"),
				shape("s0", guard.NotEqual, "s1"),
			},
			[]string{"ids is int64, of shape batch × seq", "batch is at least 2", "seq is from 1 to 4,096", "batch is not seq"},
		},
		"two symbols never share a name": {
			[]guard.Guard{ids.Tensor(artifact.Int64, guard.Open, 8), odd.Tensor(artifact.Int64, guard.Open), ids.Symbol(0, 0), odd.Symbol(1, 0)},
			[]string{"ids is int64, of shape batch × 8", `"s0 input[0]" is int64, of shape s1`},
		},
		"a symbol on a fixed axis is not lost": {
			[]guard.Guard{ids.Tensor(artifact.Int64, guard.Open, 8), ids.Symbol(0, 0), ids.Symbol(0, 1)},
			[]string{"ids is int64, of shape batch × 8", "ids: axis 1 = batch"},
		},
		"a name is not taken for a size, a symbol or another input": {
			[]guard.Guard{
				twin.Tensor(artifact.Int64, guard.Open, guard.Open, guard.Open, guard.Open),
				twin.Symbol(0, 0), twin.Symbol(1, 1), twin.Symbol(2, 2), twin.Symbol(3, 3), shape("s0", guard.Equal, "s3"),
			},
			[]string{`input[2] is int64, of shape "8" × "any" × "s0" × "seq-1"`, `"8" equals "seq-1"`},
		},
		"constants and keys are not reworded": {
			[]guard.Guard{
				guard.Arg(0).Equals("input[0]"), guard.Arg(1).Contains("input[0]"), guard.Global("ids").Equals("on"),
				guard.Aliased(guard.Global("a == b"), guard.Global("input[0]")),
			},
			[]string{
				`arg[0] is "input[0]"`, `arg[1]: a collection with "input[0]"`, `global["ids"] is "on"`,
				`the same memory at [global["a == b"] global["input[0]"]]`,
			},
		},
		"a constant that is cut short says so": {
			[]guard.Guard{guard.Global("flags").Equals(strings.Repeat("é", 81))},
			[]string{`flags is "` + strings.Repeat("é", 80) + `"…`},
		},
		"a device is not lost": {
			[]guard.Guard{ids.Match(guard.TensorMatch{DType: artifact.Int64, Sizes: []int64{2}, Device: "cuda\n0"}), odd.Length(3)},
			[]string{`ids: int64[2] on "cuda\n0"`, `"s0 input[0]": length 3`},
		},
	} {
		manager, err := guard.New(c.guards...)
		if err != nil {
			t.Fatal(name, err)
		}
		serialized, err := manager.MarshalJSON()
		if got := guardsInWords(serialized, inputs); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}
