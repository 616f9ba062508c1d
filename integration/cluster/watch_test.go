package cluster_test

import (
	"context"
	"fmt"
	"iter"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// events returns a function that gives a watch's next event, other than progress.
func events(t *testing.T, watch func(context.Context, artifact.Cursor) iter.Seq2[artifact.Event, error], since artifact.Cursor) func() artifact.Event {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testcluster.Patience)
	next, stop := iter.Pull2(watch(ctx, since))
	t.Cleanup(func() { cancel(); stop() })
	if since == (artifact.Cursor{}) {
		_, err, _ := next() // says where "now" is
		must(t, err)
	}
	return func() artifact.Event {
		for {
			event, err, _ := next()
			if must(t, err); event.Kind != artifact.EventProgress {
				return event
			}
		}
	}
}

func TestAWatchResumesAfterADisconnectAndASnapshot(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, "--log-size", "32KiB")
	all, watched := c.Client(), c.Nodes[0]
	codes, objects := events(t, all.Watch, artifact.Cursor{}), events(t, watched.Client().WatchObjects, artifact.Cursor{})

	m := sample.New("m")
	published, err := all.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	watched.Kill()
	_, reset, err := all.Reset(t.Context(), m.Code.Hash, false)
	must(t, err)
	for _, want := range []artifact.Event{
		{Cursor: artifact.Cursor{Revision: published}, Kind: artifact.EventPublish, Code: m.Code.Hash},
		{Cursor: artifact.Cursor{Revision: published}, Kind: artifact.EventName, Code: m.Code.Hash, Name: "m"},
		{Cursor: artifact.Cursor{Revision: reset}, Kind: artifact.EventReset, Code: m.Code.Hash},
	} {
		got := codes()
		if want.History = got.History; got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}

	const count = 20
	for i := range count {
		must(t, tryPut(t, all, fmt.Sprint(i), sample.Bytes("filler", 20<<10)))
	}
	waitTrimmed(t, c.Leader(), c.Followers()[0])
	watched.Start()
	watched.WaitLog("loaded a snapshot")
	must(t, all.DeleteObject(t.Context(), namespace, "0"))
	for i := range count {
		if got := objects(); got.Kind != artifact.EventPut || got.Key != fmt.Sprint(i) {
			t.Fatalf("event %d is %+v", i, got)
		}
	}
	if got := objects(); got.Kind != artifact.EventDelete {
		t.Fatalf("got %+v, want the deletion", got)
	}
}
