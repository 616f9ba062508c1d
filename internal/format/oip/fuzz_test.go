package oip_test

import (
	"bytes"
	"testing"

	"github.com/artifactd/artifactd/internal/format/oip"
)

func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"inputs":[{"name":"a","datatype":"FP16","shape":[2,1],"data":[[1],[NaN]]},
		{"name":"b","datatype":"BOOL","shape":[2],"parameters":{"binary_data_size":2}}],"outputs":[{"name":"a"}]}`), []byte{0, 7})
	f.Add([]byte(`{"inputs":[{"datatype":"INT64","shape":[4294967296,4294967296,0],"data":[]}]}`), []byte{})
	f.Fuzz(func(t *testing.T, text, rest []byte) {
		request, err := oip.ParseRequest(text)
		if err != nil {
			return
		}
		const limit = 1 << 16
		left := int64(limit)
		tensors, _ := request.Tensors(bytes.NewReader(rest), limit, func(size int64) ([]byte, error) {
			if left -= size; left < 0 || size < 0 {
				t.Fatalf("asked for %d bytes, past the limit", size)
			}
			return make([]byte, size), nil
		})
		for _, tensor := range tensors {
			if err := tensor.Validate(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
