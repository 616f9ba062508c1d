package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

// Rebuild makes a stopped node forget its database, log and votes, so that it
// joins its peers afresh at its next start. It keeps the blob files, and moves
// the rest to the folder that it returns.
func Rebuild(dir string, peers ...string) (kept string, err error) {
	if !disk.Exists(filepath.Join(dir, identityName)) && !disk.Exists(filepath.Join(dir, raftDir)) {
		return "", fmt.Errorf("%s is not the data folder of a node", dir)
	}
	lock, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	file := &IdentityFile{path: filepath.Join(dir, identityName)}
	err = disk.ReadRecord(file.path, identityFormat, &file.value)
	known := err == nil
	if !known && !errors.Is(err, disk.ErrDamaged) && !errors.Is(err, os.ErrNotExist) {
		return "", err
	}
	peers = append(peers, file.value.Peers...)
	if known && len(peers) == 0 {
		return "", errors.New("this node has no peers to rebuild from; start one with an empty --data folder and restore a backup")
	}
	kept = filepath.Join(dir, "before-rebuild-"+time.Now().UTC().Format("20060102-150405.000"))
	if err := disk.MakeDir(kept); err != nil {
		return "", err
	}
	names := []string{storeapi.DatabaseFile, raftDir}
	if !known {
		names = append(names, identityName)
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(dir, name), filepath.Join(kept, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	if !known {
		return kept, disk.Sync("rebuild.dirsync", dir)
	}
	return kept, file.Update(func(id *Identity) {
		*id = Identity{Member: newMemberID(peer.Member{ID: id.Member}.Name()), Peers: peers}
	})
}

// Recover makes a stopped node the only voter of a new cluster, with all that
// its log holds. It is the way out when a quorum is gone for good.
func Recover(dir string) (status artifact.Status, err error) {
	if !disk.Exists(filepath.Join(dir, identityName)) {
		return status, fmt.Errorf("%s is not the data folder of a node", dir)
	}
	d, err := Open(Config{Dir: dir, LogSize: 8 << 20}, nil)
	if err != nil {
		return status, err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	if d.Identity.Get().Cluster == "" {
		return status, fmt.Errorf("the node in %s has not joined a cluster, so it has no state to recover; choose another", dir)
	}

	// First leave the old cluster, so that its nodes are refused even if this is cut short.
	err = d.Identity.Update(func(id *Identity) {
		*id = Identity{Member: id.Member, Cluster: storeapi.NewID().String(), Joined: true, Promoted: true}
	})
	if err != nil {
		return status, err
	}
	if err := os.Remove(filepath.Join(dir, incarnationsName)); err != nil { // the new cluster has seen no other copy
		return status, err
	}
	term := d.Snapshots.Latest().Term
	first, _ := d.Log.FirstIndex()
	last, _ := d.Log.LastIndex()
	for index := max(first, 1); index <= last; index++ {
		var entry raft.Log
		if err := d.Log.GetLog(index, &entry); err != nil {
			return status, err
		}
		term = max(term, entry.Term)
		if entry.Type == raft.LogCommand {
			d.FSM.Apply(&entry) // a failure fails the store, and so the next step
		}
	}
	index := max(last, d.Store.Index(), d.Snapshots.Latest().Index) + 1
	_, err = d.Store.Apply(storeapi.Change{Index: index, Request: storeapi.NewID(), Time: time.Now()}, func(tx storeapi.Tx) (any, error) {
		tx.NewHistory()
		tx.SkipRevisions()
		return nil, nil
	})
	if err != nil {
		return status, err
	}
	self := peer.Member{ID: d.Identity.Get().Member} // it records its address when it starts
	alone := raft.Configuration{Servers: []raft.Server{{ID: self.ID, Address: self.Target()}}}
	sink, err := d.Snapshots.Create(raft.SnapshotVersionMax, index, term, alone, index, nil)
	if err == nil {
		err = errors.Join(sink.Close(), d.Log.Rebase(index, term))
	}
	if err != nil {
		return status, err
	}
	return d.Store.Status()
}
