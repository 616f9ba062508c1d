package cluster

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	incarnationsName   = "incarnations.json"
	incarnationsFormat = 1
	markerPrefix       = "marker-"
	lineageKept        = 32
)

// An incarnation is one start of a member. Two copies of a folder share the incarnations before the copy, and none after.
type incarnation struct {
	Count uint64 `json:"count"` // of the starts so far
	Token string `json:"token"`
}

// A lineage is the latest incarnations of one folder, oldest first.
type lineage []incarnation

func (l lineage) last() incarnation { return l[len(l)-1] }

// includes reports whether the folder went through an incarnation. One too old to be listed counts.
func (l lineage) includes(i incarnation) bool { return i.Count < l[0].Count || slices.Contains(l, i) }

// A registered is the incarnation of a peer that this node talks to.
type registered struct {
	incarnation
	Address string `json:"address"`
}

// incarnations is what a node knows of its own starts and of its peers'. It is
// not in the identity file, which a node of version 1 would rewrite without it.
type incarnations struct {
	Member  raft.ServerID `json:"member"`
	Lineage lineage       `json:"lineage"`
	Address string        `json:"address"` // where the node last took part in the cluster

	// Marker is an empty file in the folder. If it was not created at Born, the folder is a copy.
	Marker string `json:"marker"`
	Born   int64  `json:"born"`
	Copied bool   `json:"-"`
	// Stale means that a peer knows of a later state of this member than the folder holds.
	Stale bool `json:"stale"`

	Peers map[raft.ServerID]registered `json:"peers"`
}

// suspect reports whether the folder may lack what the member has acknowledged.
func (i *incarnations) suspect() bool { return i.Copied || i.Stale }

type incarnationFile struct {
	dir string

	writing sync.Mutex
	value   atomic.Pointer[incarnations]
	unsaved atomic.Bool // the file is older than value
}

// beginIncarnation records a new start of the member in dir.
//
// On a full disk the record waits for room. If the node stops before that, its peers find it stale, which is safe.
func beginIncarnation(dir string, id raft.ServerID, reserve *disk.Reserve) (*incarnationFile, error) {
	var value incarnations
	err := disk.ReadRecord(filepath.Join(dir, incarnationsName), incarnationsFormat, &value)
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, disk.ErrDamaged) {
		return nil, err
	}
	if value.Member != id { // if the file was lost, the peers find the node stale, which is safe
		value = incarnations{Member: id, Peers: map[raft.ServerID]registered{}}
	}
	next := incarnation{Count: 1, Token: storeapi.NewID().String()[16:]}
	if len(value.Lineage) > 0 {
		next.Count += value.Lineage.last().Count
	}
	value.Lineage = append(value.Lineage[max(len(value.Lineage)+1-lineageKept, 0):], next)
	marker := filepath.Join(dir, value.Marker)
	value.Copied = value.Born != 0 && disk.Exists(marker) && birthTime(marker) != value.Born

	f := &incarnationFile{dir: dir}
	f.value.Store(&value)
	save := f.renewMarker
	if value.Copied {
		save = f.update
	}
	err = reserve.Retry(func() error { return save(func(*incarnations) {}) })
	if disk.IsFull(err) {
		f.unsaved.Store(true)
		return f, nil
	}
	return f, err
}

func (f *incarnationFile) get() *incarnations { return f.value.Load() }

// update takes effect in memory even if the file cannot be written.
func (f *incarnationFile) update(change func(*incarnations)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	value := *f.get()
	value.Peers = maps.Clone(value.Peers)
	change(&value)
	f.value.Store(&value)
	err := disk.WriteRecord("incarnations", filepath.Join(f.dir, incarnationsName), incarnationsFormat, value)
	f.unsaved.Store(err != nil)
	return err
}

// renewMarker is update for a folder that is known to be the member's latest. Each start has
// a marker of its own, so that an older copy is noticed even if it is written over the folder.
func (f *incarnationFile) renewMarker(change func(*incarnations)) error {
	name := markerPrefix + f.get().Lineage.last().Token
	path := filepath.Join(f.dir, name)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	err := f.update(func(i *incarnations) {
		i.Marker, i.Born, i.Copied = name, birthTime(path), false
		change(i)
	})
	if err != nil {
		return err
	}
	files, _ := os.ReadDir(f.dir) // a marker that is left over does no harm
	for _, file := range files {
		if strings.HasPrefix(file.Name(), markerPrefix) && file.Name() != name {
			_ = os.Remove(filepath.Join(f.dir, file.Name()))
		}
	}
	return nil
}

// rewriteDeleted writes the file again if it is gone or outdated, or else the next start would seem stale.
func (f *incarnationFile) rewriteDeleted() (bool, error) {
	deleted := !disk.Exists(filepath.Join(f.dir, incarnationsName))
	if !deleted && !f.unsaved.Load() {
		return false, nil
	}
	err := f.update(func(*incarnations) {})
	if disk.IsFull(err) { // the next check tries again
		return false, nil
	}
	return deleted, err
}

func (c *Cluster) incarnations() *incarnations { return c.identity.incarnations.get() }

// token names this process among the member's incarnations.
func (c *Cluster) token() string { return c.incarnations().Lineage.last().Token }
