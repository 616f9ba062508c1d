package raftcmd

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func plainPut(t testing.TB) (PutObject, string) {
	put := PutObject{ObjectKey: storeapi.ObjectKey{Namespace: "ccache", Key: "a/b {c}:d"}, Blob: artifact.BlobOf([]byte("x"))}
	text, err := json.Marshal(put)
	if err != nil {
		t.Fatal(err)
	}
	return put, string(text)
}

func TestAnOrdinaryPutIsPlain(t *testing.T) {
	want, text := plainPut(t)
	var got PutObject
	if !got.parsePlain([]byte(text)) || got != want {
		t.Errorf("%s was read as %+v", text, got)
	}
}

func FuzzAPlainPutReadsAsItsJSONDoes(f *testing.F) {
	_, text := plainPut(f)
	for old, variants := range map[string][]string{
		`a/b`:     {`a/b`, ``, `\u003c`, `\"`, `"`, "\x00", "\xff", "é", `","key":"x`, `","owner":"x`},
		`:1}`:     {`:-1}`, `:01}`, `:+1}`, `:1.0}`, `:}`, `:9223372036854775808}`, `:1,"size":2}`},
		`}}`:      {`}`, `}}}`, `},"owner":"x"}`},
		`digest"`: {`digest":"0","x"`},
	} {
		for _, variant := range variants {
			f.Add([]byte(strings.Replace(text, old, variant, 1)))
		}
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var got, want PutObject
		if !got.parsePlain(text) {
			return
		}
		if err := decodeAll(text, &want); err != nil || got != want {
			t.Fatalf("%q was read as %+v, and as JSON it is %+v, %v", text, got, want, err)
		}
	})
}
