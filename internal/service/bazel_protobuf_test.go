package service

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
)

func FuzzWalk(f *testing.F) {
	wrap := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	digest := append(wrap(hashField, []byte(artifact.Sum(nil).String())), 0x10, 5)
	f.Add(slices.Concat(wrap(2, wrap(2, digest)), wrap(3, wrap(3, digest)), wrap(6, digest)))
	f.Add(wrap(1, wrap(1, wrap(2, digest))))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, m := range []message{actionResult(), tree()} {
			err := walk(bytes.NewReader(data), int64(len(data)), m, func(blob artifact.Blob, _ bool) error {
				if !bytes.Contains(bytes.ToLower(data), []byte(blob.Digest.String())) {
					t.Fatalf("%s is not in the message", blob.Digest)
				}
				return nil
			})
			if err != nil && !errors.Is(err, errMalformed) {
				t.Fatalf("the walk left the message: %v", err)
			}
		}
	})
}
