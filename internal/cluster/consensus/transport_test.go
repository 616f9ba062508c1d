package consensus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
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

// lone returns a node that is the only voter, with none of a cluster's other parts.
func lone(t *testing.T) *Node {
	const logSize = 32 << 10
	server, group := httptest.NewUnstartedServer(nil), tasks.NewGroup(slog.New(slog.DiscardHandler))
	dir, err := datadir.Open(datadir.Config{Dir: t.TempDir(), ID: "n1", LogSize: logSize}, nil)
	must(t, err)
	net := peer.New(group.Ctx, peer.Config{Address: server.Listener.Addr().String()}, dir)
	n := New(group, net, dir, logSize)
	must(t, n.Start())
	server.Config.Handler = net.Handler()
	server.Start()
	t.Cleanup(func() {
		group.Stop(nil)
		group.Wait()
		n.Close()
		net.Close()
		must(t, dir.Close())
		server.Close()
	})
	n.Bootstrap([]peer.Member{net.Self()})
	testcluster.Eventually(t, func() error { return n.RequireVersion(t.Context(), storeapi.Latest) })
	return n
}

func commit(t *testing.T, n *Node, command raftcmd.Command, payload storeapi.Payload) error {
	entry, err := raftcmd.Encode(storeapi.NewID(), command, payload)
	must(t, err)
	done, err := n.Commit(t.Context(), entry, nil)
	return cmp.Or(err, done.Result(nil))
}

func put(t *testing.T, n *Node, key string, size int) {
	t.Helper()
	payload, blob, err := n.dir.Store.PackStream(bytes.NewReader(sample.Bytes(key, size)), -1)
	must(t, err)
	must(t, commit(t, n, &raftcmd.PutObject{ObjectKey: storeapi.ObjectKey{Namespace: "n", Key: key}, Blob: blob}, payload))
}

// fromRival sends n a request, over the network, as a leader of the next term would.
func fromRival(t *testing.T, n *Node, request raft.AppendEntriesRequest) (accepted bool) {
	t.Helper()
	request.RPCHeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("rival"), Addr: []byte("rival@")}
	request.Term = n.current().CurrentTerm() + 1
	var response raft.AppendEntriesResponse
	must(t, n.current().transport.NetworkTransport.AppendEntries(n.net.Self().ID, n.net.Self().Target(), &request, &response))
	return response.Success
}

// Two leaders' entries with one index and one term would pass for each other, and the replicas would differ.
func TestALeaderDeposedByAHeartbeatWritesNothingInItsRivalsTerm(t *testing.T) {
	t.Parallel()
	n := lone(t)
	for range 3 {
		put(t, n, "key", 0)
		run := n.current()
		rivals := run.CurrentTerm() + 1
		if !fromRival(t, n, raft.AppendEntriesRequest{}) {
			t.Fatal("the heartbeat was refused")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_ = run.await(ctx, run.Barrier(0).Error) // it may have been elected again
		cancel()
		var last raft.Log
		index, _ := n.dir.Log.LastIndex()
		if must(t, n.dir.Log.GetLog(index, &last)); last.Term == rivals {
			t.Fatalf("entry %d is of term %d, which the node did not lead", index, rivals)
		}
		testcluster.Eventually(t, func() error { return n.Sync(t.Context()) })
	}
}

// A transfer waits for ever behind an earlier one that timed out, and Raft refuses every write meanwhile.
func TestALeaderWhoseTransferHasHungWritesAgain(t *testing.T) {
	t.Parallel()
	n := lone(t)
	run, away := n.current(), peer.Member{ID: "away", Address: n.net.Self().Address}
	must(t, run.AddNonvoter(away.ID, away.Target(), 0, 0).Error())
	put(t, n, "for the successor to lack", 0)
	testcluster.Eventually(t, func() error {
		if err := run.transferTo(t.Context(), away); n.current() == run {
			return fmt.Errorf("there has been no restart: %w", err)
		}
		return nil
	})
	testcluster.Eventually(t, func() error { return commit(t, n, &raftcmd.Mark{}, storeapi.Payload{}) })
}

// A leader that has lost an answer sends the same entries again.
func TestEntriesThatASnapshotCoversAreAccepted(t *testing.T) {
	t.Parallel()
	n := lone(t)
	for i := range 3 {
		put(t, n, fmt.Sprint(i), 20<<10)
	}
	testcluster.Eventually(t, func() error {
		if first, _ := n.dir.Log.FirstIndex(); first <= 3 {
			return errors.New("the log has not been trimmed")
		}
		return nil
	})
	term := n.current().CurrentTerm()
	if !fromRival(t, n, raft.AppendEntriesRequest{PrevLogEntry: 2, PrevLogTerm: term, Entries: []*raft.Log{{Index: 3, Term: term}}}) {
		t.Error("they were refused, so the leader would send them, or a snapshot, for ever")
	}
}

func TestAFollowerThatIsBehindGetsLargeEntriesInBatches(t *testing.T) {
	t.Parallel()
	n := lone(t)
	half := make([]byte, maxBatch/2)
	for want, entries := range map[int][]*raft.Log{
		1: {{Index: 1, Data: make([]byte, 2*maxBatch)}, {Index: 2}},
		2: {{Index: 1, Data: half}, {Index: 2, Data: half}, {Index: 3, Data: half}},
	} {
		request := raft.AppendEntriesRequest{RPCHeader: n.current().transport.header(), Entries: entries} // term 0 is refused
		must(t, n.current().transport.AppendEntries(n.net.Self().ID, n.net.Self().Target(), &request, new(raft.AppendEntriesResponse)))
		if len(request.Entries) != want {
			t.Errorf("%d of %d entries were sent, want %d", len(request.Entries), len(entries), want)
		}
	}
}
