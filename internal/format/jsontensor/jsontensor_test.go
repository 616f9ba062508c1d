package jsontensor_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/element"
	"github.com/artifactd/artifactd/internal/format/jsontensor"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func read(text string, dtype artifact.DType) (t artifact.Tensor, err error) {
	var array jsontensor.Array
	if err := jsontensor.Unmarshal([]byte(text), 0, &array); err != nil {
		return t, err
	}
	t.DType = dtype
	t.Shape, err = array.Shape()
	if err != nil {
		return t, err
	}
	size, _ := t.ByteSize()
	t.Data = make([]byte, size)
	return t, array.Fill(t, false)
}

func TestReading(t *testing.T) {
	for _, c := range []struct {
		text  string
		dtype artifact.DType
		want  string
	}{
		{" [ [1,2.0],\r\n\t[3e0, -4] ] ", artifact.Int8, "int8[2x2] [1,2,3,-4]"},
		{"7", artifact.Float32, "float32[] [7.0]"},
		{"[[],[]]", artifact.Float32, "float32[2x0] []"},
		{"[true,0,1]", artifact.Bool, "bool[3] [true,false,true]"},
		{"[0.1,-0.0]", artifact.Float16, "float16[2] [0.0999755859375,-0.0]"},
		{`[NaN,-Infinity,"Infinity"]`, artifact.Float32, `float32[3] ["NaN","-Infinity","Infinity"]`},
		{"[9007199254740993,-9223372036854775808]", artifact.Int64, "int64[2] [9007199254740993,-9223372036854775808]"},
		{"[18446744073709551615]", artifact.Uint64, "uint64[1] [18446744073709551615]"},

		{"[18446744073709551616]", artifact.Uint64, "which uint64 cannot hold"},
		{"[-9223372036854775809]", artifact.Int64, "which int64 cannot hold"},
		{"[1,1.5]", artifact.Int64, "element 1 is 1.5, which int64 cannot hold"},
		{"[2]", artifact.Bool, "which bool cannot hold"},
		{"[NaN]", artifact.Int32, "which int32 cannot hold"},
		{"[1e39]", artifact.Float32, "which float32 cannot hold"},
		{"[1e999]", artifact.Float64, "which no dtype can hold"},
		{"[1,null]", artifact.Float32, "element 1 is null, not a number"},
		{`["a NaN\"]"]`, artifact.Float32, `element 0 is "a NaN\", not a number`},
		{`[{"a":1}]`, artifact.Float32, "is an object"},
		{"[[1,2],[3]]", artifact.Float32, "along axis 1 differ in length: 2 and 1"},
		{"[[1],2]", artifact.Float32, "mixed at element 1"},
		{"[1,[2]]", artifact.Float32, "mixed at element 1"},
		{"[[],1]", artifact.Float32, "mixed at element 0"},
		{"[1,\n2,\n]", artifact.Float32, "line 3 is not valid JSON"},
		{strings.Repeat("[", 65) + strings.Repeat("]", 65), artifact.Float32, "nested over 64 deep"},
	} {
		tensor, err := read(c.text, c.dtype)
		got := fmt.Sprint(err)
		if err == nil {
			text, _ := jsontensor.Append(nil, tensor)
			got = fmt.Sprintf("%v %s", tensor, text)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q as %v: got %s, want %s", c.text, c.dtype, got, c.want)
		}
	}
}

func TestAnyTensorIsWrittenAsValidJSONAndReadsBack(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		want := artifact.Tensor{DType: artifact.DType(rapid.IntRange(int(artifact.Bool), int(artifact.Float64)).Draw(t, "dtype"))}
		want.Data = rapid.SliceOfN(rapid.Byte(), 64, 64).Draw(t, "data")
		text, err := jsontensor.Append(nil, want)
		if err != nil || !json.Valid(text) {
			t.Fatalf("%s: %v", text, err)
		}
		got, err := read(string(text), want.DType)
		if err != nil || len(got.Data) != len(want.Data) {
			t.Fatalf("%s gives %v, %v", text, got, err)
		}
		for i := range len(want.Data) / want.DType.Size() {
			if !element.Get(got, i).Equal(element.Get(want, i)) {
				t.Fatalf("element %d of %s reads back as %v", i, text, element.Get(got, i))
			}
		}
	})
}

func FuzzRead(f *testing.F) {
	f.Add(`[[1,NaN],["Infinity",true]]`)
	f.Add(`[[[]],[[],"\"["]]`)
	f.Fuzz(func(t *testing.T, text string) {
		if tensor, err := read(text, artifact.Float16); err == nil && len(tensor.Data) > 2*len(text) {
			t.Fatalf("%q gives %v", text, tensor)
		}
	})
}
