package consensus

import (
	"errors"
	"math"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
)

// Package fencing uses the methods in this file to keep a copied or outdated folder from voting.

// Exclude keeps the node from sending or receiving Raft messages, until [Node.Include].
func (n *Node) Exclude(reason string, args ...any) {
	n.excluded.Set(artifact.Refuse(artifact.Unavailable, reason, args...))
}

// Include lets the node take part in Raft.
func (n *Node) Include() { n.excluded.Set(nil) }

// Excluded returns why the node takes no part in Raft, or nil.
func (n *Node) Excluded() error { return n.excluded.Err() }

// SetVoteFloor keeps the node from voting for a log that ends before floor.
func (n *Node) SetVoteFloor(floor Position) { n.voteFloor.Store(&floor) }

// MayVoteFor refuses a candidate that may lack entries which this member acknowledged and then lost.
func (n *Node) MayVoteFor(log Position) error {
	if floor := n.voteFloor.Load(); floor != nil && log.Before(*floor) {
		return errors.New("the candidate's log ends before that of another voter")
	}
	return nil
}

// AbstainUpTo restarts Raft so that it grants no vote, and follows no leader, that the member may have ruled out by term.
func (n *Node) AbstainUpTo(term uint64) {
	n.restartRaft(func() error {
		// The keys are those of hashicorp/raft's stable store.
		current, err := n.dir.Votes.GetUint64([]byte("CurrentTerm"))
		if err != nil || current > term {
			return err
		}
		return errors.Join(
			n.dir.Votes.SetUint64([]byte("CurrentTerm"), term),
			n.dir.Votes.SetUint64([]byte("LastVoteTerm"), term),
			n.dir.Votes.Set([]byte("LastVoteCand"), []byte("nobody")))
	})
}

// A Position is the end of a log.
type Position struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// Before is Raft's comparison of a candidate's log with a voter's.
func (p Position) Before(q Position) bool {
	return p.Term < q.Term || p.Term == q.Term && p.Index < q.Index
}

// LogEnd returns the end of this node's log.
func (n *Node) LogEnd() (Position, error) {
	snapshot := n.dir.Snapshots.Latest()
	last, err := n.dir.Log.LastIndex()
	if err != nil || last <= snapshot.Index {
		return Position{snapshot.Term, snapshot.Index}, err
	}
	var entry raft.Log
	if err := n.dir.Log.GetLog(last, &entry); err != nil {
		return Position{}, artifact.Refuse(artifact.Unavailable, "the log of node %s is changing: %v", n.net.Name(), err)
	}
	return Position{entry.Term, entry.Index}, nil
}

// LastIndex returns the index of the last entry that Raft has.
func (n *Node) LastIndex() uint64 { return n.current().LastIndex() }

// acknowledgements is how much of the log each peer is known to have had on its disk.
type acknowledgements struct {
	mu   sync.Mutex
	logs map[raft.ServerID]durableLog
}

type durableLog struct {
	index uint64
	term  uint64 // a leader of a later term may have cut the log short
}

// note records a follower's answer to this node as the leader of term.
func (d *acknowledgements) note(id raft.ServerID, index, term uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.logs == nil {
		d.logs = map[raft.ServerID]durableLog{}
	}
	if index > 0 {
		d.logs[id] = durableLog{index, term}
	}
}

// committed records a leader's commit index. No later leader takes those entries away.
func (d *acknowledgements) committed(id raft.ServerID, index uint64) {
	d.note(id, index, math.MaxUint64)
}

// HasLostEntries reports whether a peer, now in term with a log that ends at lastIndex, once acknowledged more.
func (n *Node) HasLostEntries(id raft.ServerID, term, lastIndex uint64) bool {
	n.acknowledged.mu.Lock()
	defer n.acknowledged.mu.Unlock()
	had := n.acknowledged.logs[id]
	return lastIndex < had.index && term <= had.term
}
