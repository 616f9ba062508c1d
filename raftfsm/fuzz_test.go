package raftfsm_test

import (
	"cmp"
	"encoding/json"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/raftfsm"
	"github.com/artifactd/artifactd/store"
)

// FuzzPublication holds that whatever a node admits can be read from the log
// and applied. An entry that cannot would stop every node.
func FuzzPublication(f *testing.F) {
	blob := artifact.BlobOf([]byte("x"))
	code := artifact.Code{Hash: blob.Digest, Inputs: []artifact.Param{{Name: "x", DType: artifact.Float32, Axes: []artifact.Axis{{Size: -1}}}}}
	entry := artifact.Entry{
		Format: artifact.EntryFormat, Code: code.Hash, Kind: artifact.JIT, Backend: "b", Target: artifact.Host(), Guards: anyInputs(f), Program: blob,
		Edges: []artifact.Edge{{Kind: "name", To: "cudnn"}},
	}
	sound := artifact.Publication{Code: code, Name: "m", Entries: []artifact.Entry{entry}, Depends: entry.Edges, Began: 1}
	seed, err := json.Marshal(sound)
	if err = cmp.Or(err, service.CheckPublication(&sound)); err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	s, err := store.Open(f.TempDir(), store.Options{HasLog: true})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = s.Close() })
	fsm := raftfsm.New(s, nil)
	f.Fuzz(func(t *testing.T, document []byte) {
		var p artifact.Publication
		if json.Unmarshal(document, &p) != nil || service.CheckPublication(&p) != nil {
			return
		}
		for _, command := range []raftcmd.Command{
			&raftcmd.Publish{Publication: p}, &raftcmd.Invalidate{Roots: p.Depends},
			&raftcmd.Reset{Code: p.Code.Hash, All: true}, &raftcmd.Expire{}, &raftcmd.Collect{},
		} {
			data, err := raftcmd.Encode(storeapi.ID{}, command, storeapi.Payload{Inline: []storeapi.Inline{{Blob: blob, Stored: []byte("x")}}})
			if err != nil {
				t.Fatal(err)
			}
			if err, failed := fsm.Apply(&raft.Log{Index: s.Index() + 1, Data: data}).(error); failed {
				t.Fatalf("%T: %v", command, err)
			}
		}
	})
}

func anyInputs(f *testing.F) json.RawMessage {
	manager, err := guard.New()
	if err != nil {
		f.Fatal(err)
	}
	text, err := json.Marshal(manager)
	if err != nil {
		f.Fatal(err)
	}
	return text
}
