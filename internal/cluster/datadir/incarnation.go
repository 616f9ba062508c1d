package datadir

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

// An Incarnation is one start of a member. Two copies of a folder share the incarnations before the copy, and none after.
type Incarnation struct {
	Count uint64 `json:"count"` // of the starts so far
	Token string `json:"token"`
}

// A Lineage is the latest incarnations of one folder, oldest first.
type Lineage []Incarnation

// Last returns the present incarnation.
func (l Lineage) Last() Incarnation { return l[len(l)-1] }

// Includes reports whether the folder went through an incarnation. One too old to be listed counts.
func (l Lineage) Includes(i Incarnation) bool { return i.Count < l[0].Count || slices.Contains(l, i) }

// Registered is the incarnation of a peer that this node talks to.
type Registered struct {
	Incarnation
	Address string `json:"address"`
}

// Incarnations is what a node knows of its own starts and of its peers'. It is
// not in the identity file, which a node of version 1 would rewrite without it.
type Incarnations struct {
	Member  raft.ServerID `json:"member"`
	Lineage Lineage       `json:"lineage"`
	Address string        `json:"address"` // where the node last took part in the cluster

	// Marker is an empty file in the folder. If it was not created at Born, the folder is a copy.
	Marker string `json:"marker"`
	Born   int64  `json:"born"`
	Copied bool   `json:"-"`
	// Stale means that a peer knows of a later state of this member than the folder holds.
	Stale bool `json:"stale"`

	Peers map[raft.ServerID]Registered `json:"peers"`
}

// Suspect reports whether the folder may lack what the member has acknowledged.
func (i *Incarnations) Suspect() bool { return i.Copied || i.Stale }

// An IncarnationFile keeps Incarnations on the disk. It is safe for concurrent use.
type IncarnationFile struct {
	dir string

	writing sync.Mutex
	value   atomic.Pointer[Incarnations]
	unsaved atomic.Bool // the file is older than value
}

// beginIncarnation records a new start of the member in dir.
//
// On a full disk the record waits for room. If the node stops before that, its peers find it stale, which is safe.
func beginIncarnation(dir string, id raft.ServerID, reserve *disk.Reserve) (*IncarnationFile, error) {
	var value Incarnations
	err := disk.ReadRecord(filepath.Join(dir, incarnationsName), incarnationsFormat, &value)
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, disk.ErrDamaged) {
		return nil, err
	}
	if value.Member != id { // if the file was lost, the peers find the node stale, which is safe
		value = Incarnations{Member: id, Peers: map[raft.ServerID]Registered{}}
	}
	next := Incarnation{Count: 1, Token: storeapi.NewID().String()[16:]}
	if len(value.Lineage) > 0 {
		next.Count += value.Lineage.Last().Count
	}
	value.Lineage = append(value.Lineage[max(len(value.Lineage)+1-lineageKept, 0):], next)
	marker := filepath.Join(dir, value.Marker)
	value.Copied = value.Born != 0 && disk.Exists(marker) && birthTime(marker) != value.Born

	f := &IncarnationFile{dir: dir}
	f.value.Store(&value)
	save := f.RenewMarker
	if value.Copied {
		save = f.Update
	}
	err = reserve.Retry(func() error { return save(func(*Incarnations) {}) })
	if disk.IsFull(err) {
		f.unsaved.Store(true)
		return f, nil
	}
	return f, err
}

// Get returns the present value, which must not be changed.
func (f *IncarnationFile) Get() *Incarnations { return f.value.Load() }

// Update takes effect in memory even if the file cannot be written.
func (f *IncarnationFile) Update(change func(*Incarnations)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	value := *f.Get()
	value.Peers = maps.Clone(value.Peers)
	change(&value)
	f.value.Store(&value)
	err := disk.WriteRecord("incarnations", filepath.Join(f.dir, incarnationsName), incarnationsFormat, value)
	f.unsaved.Store(err != nil)
	return err
}

// RenewMarker is Update for a folder that is known to be the member's latest. Each start has
// a marker of its own, so that an older copy is noticed even if it is written over the folder.
func (f *IncarnationFile) RenewMarker(change func(*Incarnations)) error {
	name := markerPrefix + f.Get().Lineage.Last().Token
	path := filepath.Join(f.dir, name)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	err := f.Update(func(i *Incarnations) {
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
func (f *IncarnationFile) rewriteDeleted() (bool, error) {
	deleted := !disk.Exists(filepath.Join(f.dir, incarnationsName))
	if !deleted && !f.unsaved.Load() {
		return false, nil
	}
	err := f.Update(func(*Incarnations) {})
	if disk.IsFull(err) { // the next check tries again
		return false, nil
	}
	return deleted, err
}
