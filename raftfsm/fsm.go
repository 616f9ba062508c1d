// Package raftfsm is a store as the state machine of hashicorp/raft: an [FSM]
// applies the commands in the log, and [Snapshots] serves Raft's snapshots
// straight from the database.
//
// The commands are the daemon's own. They are declared in internal/storage/raftcmd, and
// only their encoding is kept from one release to the next.
package raftfsm

import (
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const marksKept = 256

// A mark is the state's checksum at an index.
type mark struct {
	index uint64
	sum   string
}

// An FSM applies the log to a store.
type FSM struct {
	store     storeapi.Store
	snapshots *Snapshots

	mu    sync.Mutex
	marks []mark // the latest
}

// New returns the state machine for a store and its snapshots.
func New(s storeapi.Store, snapshots *Snapshots) *FSM {
	return &FSM{store: s, snapshots: snapshots}
}

// Apply implements [raft.FSM]. It returns a [storeapi.Outcome], or the error that
// has failed the store. Entries that the store has already applied are skipped.
func (f *FSM) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch implements [raft.BatchingFSM]. Unlike Apply, it also receives configuration entries.
func (f *FSM) ApplyBatch(entries []*raft.Log) []any {
	commands, changes := make([]raftcmd.Command, len(entries)), make([]storeapi.Change, len(entries))
	decodeErrs := make([]error, len(entries))
	for i, entry := range entries {
		if entry.Type != raft.LogCommand {
			commands[i] = &raftcmd.Mark{} // a configuration only advances the index
		} else {
			commands[i], changes[i], decodeErrs[i] = raftcmd.Decode(entry.Data)
		}
		if decodeErrs[i] != nil {
			changes[i] = storeapi.Change{}
		}
		changes[i].Index = entry.Index
	}
	outcomes, err := f.store.ApplyAll(changes, func(i int, tx storeapi.Tx) (any, error) {
		if decodeErrs[i] != nil { // this fails the store, since no entry may be skipped
			return nil, fmt.Errorf("log entry %d: %w", changes[i].Index, decodeErrs[i])
		}
		if _, isMark := commands[i].(*raftcmd.Mark); isMark {
			f.mark(changes[i].Index, tx.Checksum())
		}
		return raftcmd.ApplyAudited(commands[i], tx)
	})
	results := make([]any, len(entries))
	for i := range results {
		results[i] = outcomes[i]
		if err != nil {
			results[i] = err
		}
	}
	return results
}

func (f *FSM) mark(index uint64, sum string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.marks = append(f.marks[max(len(f.marks)+1-marksKept, 0):], mark{index, sum})
}

// Checksum returns the state's checksum as of a recent [raftcmd.Mark], if this replica has applied it.
func (f *FSM) Checksum(index uint64) (sum string, found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.marks {
		if m.index == index {
			return m.sum, true
		}
	}
	return "", false
}

// Snapshot implements [raft.FSM].
func (f *FSM) Snapshot() (raft.FSMSnapshot, error) { return noCopy{}, nil }

// noCopy writes nothing, since the database is the snapshot; see [Snapshots].
type noCopy struct{}

func (noCopy) Persist(raft.SnapshotSink) error { return nil }
func (noCopy) Release()                        {}

// Restore implements [raft.FSM].
func (f *FSM) Restore(snapshot io.ReadCloser) error {
	if err := f.store.LoadSnapshot(snapshot); err != nil {
		return err
	}
	return f.snapshots.loaded()
}
