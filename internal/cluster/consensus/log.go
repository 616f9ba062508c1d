package consensus

import (
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const boundEvery = 100 * time.Millisecond

// An overlappedLog lets a leader send entries while it writes them. That is safe
// because a commit then needs a follower's answer, and the transport holds each
// answer back until the leader's own disk has caught up with it.
type overlappedLog struct {
	*raftlog.Log
	raft atomic.Pointer[raft.Raft]
}

func (l *overlappedLog) StoreLogs(entries []*raft.Log) error {
	if err := l.Append(entries); err != nil || failpoint.Disabled("log-sync") {
		return err
	}
	r := l.raft.Load()
	if r == nil || r.State() != raft.Leader || entries[0].Type != raft.LogCommand {
		return l.Sync()
	}
	voters := 0
	for _, server := range r.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	if voters < 2 {
		return l.Sync()
	}
	return nil
}

// haltingVotes ends Raft's main loop when a term cannot be saved, where Raft would panic.
// The log has failed by then, and so the node stops Raft.
type haltingVotes struct {
	*raftlog.Votes
	log *overlappedLog
}

func (v haltingVotes) SetUint64(key []byte, value uint64) error {
	err := v.Votes.SetUint64(key, value)
	if started := v.log.raft.Load() != nil; err != nil && started {
		runtime.Goexit()
	}
	return err
}

// SnapshotInstalled drops a log that the snapshot contradicts. Raft remembers
// that log's last entry, and if it lies past the snapshot Raft would refuse what
// follows and be sent snapshots forever. A restart makes it look again.
func (n *Node) SnapshotInstalled(index, term uint64) error {
	n.group.Logger.Info("loaded a snapshot from the leader", "index", index)
	if failpoint.Disabled("restart-after-snapshot") {
		return nil
	}
	last, _ := n.dir.Log.LastIndex()
	superseded := n.dir.Snapshots.Latest().Index > index
	if superseded || last >= index {
		n.current().transport.outdated.Store(true)
		n.current().restart()
	}
	if superseded {
		return nil
	}
	return n.dir.Log.Rebase(index, term)
}

// snapshotSends tracks the snapshots on their way to followers.
type snapshotSends struct {
	mu     sync.Mutex
	active int
	ended  time.Time
}

func (s *snapshotSends) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active++
}

func (s *snapshotSends) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active, s.ended = s.active-1, time.Now()
}

func (s *snapshotSends) recently() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.active > 0 || time.Since(s.ended) < 30*time.Second
}

// trackedSnapshots counts a leader's dump as part of its send. A large database takes
// so long to dump that the log would otherwise be trimmed past the snapshot meanwhile.
type trackedSnapshots struct {
	raft.SnapshotStore
	node *Node
}

func (s trackedSnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	if id == s.node.dir.Snapshots.Latest().ID { // or else a follower is opening one that it has received
		s.node.snapshotSends.begin()
		defer s.node.snapshotSends.end()
	}
	return s.SnapshotStore.Open(id)
}

// boundLog bounds the log in bytes; Raft would count entries.
func (n *Node) boundLog() {
	for tasks.Sleep(n.group.Ctx, boundEvery) {
		limit := n.logSize
		if n.snapshotSends.recently() {
			limit *= 16 // or the follower would need another snapshot as soon as it had this one
		}
		if n.dir.Log.Size() < limit {
			continue
		}
		if err := n.TrimLog(limit / 2); err != nil {
			n.group.Logger.Debug("the log was not trimmed", "error", err)
		}
	}
}

// TrimLog drops all but the newest entries that fit in keep bytes. A follower that needs older ones is sent a snapshot.
func (n *Node) TrimLog(keep int64) error {
	run := n.current()
	config := run.ReloadableConfig()
	config.TrailingLogs = max(n.dir.Log.Fitting(keep), 1)
	if err := run.ReloadConfig(config); err != nil {
		return err
	}
	return run.await(n.group.Ctx, func() error { return run.Snapshot().Error() })
}
