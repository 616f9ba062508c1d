package web

import (
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/format/shape"
)

func TestSizesAreChosenThatTheGuardsAccept(t *testing.T) {
	named := []artifact.Axis{{Size: -1, Name: "batch"}, {Size: -1, Name: "seq"}}
	for _, c := range []struct {
		axes             []artifact.Axis
		fixed            []int64
		relations, given string
		want             string
	}{
		{named, nil, "", "", "[2 x 128]"},
		{named, nil, "4 <= s0; s0 <= 8; s1 <= 16", "", "[4 x 16]"},
		{named, nil, "s1 == 100*div(s1,100); 2001 <= s1", "", "[2 x 2100]"},
		{named, nil, "s0 == 2*s1+1", "", "[3 x 1]"},
		{named, nil, "s1 == 1000000", "", "[2 x 1000000]"},
		{named, nil, "s1 == 3*s0", "batch=9", "[9 x 27]"},
		{named, nil, "s1 == 7*div(s1,7)", "seq=200..300", "[2 x 203]"},
		{named, []int64{5, 0}, "", "", "[5 x 0]"},
		{nil, nil, "s1 <= 3", "", "[2 x 3]"},
		{named, nil, "s0 <= 8", "batch=9", "no sizes"},
		{named, []int64{5, 5}, "", "batch=9", "no sizes"},
		{named, nil, "2*s0 == 2*s1+1", "", "no sizes"},
	} {
		x := guard.Input(0)
		guards := []guard.Guard{x.Tensor(artifact.Int64, guard.Open, guard.Open), x.Symbol(0, 0), x.Symbol(1, 1)}
		if c.fixed != nil {
			guards = []guard.Guard{x.Tensor(artifact.Int64, c.fixed...)}
		}
		for _, text := range strings.FieldsFunc(c.relations, func(r rune) bool { return r == ';' }) {
			r := relationOf(text)
			guards = append(guards, guard.Shape(r.left, r.op, r.right))
		}
		manager, err := guard.New(guards...)
		if err != nil {
			t.Fatal(err)
		}
		serialized, _ := manager.MarshalJSON()
		given, _ := shape.Parse(c.given) // the zero Shape for ""
		inputs, err := fitInputs([]artifact.Param{{Name: "x", DType: artifact.Int64, Axes: c.axes}}, serialized, given)
		if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && inputs[0].String() != "int64"+c.want {
			t.Errorf("%q with the shape %q: got %v, %v; want %s", c.relations, c.given, inputs, err, c.want)
		}
	}
}
