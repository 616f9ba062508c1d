// Package consensus is the replicated log: hashicorp/raft, with what a node adds to it.
//
// A write goes to the leader and through the log (propose.go). A linearizable read waits
// for an index that the leader has confirmed (read.go).
package consensus

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// A Node is this node's part in Raft. It outlasts restarts of the Raft library, each of which is a raftRun.
type Node struct {
	// Clock gives the leader's time to each command. It may be replaced before the node is started.
	Clock func() time.Time

	group   *tasks.Group
	net     *peer.Network
	dir     *datadir.Dir
	logSize int64

	run        atomic.Pointer[raftRun]
	restarts   chan struct{}
	restarting sync.Mutex
	suspended  tasks.Condition // set while a full disk keeps Raft stopped
	leadership leadership

	proposeCall peer.Call[proposal, []Applied]
	sharing     batcher[[]byte, []Applied]
	changing    sync.RWMutex // held by a change of members, and shared by proposals that counted on them

	readIndexCall peer.Call[uint64, uint64]
	readIndexes   batcher[peer.None, uint64] // any node asks the leader
	confirmations batcher[peer.None, uint64] // the leader asks the voters
	committedTerm atomic.Uint64              // the last term in which this node committed a command as leader

	excluded      tasks.Condition
	voteFloor     atomic.Pointer[Position]
	acknowledged  acknowledgements
	snapshotSends snapshotSends
}

// New returns a node that has yet to be started. It keeps its log under about logSize bytes.
func New(group *tasks.Group, net *peer.Network, dir *datadir.Dir, logSize int64) *Node {
	n := &Node{Clock: time.Now, group: group, net: net, dir: dir, logSize: logSize, restarts: make(chan struct{}, 1)}
	n.leadership.changed()
	n.proposeCall, n.readIndexCall = peer.NewCall(net, "propose", n.propose), peer.NewCall(net, "read-index", n.readIndex)
	n.sharing.run, n.readIndexes.run, n.confirmations.run = n.submitShared, n.askReadIndex, n.confirmLeadership
	net.Handle(http.MethodGet, "raft", func(w http.ResponseWriter, r *http.Request) error {
		return n.current().transport.streams.Serve(w, r)
	})
	return n
}

// Start starts Raft and the node's background work.
func (n *Node) Start() error {
	if err := n.startRaft(); err != nil {
		return n.dir.Explain(err)
	}
	n.group.Go(n.supervise)
	n.group.Go(n.boundLog)
	n.group.Go(n.raiseVersion)
	return nil
}

// Close stops Raft. The group must have ended.
func (n *Node) Close() { n.stopRaft() }

// supervise stops the node when its files fail, and restarts Raft when asked to or after a full disk.
func (n *Node) supervise() {
	for n.group.Ctx.Err() == nil {
		select {
		case <-n.dir.Store.Failed():
			n.group.Stop(n.dir.Explain(n.dir.Store.Err()))
		case <-n.dir.Log.Failed():
			n.restartRaft(n.awaitLog)
		case <-n.restarts:
			n.group.Logger.Info("restarting Raft from its files")
			n.restartRaft(n.awaitLog)
		case <-n.group.Ctx.Done():
		}
	}
}

// restartRaft stops Raft, calls between, and starts it again from its files.
func (n *Node) restartRaft(between func() error) {
	n.restarting.Lock()
	defer n.restarting.Unlock()
	n.stopRaft()
	err := between()
	if err == nil {
		err = n.startRaft()
	}
	if err != nil {
		n.group.Stop(err)
	}
}

// Bootstrap forms a new cluster of the given voters.
func (n *Node) Bootstrap(founders []peer.Member) {
	var configuration raft.Configuration
	for _, m := range founders {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: m.ID, Address: m.Target()})
	}
	n.restartRaft(func() error {
		if err := raft.BootstrapCluster(n.raftConfig(), n.dir.Log, n.dir.Votes, n.dir.Snapshots, nil, configuration); err != nil {
			return err
		}
		n.group.Logger.Info("forming a new cluster", "voters", len(founders))
		return n.dir.Identity.Update(func(id *datadir.Identity) { id.Cluster = storeapi.NewID().String() })
	})
}

// Suspended returns an error while a full disk keeps Raft stopped.
func (n *Node) Suspended() error { return n.suspended.Err() }

// awaitLog runs while Raft is stopped. If a full disk has failed the log, it waits for room and reopens it.
func (n *Node) awaitLog() error {
	_ = n.dir.Log.Sync() // a failure shows in Err
	err := n.dir.Log.Err()
	if !disk.IsFull(err) {
		return n.dir.Explain(err)
	}
	n.group.Logger.Error("the disk is full: serving reads only, until there is room", "error", err)
	n.suspended.Set(artifact.Refuse(artifact.NoSpace, "the disk of node %s is full, so it serves only reads; free some space on it", n.net.Name()))
	defer n.suspended.Set(nil)
	n.leadership.changed()
	for disk.IsFull(err) && tasks.Sleep(n.group.Ctx, time.Second) {
		if failure := n.dir.Store.Err(); failure != nil {
			return n.dir.Explain(failure)
		}
		// A follower would be sent the same entries at once. A lone voter needs room only to elect itself.
		if len(n.net.Others(n.Voters())) > 0 && n.dir.Reserve.Depleted() {
			continue
		}
		err = n.dir.Log.Reopen()
		if err == nil {
			latest := n.dir.Snapshots.Latest()
			err = n.dir.Log.Rebase(latest.Index, latest.Term)
		}
	}
	return n.dir.Explain(err)
}
