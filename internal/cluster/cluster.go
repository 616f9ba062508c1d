// Package cluster makes one store a replica among others.
//
// A write goes to the leader and through the log (write.go), after its large
// blobs have reached a quorum (blobs.go). A linearizable read waits for an index
// that the leader has confirmed (read.go). Nodes find each other in join.go and
// talk over the API's port (peers.go, transport.go).
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/certs"
	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/raftfsm"
	"github.com/artifactd/artifactd/store"
)

// Config says how to run a node.
type Config struct {
	Dir     string
	ID      string // if empty, the stored one, or else the host's name and the port
	Address string // where other nodes reach this one
	Join    []string
	Expect  int
	Replica bool

	Access access.Config
	TLS    *certs.Source // nil for none

	MaxSize       int64         // zero means no limit
	HoldTime      time.Duration // for which [Cluster.Hold] keeps objects from eviction
	MinFree       int64         // see [store.Options]
	LogSize       int64         // the Raft log is cut in half when it reaches this
	ScrubInterval time.Duration
	Logger        *slog.Logger
}

// A Cluster is this node's part of a cluster, and its way to the rest.
type Cluster struct {
	config Config
	logger *slog.Logger
	*replica

	ctx     context.Context // ends when the node must stop, with the cause
	stop    context.CancelCauseFunc
	workers sync.WaitGroup

	consensus  atomic.Pointer[consensus]
	restarts   chan struct{}
	restarting sync.Mutex
	leadership leadership
	peers      peers
	calls      calls
	mux        *http.ServeMux

	changing   sync.RWMutex // held by a change of voters, and shared by proposals that counted on them
	forwarding rounds[[]byte, []applied]
	readable   readable
	tokenLease lease
	caughtUp   atomic.Bool
	fetches    singleflight.Group
	reads      reads
	hot        hot
	holdPolicy leadersPolicy
	spooler    spooler
	sending    sending
	space      space
	counts     counts
	warned     time.Time // of another cluster's claim
}

// A replica is the open files of a data folder.
type replica struct {
	lock      *flock.Flock
	reserve   *disk.Reserve
	identity  *identityFile
	store     storeapi.Store
	log       *raftlog.Log
	votes     *raftlog.Votes
	snapshots *raftfsm.Snapshots
	fsm       *raftfsm.FSM
}

const (
	raftDir      = "raft"
	snapshotName = "snapshot.json"
)

// A FinalError stops a node that must not be started again until its operator has acted.
type FinalError struct{ error }

func (e FinalError) Unwrap() error { return e.error }

// Open opens the node's folder and starts its work. Its [Cluster.Handler] must be served at config.Address.
func Open(config Config) (*Cluster, error) {
	c := &Cluster{config: config, logger: config.Logger, restarts: make(chan struct{}, 1), mux: http.NewServeMux()}
	c.ctx, c.stop = context.WithCancelCause(context.Background())
	var err error
	if c.replica, err = openReplica(config, c.snapshotInstalled); err != nil {
		return nil, explain(err, config.Dir)
	}
	c.peers.init(c)
	c.leadership.changed()
	c.readable.init(c)
	c.forwarding.run = c.forward
	c.register()
	c.space.init(c)
	c.holdPolicy.init(c, config.HoldTime)
	c.spooler.init(c.store)
	if err := c.startRaft(); err != nil {
		return nil, errors.Join(explain(err, config.Dir), c.close())
	}
	for _, work := range []func(){c.supervise, c.tendMembership, c.fillBlobs, c.keepHouse, c.trimLog, c.scrub, c.watchSpace, c.watchVoters, c.watchFolder} {
		c.workers.Go(work)
	}
	return c, nil
}

func lockFolder(dir string) (*flock.Flock, error) {
	if err := disk.MakeDir(dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("%s is in use by another process; give each node its own --data", dir)
	}
	return lock, nil
}

func openReplica(config Config, installed func(index, term uint64) error) (r *replica, err error) {
	reserve := disk.NewReserve(config.Dir)
	err = reserve.Retry(func() (err error) {
		r, err = openFiles(config, reserve, installed)
		return err
	})
	if err != nil {
		return nil, err
	}
	_ = reserve.Fill() // until that succeeds, the node refuses uploads
	r.reserve, r.log.Reserve = reserve, reserve
	return r, nil
}

func openFiles(config Config, reserve *disk.Reserve, installed func(index, term uint64) error) (_ *replica, err error) {
	r := &replica{}
	defer func() {
		if err != nil {
			_ = r.close()
		}
	}()
	if r.lock, err = lockFolder(config.Dir); err != nil {
		return nil, err
	}
	if r.identity, err = openIdentity(config, reserve); err != nil {
		return nil, err
	}
	dir := filepath.Join(config.Dir, raftDir)
	if r.identity.get().Cluster == "" {
		err = os.RemoveAll(dir) // a bootstrap that was cut short, and that nobody has seen
	} else if !disk.Exists(filepath.Join(dir, "votes")) || !disk.Exists(filepath.Join(config.Dir, storeapi.DatabaseFile)) {
		err = fmt.Errorf("%w: its files are missing", storeapi.ErrDamaged)
	}
	if err != nil {
		return nil, err
	}
	if r.store, err = store.Open(config.Dir, store.Options{Logged: true, MinFree: config.MinFree}); err != nil {
		return nil, err
	}
	if r.log, err = raftlog.Open(dir, config.LogSize/8); err != nil {
		return nil, err
	}
	if r.votes, err = raftlog.OpenVotes(r.log); err != nil {
		return nil, err
	}
	if r.snapshots, err = raftfsm.OpenSnapshots(filepath.Join(dir, snapshotName), r.store, installed); err != nil {
		return nil, err
	}
	r.fsm = raftfsm.New(r.store, r.snapshots)
	latest := r.snapshots.Latest()
	return r, r.log.Rebase(latest.Index, latest.Term)
}

func (r *replica) close() (err error) {
	if r.votes != nil {
		err = r.votes.Close()
	}
	if r.log != nil {
		err = errors.Join(err, r.log.Close())
	}
	if r.store != nil {
		err = errors.Join(err, r.store.Close())
	}
	if r.lock != nil {
		err = errors.Join(err, r.lock.Close())
	}
	return err
}

// explain adds the way out to an error about damaged files.
func explain(err error, dir string) error {
	if errors.Is(err, storeapi.ErrDamaged) || errors.Is(err, raftlog.ErrDamaged) || errors.Is(err, disk.ErrDamaged) {
		return fmt.Errorf("%w; run `artifactd rebuild --data %s` and start the node again to copy the state from its peers, "+
			"or restore a backup if it has none", err, dir)
	}
	return err
}

// supervise stops the node when its files fail, and restarts Raft when asked to or after a full disk.
func (c *Cluster) supervise() {
	for c.ctx.Err() == nil {
		select {
		case <-c.store.Failed():
			c.stop(explain(c.store.Err(), c.config.Dir))
		case <-c.log.Failed():
			c.restartRaft(c.awaitLog)
		case <-c.restarts:
			c.logger.Info("restarting Raft from its files")
			c.restartRaft(c.awaitLog)
		case <-c.ctx.Done():
		}
	}
}

// Stopped is closed when the node cannot go on; [Cluster.Err] says why.
func (c *Cluster) Stopped() <-chan struct{} { return c.ctx.Done() }

// Err returns why the node has stopped, or nil.
func (c *Cluster) Err() error { return context.Cause(c.ctx) }

// Close stops the node's work and closes its folder.
func (c *Cluster) Close() error {
	c.stop(nil)
	c.workers.Wait()
	c.stopRaft()
	c.peers.client.CloseIdleConnections()
	return errors.Join(c.rewriteDeleted(), c.close())
}

// Store returns this node's replica, for reads that may be stale and for uploads.
func (c *Cluster) Store() storeapi.Store { return c.store }

// ID returns the node's ID.
func (c *Cluster) ID() string { return c.self().name() }

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
