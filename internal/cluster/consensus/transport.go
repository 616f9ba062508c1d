package consensus

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const (
	redialEvery = 50 * time.Millisecond
	// maxBatch bounds the entries of one request, which Raft only counts, to what can cross a network within the timeout of an RPC.
	maxBatch = 4 << 20
)

// A transport is Raft's own, with a leader's additions here and a follower's in
// transport_inbox.go. Embedding it keeps pre-vote on.
type transport struct {
	*raft.NetworkTransport
	streams *peer.Streams
	node    *Node
	ctx     context.Context

	inbox    chan raft.RPC
	outdated atomic.Bool // Raft's idea of the files is wrong, and it is about to be restarted

	mu        sync.Mutex
	followers map[raft.ServerID]*follower
}

var _ raft.WithPreVote = (*transport)(nil)

// A follower is what the leader knows that a peer has.
type follower struct {
	matched   raft.AppendEntriesRequest // empty; fits the end of its log, and holds the last commit index sent
	target    raft.ServerAddress
	wanted    uint64 // a commit index that it waits to hear of
	wantedIn  uint64 // the term in which it asked
	notifying bool

	unanswered int // heartbeats sent for reads
}

func (n *Node) newTransport(ctx context.Context, logger hclog.Logger) *transport {
	t := &transport{streams: peer.NewStreams(ctx, n.net, n.Excluded), node: n, ctx: ctx, inbox: make(chan raft.RPC, 1), followers: map[raft.ServerID]*follower{}}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: t.streams, Logger: logger, MaxPool: 4, Timeout: peer.RPCTimeout, MsgpackUseNewTimeFormat: true,
		MaxRPCsInFlight: 1, // no pipeline: entries gather into batches while one is on its way
	})
	t.NetworkTransport.SetHeartbeatHandler(t.heartbeat)
	return t
}

func (t *transport) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(t.node.net.Self().ID), Addr: []byte(t.LocalAddr())}
}

// AppendEntries keeps trying a follower that is away. Were it to fail, Raft
// would back off for up to ten seconds, and leave the follower behind on its return.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 { // a heartbeat
		return t.NetworkTransport.AppendEntries(id, target, request, response)
	}
	request.Entries = firstBatch(request.Entries) // Raft looks at the request again, and goes on from there
	matched := *request
	matched.Entries = nil
	if n := len(request.Entries); n > 0 {
		matched.PrevLogEntry, matched.PrevLogTerm = request.Entries[n-1].Index, request.Entries[n-1].Term
	}
	// A follower commits up to the end of its log, though only this much of it is known to match.
	request.LeaderCommitIndex = min(request.LeaderCommitIndex, matched.PrevLogEntry)
	matched.LeaderCommitIndex = request.LeaderCommitIndex
	log, overlapped := t.node.dir.Log, !failpoint.Disabled("log-sync")
	if overlapped && !log.Durable(matched.PrevLogEntry) {
		go log.SyncTo(matched.PrevLogEntry) //nolint:errcheck // the call below waits for it and has its error
	}
	err := t.NetworkTransport.AppendEntries(id, target, request, response)
	for err != nil && t.waitToRetry(id, request.Term) {
		err = t.NetworkTransport.AppendEntries(id, target, request, response)
	}
	if err == nil && overlapped {
		err = log.SyncTo(matched.PrevLogEntry)
	}
	if err == nil && response.Success {
		t.node.acknowledged.note(id, matched.PrevLogEntry, request.Term)
		t.update(id, func(f *follower) { f.matched, f.target = matched, target })
	}
	return err
}

// RequestPreVote and RequestVote keep a node from standing with a log that it would not vote for.
func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	if err := t.node.MayVoteFor(Position{request.LastLogTerm, request.LastLogIndex}); err != nil {
		return err
	}
	return t.NetworkTransport.RequestPreVote(id, target, request, response)
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	if err := t.node.MayVoteFor(Position{request.LastLogTerm, request.LastLogIndex}); err != nil {
		return err
	}
	return t.NetworkTransport.RequestVote(id, target, request, response)
}

// firstBatch returns the entries that fit in maxBatch, or else the first alone.
func firstBatch(entries []*raft.Log) []*raft.Log {
	size := 0
	for i, entry := range entries {
		size += len(entry.Data)
		if size > maxBatch && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

// waitToRetry pauses, and reports whether this node still leads the peer in the given term.
func (t *transport) waitToRetry(id raft.ServerID, term uint64) bool {
	if !tasks.Sleep(t.ctx, redialEvery) {
		return false
	}
	_, isMember := peer.Find(t.node.Members(), id)
	return isMember && t.node.IsLeader() && t.node.current().CurrentTerm() == term
}

// InstallSnapshot fails only when the follower is back, since each try dumps the database.
func (t *transport) InstallSnapshot(id raft.ServerID, target raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	t.node.group.Logger.Info("sending a snapshot", "to", peer.Member{ID: id}.Name(), "bytes", request.Size)
	t.node.snapshotSends.begin()
	err := t.NetworkTransport.InstallSnapshot(id, target, request, response, data)
	t.node.snapshotSends.end()
	if err != nil && t.ctx.Err() == nil {
		t.node.group.Logger.Warn("a snapshot was not installed", "node", peer.Member{ID: id}.Name(), "error", err)
	}
	for away := err != nil; away && t.waitToRetry(id, request.Term); {
		away = !t.confirms(id, target, request.Term)
	}
	return err
}

// confirms sends a heartbeat, and reports whether the peer still follows this node in the given term.
func (t *transport) confirms(id raft.ServerID, target raft.ServerAddress, term uint64) bool {
	var response raft.AppendEntriesResponse
	err := t.NetworkTransport.AppendEntries(id, target, &raft.AppendEntriesRequest{RPCHeader: t.header(), Term: term}, &response)
	return err == nil && response.Success && response.Term == term
}

func (t *transport) update(id raft.ServerID, change func(*follower)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.followers[id]
	if f == nil {
		f = &follower{}
		t.followers[id] = f
	}
	change(f)
	commit := min(f.wanted, f.matched.PrevLogEntry)
	// What matched in an earlier term may since have been replaced by what was committed.
	if f.notifying || f.matched.Term < f.wantedIn || commit <= f.matched.LeaderCommitIndex {
		return
	}
	f.notifying, f.matched.LeaderCommitIndex = true, commit
	request, target := f.matched, f.target
	go func() {
		_ = t.NetworkTransport.AppendEntries(id, target, &request, new(raft.AppendEntriesResponse)) // Raft's timer makes up for a failure
		t.update(id, func(f *follower) { f.notifying = false })
	}()
}

// confirmsBounded is confirms, but does not pile heartbeats up on a peer that has hung.
func (t *transport) confirmsBounded(m peer.Member, term uint64) bool {
	const maxUnanswered = 4
	var busy bool
	t.update(m.ID, func(f *follower) { f.unanswered++; busy = f.unanswered > maxUnanswered })
	defer t.update(m.ID, func(f *follower) { f.unanswered-- })
	return !busy && t.confirms(m.ID, m.Target(), term)
}
