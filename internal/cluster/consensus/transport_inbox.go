package consensus

import (
	"slices"

	"github.com/hashicorp/raft"
)

// Consumer gives Raft's main loop the requests of other nodes.
func (t *transport) Consumer() <-chan raft.RPC { return t.inbox }

// SetHeartbeatHandler ignores Raft's handler, which runs beside the main loop. A
// leader that it deposed would go on to write entries in its rival's term.
func (t *transport) SetHeartbeatHandler(func(raft.RPC)) {}

// receive fills the inbox until the run ends.
func (t *transport) receive() {
	for {
		select {
		case rpc := <-t.NetworkTransport.Consumer():
			var refusal error
			switch request := rpc.Command.(type) {
			case *raft.AppendEntriesRequest:
				t.node.acknowledged.committed(raft.ServerID(request.ID), request.LeaderCommitIndex)
				t.skipCovered(request)
			case *raft.RequestPreVoteRequest:
				refusal = t.node.MayVoteFor(Position{request.LastLogTerm, request.LastLogIndex})
			case *raft.RequestVoteRequest:
				refusal = t.node.MayVoteFor(Position{request.LastLogTerm, request.LastLogIndex})
			}
			if refusal != nil {
				rpc.Respond(nil, refusal)
			} else {
				t.deliver(rpc)
			}
		case <-t.ctx.Done():
			return
		}
	}
}

func (t *transport) deliver(rpc raft.RPC) {
	select {
	case t.inbox <- rpc:
	case <-t.ctx.Done():
	}
}

// heartbeat answers at once if that changes nothing, so that a follower which
// waits for its disk does not cost the leader its quorum.
func (t *transport) heartbeat(rpc raft.RPC) {
	run, term := t.node.current(), rpc.Command.(*raft.AppendEntriesRequest).Term
	if run.State() != raft.Follower || run.CurrentTerm() != term {
		t.deliver(rpc)
		return
	}
	rpc.Respond(&raft.AppendEntriesResponse{RPCHeader: t.header(), Term: term, LastLog: run.LastIndex(), Success: true}, nil)
	rpc.RespChan = make(chan raft.RPCResponse, 1)
	select {
	case t.inbox <- rpc: // holds off an election
	default:
	}
}

// skipCovered takes out of a request what this node has only in its snapshot,
// which is committed and so matches any leader's log. Raft would refuse entries
// that follow one which it cannot find, and be sent them, or snapshots, for ever.
func (t *transport) skipCovered(request *raft.AppendEntriesRequest) {
	covered := t.node.dir.Snapshots.Latest().Index
	first, _ := t.node.dir.Log.FirstIndex()
	if request.PrevLogEntry > covered || first != 0 && first <= request.PrevLogEntry || t.outdated.Load() {
		return
	}
	request.PrevLogEntry, request.PrevLogTerm = 0, 0
	request.Entries = slices.DeleteFunc(request.Entries, func(entry *raft.Log) bool { return entry.Index <= covered })
}
