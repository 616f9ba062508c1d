// Package datadir is the data folder of a node: its identity, its Raft log and its store.
package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/raftlog"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/raftfsm"
	"github.com/artifactd/artifactd/store"
)

// Config says how to open a folder.
type Config struct {
	Dir     string
	ID      string // if empty, the stored one, or else the host's name and the port
	Address string // where other nodes reach this one
	MinFree int64  // see [store.Options]
	LogSize int64  // the Raft log is cut in half when it reaches this
	Cache   bool   // see [store.Options]
	MaxDisk int64  // likewise
}

// A Dir is the open files of a data folder.
type Dir struct {
	Path         string
	Reserve      *disk.Reserve
	Identity     *IdentityFile
	Incarnations *IncarnationFile
	Store        storeapi.Store
	Log          *raftlog.Log
	Votes        *raftlog.Votes
	Snapshots    *raftfsm.Snapshots
	FSM          *raftfsm.FSM
	// Unwritable is set while deleted files cannot be written again.
	Unwritable tasks.Condition

	lock *flock.Flock
}

const (
	raftDir      = "raft"
	snapshotName = "snapshot.json"
)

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

// Open opens a folder, and begins a new incarnation of its node. installed is told of each snapshot from a leader.
func Open(config Config, installed func(index, term uint64) error) (d *Dir, err error) {
	reserve := disk.NewReserve(config.Dir)
	err = reserve.Retry(func() (err error) {
		d, err = openFiles(config, reserve, installed)
		return err
	})
	if err != nil {
		return nil, (&Dir{Path: config.Dir}).Explain(err)
	}
	_ = reserve.Fill() // until that succeeds, the node refuses uploads
	d.Reserve, d.Log.Reserve = reserve, reserve
	return d, nil
}

func openFiles(config Config, reserve *disk.Reserve, installed func(index, term uint64) error) (_ *Dir, err error) {
	d := &Dir{Path: config.Dir}
	defer func() {
		if err != nil {
			_ = d.close()
		}
	}()
	d.lock, err = lockFolder(config.Dir)
	if err != nil {
		return nil, err
	}
	d.Identity, err = openIdentity(config)
	if err != nil {
		return nil, err
	}
	d.Incarnations, err = beginIncarnation(config.Dir, d.MemberID(), reserve)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(config.Dir, raftDir)
	if d.Identity.Get().Cluster == "" {
		err = os.RemoveAll(dir) // a bootstrap that was cut short, and that nobody has seen
	} else if !disk.Exists(filepath.Join(dir, "votes")) || !disk.Exists(filepath.Join(config.Dir, storeapi.DatabaseFile)) {
		err = fmt.Errorf("%w: its files are missing", storeapi.ErrDamaged)
	}
	if err != nil {
		return nil, err
	}
	d.Store, err = store.Open(config.Dir, store.Options{HasLog: true, MinFree: config.MinFree, Cache: config.Cache, MaxDisk: config.MaxDisk})
	if err != nil {
		return nil, err
	}
	d.Log, err = raftlog.Open(dir, config.LogSize/8)
	if err != nil {
		return nil, err
	}
	d.Votes, err = raftlog.OpenVotes(d.Log)
	if err != nil {
		return nil, err
	}
	d.Snapshots, err = raftfsm.OpenSnapshots(filepath.Join(dir, snapshotName), d.Store, installed)
	if err != nil {
		return nil, err
	}
	d.FSM = raftfsm.New(d.Store, d.Snapshots)
	latest := d.Snapshots.Latest()
	return d, d.Log.Rebase(latest.Index, latest.Term)
}

func (d *Dir) close() (err error) {
	if d.Votes != nil {
		err = d.Votes.Close()
	}
	if d.Log != nil {
		err = errors.Join(err, d.Log.Close())
	}
	if d.Store != nil {
		err = errors.Join(err, d.Store.Close())
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}

// Explain adds advice on what to do to an error about damaged files.
func (d *Dir) Explain(err error) error {
	if errors.Is(err, storeapi.ErrDamaged) || errors.Is(err, raftlog.ErrDamaged) || errors.Is(err, disk.ErrDamaged) {
		return fmt.Errorf("%w; run `artifactd rebuild --data %s` and start the node again to copy the state from its peers, "+
			"or restore a backup if it has none", err, d.Path)
	}
	return err
}

// Close writes again any file that has been deleted, and closes the folder.
func (d *Dir) Close() error {
	_, err := d.rewriteDeleted()
	return errors.Join(err, d.close())
}

// MemberID implements [peer.Identity].
func (d *Dir) MemberID() raft.ServerID { return d.Identity.Get().Member }

// ClusterID implements [peer.Identity].
func (d *Dir) ClusterID() string { return d.Identity.Get().Cluster }

// Version implements [peer.Identity].
func (d *Dir) Version() storeapi.Version { return d.Store.Version() }

// Incarnation returns the token that names this process among the member's incarnations.
func (d *Dir) Incarnation() string { return d.Incarnations.Get().Lineage.Last().Token }

// IncarnationOf implements [peer.Identity].
func (d *Dir) IncarnationOf(id raft.ServerID) string { return d.Incarnations.Get().Peers[id].Token }
