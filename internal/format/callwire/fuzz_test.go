package callwire_test

import (
	"bytes"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/callwire"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"code":"m","tensors":[{"dtype":"int16","shape":[2,1]},{"dtype":"bool","shape":[]}]}` + "\nabcd\x01"))
	f.Add([]byte(`{"tensors":[{"dtype":"float32","shape":[4294967296,4294967296]}]}` + "\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		left := int64(len(body))
		tensors, _ := callwire.Decode(bytes.NewReader(body), left, new(artifact.Call), func(size int64) ([]byte, error) {
			if left -= size; left < 0 || size < 0 {
				t.Fatalf("a body of %d bytes asked for %d", len(body), size)
			}
			return make([]byte, size), nil
		})
		for _, tensor := range tensors {
			if size, err := tensor.ByteSize(); err != nil || size != int64(len(tensor.Data)) {
				t.Fatalf("%v has %d bytes: %v", tensor, len(tensor.Data), err)
			}
		}
	})
}
