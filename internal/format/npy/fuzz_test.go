package npy_test

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
)

func FuzzDecode(f *testing.F) {
	var seed bytes.Buffer
	if err := npy.Encode(&seed, artifact.Tensor{DType: artifact.Int16, Shape: []int64{2, 3}, Data: []byte("abcdefghijkl")}); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Add(bytes.Replace(bytes.Replace(seed.Bytes(), []byte("False"), []byte("True "), 1), []byte("<"), []byte(">"), 1))
	f.Fuzz(func(t *testing.T, file []byte) {
		tensor, err := npy.Decode(bytes.Clone(file))
		var written bytes.Buffer
		if err != nil || npy.Encode(&written, tensor) != nil {
			return
		}
		if again, err := npy.Decode(written.Bytes()); err != nil || !reflect.DeepEqual(again, tensor) {
			t.Fatalf("%v reads back as %v, %v", tensor, again, err)
		}
	})
}
