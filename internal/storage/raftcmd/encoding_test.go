package raftcmd

import (
	"reflect"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func FuzzDecode(f *testing.F) {
	blob := artifact.BlobOf([]byte("x"))
	payload := storeapi.Payload{Upload: storeapi.ID{2}, Files: []artifact.Blob{blob}, Inline: []storeapi.Inline{{Blob: blob, Stored: []byte("x")}}}
	for _, command := range []Command{&PutObject{Blob: blob}, &Publish{}, &RevokeToken{Name: "ci"}} {
		entry, err := Encode(storeapi.ID{1}, command, payload)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(WithActor(entry, command, artifact.Actor{Token: "ci"}))
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		command, change, err := Decode(entry)
		if err != nil {
			return
		}
		if entry, err = Encode(change.Request, command, change.Payload); err != nil {
			return
		}
		if _, again, err := Decode(entry); err != nil || again.Request != change.Request || !reflect.DeepEqual(again.Payload, change.Payload) {
			t.Fatalf("%+v reads back as %+v, %v", change, again, err)
		}
	})
}
