package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strconv"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

func withStore(ts *testscript.TestScript, use func(context.Context, *embedded.Store) error) {
	store, err := embedded.Open(ts.Getenv("ARTIFACT_DATA"))
	ts.Check(err)
	defer store.Close()
	ts.Check(use(context.Background(), store))
}

// publish LANGUAGE KEY VARIANT ORIGIN stores an entry as a job does. ORIGIN is JSON, and its label is also
// what the entry is built for. A frame is precompiled and named. With a fifth argument, the origin is left out.
func publishCommand(ts *testscript.TestScript, _ bool, args []string) {
	code, program := artifact.Code{Hash: artifact.Sum([]byte(args[1])), Language: args[0]}, []byte(args[1]+args[2])
	model := sample.New("m").Entries[0]
	entry := artifact.Entry{
		Format: model.Format, Guards: model.Guards, Target: model.Target,
		Code: code.Hash, Kind: artifact.JIT, Backend: "python " + args[2], Annotation: args[2], Program: artifact.BlobOf(program),
	}
	ts.Check(json.Unmarshal([]byte(args[3]), &entry.Origin))
	entry.Edges = []artifact.Edge{{Kind: artifact.OnName, To: "built-for:" + entry.Origin.Label}}
	p := artifact.Publication{Code: code}
	if code.Language == "torch-frame" {
		entry.Kind, p.Name = artifact.Precompiled, entry.Origin.Label
	}
	if len(args) > 4 {
		entry.Origin = artifact.Origin{}
	}
	withStore(ts, func(ctx context.Context, store *embedded.Store) error {
		status, err := store.Status(ctx)
		ts.Check(err)
		p.Began, p.Entries = status.Revision, []artifact.Entry{entry}
		_, err = store.Publish(ctx, p, func(artifact.Blob) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(program)), nil })
		return err
	})
}

// hit KEY SECONDS reports a hit.
func hitCommand(ts *testscript.TestScript, _ bool, args []string) {
	saved, err := strconv.ParseFloat(args[1], 64)
	ts.Check(err)
	withStore(ts, func(ctx context.Context, store *embedded.Store) error {
		return store.Report(ctx, artifact.Tally{Served: []artifact.Served{{Code: artifact.Sum([]byte(args[0])), SecondsSaved: saved}}})
	})
}
