package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lone returns a cluster of one that is ready, in this process.
func lone(t *testing.T) *Cluster {
	server := httptest.NewUnstartedServer(nil)
	c, err := Open(Config{
		Dir: t.TempDir(), ID: "n1", Address: server.Listener.Addr().String(), LogSize: 32 << 10, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	server.Config.Handler = c.Handler()
	server.Start()
	t.Cleanup(func() {
		must(t, c.Close())
		server.Close()
	})
	testcluster.Eventually(t, c.Ready)
	return c
}

func put(t *testing.T, c *Cluster, key string, size int) {
	t.Helper()
	_, _, err := c.PutObject(t.Context(), storeapi.NewID(), storeapi.ObjectKey{Namespace: "n", Key: key}, bytes.NewReader(sample.Bytes(key, size)), -1)
	must(t, err)
}

// fromRival sends c a request, over the network, as a leader of the next term would.
func fromRival(t *testing.T, c *Cluster, request raft.AppendEntriesRequest) (accepted bool) {
	t.Helper()
	request.RPCHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("rival"), Addr: []byte("rival@")}
	request.Term = c.raft().CurrentTerm() + 1
	var response raft.AppendEntriesResponse
	must(t, c.raft().transport.NetworkTransport.AppendEntries(c.self().ID, c.self().target(), &request, &response))
	return response.Success
}

// Two leaders' entries with one index and one term would pass for each other, and the replicas would differ.
func TestALeaderDeposedByAHeartbeatWritesNothingInItsRivalsTerm(t *testing.T) {
	t.Parallel()
	c := lone(t)
	for range 3 {
		put(t, c, "key", 0)
		run := c.raft()
		rivals := run.CurrentTerm() + 1
		if !fromRival(t, c, raft.AppendEntriesRequest{}) {
			t.Fatal("the heartbeat was refused")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_ = run.await(ctx, run.Barrier(0).Error) // it may have been elected again
		cancel()
		var last raft.Log
		index, _ := c.log.LastIndex()
		if must(t, c.log.GetLog(index, &last)); last.Term == rivals {
			t.Fatalf("entry %d is of term %d, which the node did not lead", index, rivals)
		}
		testcluster.Eventually(t, func() error { return c.Sync(t.Context()) })
	}
}

// A transfer waits for ever behind an earlier one that timed out, and Raft refuses every write meanwhile.
func TestALeaderWhoseTransferHasHungWritesAgain(t *testing.T) {
	t.Parallel()
	c := lone(t)
	run, away := c.raft(), member{ID: "away", Address: c.config.Address}
	must(t, run.AddNonvoter(away.ID, away.target(), 0, 0).Error())
	put(t, c, "for the heir to lack", 0)
	testcluster.Eventually(t, func() error {
		if err := run.transferTo(t.Context(), away); c.raft() == run {
			return fmt.Errorf("there has been no restart: %w", err)
		}
		return nil
	})
	testcluster.Eventually(t, func() error { return c.write(t.Context(), &raftcmd.Mark{}, nil) })
}

// A leader that has lost an answer sends the same entries again.
func TestEntriesThatASnapshotCoversAreAccepted(t *testing.T) {
	t.Parallel()
	c := lone(t)
	for i := range 3 {
		put(t, c, fmt.Sprint(i), 20<<10)
	}
	testcluster.Eventually(t, func() error {
		if first, _ := c.log.FirstIndex(); first <= 3 {
			return errors.New("the log has not been trimmed")
		}
		return nil
	})
	term := c.raft().CurrentTerm()
	if !fromRival(t, c, raft.AppendEntriesRequest{PrevLogEntry: 2, PrevLogTerm: term, Entries: []*raft.Log{{Index: 3, Term: term}}}) {
		t.Error("they were refused, so the leader would send them, or a snapshot, for ever")
	}
}

func TestAFollowerThatIsBehindGetsLargeEntriesInBatches(t *testing.T) {
	t.Parallel()
	c := lone(t)
	half := make([]byte, maxBatch/2)
	for want, entries := range map[int][]*raft.Log{
		1: {{Index: 1, Data: make([]byte, 2*maxBatch)}, {Index: 2}},
		2: {{Index: 1, Data: half}, {Index: 2, Data: half}, {Index: 3, Data: half}},
	} {
		request := raft.AppendEntriesRequest{RPCHeader: c.raft().transport.header(), Entries: entries} // term 0 is refused
		must(t, c.raft().transport.AppendEntries(c.self().ID, c.self().target(), &request, new(raft.AppendEntriesResponse)))
		if len(request.Entries) != want {
			t.Errorf("%d of %d entries were sent, want %d", len(request.Entries), len(entries), want)
		}
	}
}
