package raftfsm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

const snapshotFormat = 1

// Snapshots is a [raft.SnapshotStore] that keeps no copy of the state.
//
// Taking a snapshot flushes the database and records how much of the log it
// covers. Sending one dumps the database as it is then, which may be past that index;
// the receiver skips the entries that it already has. A received snapshot is
// recorded only once it is loaded, so the record is never ahead of the database.
type Snapshots struct {
	path      string
	store     storeapi.Store
	installed func(index, term uint64) error

	mu       sync.Mutex
	record   snapshotRecord
	received *sink
}

type snapshotRecord struct {
	Meta    raft.SnapshotMeta `json:"meta"`
	Applied uint64            `json:"applied"` // the database had durably reached this index
}

// OpenSnapshots reads the record at path. installed is called after a snapshot
// from a leader has been loaded.
func OpenSnapshots(path string, s storeapi.Store, installed func(index, term uint64) error) (*Snapshots, error) {
	snapshots := &Snapshots{path: path, store: s, installed: installed}
	err := disk.ReadRecord(path, snapshotFormat, &snapshots.record)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if applied := snapshots.record.Applied; s.Index() < applied {
		return nil, fmt.Errorf("%w: it ends at index %d, and had reached %d", storeapi.ErrDamaged, s.Index(), applied)
	}
	return snapshots, nil
}

// Latest returns the newest snapshot's description; its index is zero if there is none.
func (s *Snapshots) Latest() *raft.SnapshotMeta {
	s.mu.Lock()
	defer s.mu.Unlock()
	meta := s.record.Meta
	return &meta
}

// List implements [raft.SnapshotStore].
func (s *Snapshots) List() ([]*raft.SnapshotMeta, error) {
	if meta := s.Latest(); meta.Index > 0 {
		return []*raft.SnapshotMeta{meta}, nil
	}
	return nil, nil
}

// Create implements [raft.SnapshotStore].
func (s *Snapshots) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &sink{snapshots: s, meta: raft.SnapshotMeta{
		Version: version, ID: storeapi.NewID().String(), Index: index, Term: term,
		Configuration: configuration, ConfigurationIndex: configurationIndex,
	}}, nil
}

// Open implements [raft.SnapshotStore].
func (s *Snapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	received := s.received
	s.mu.Unlock()
	if received != nil && received.meta.ID == id {
		return rewound(&received.meta, received.file)
	}
	meta := s.Latest()
	if err := failpoint.Hit("snapshot.dump"); err != nil {
		return nil, nil, err
	}
	file, err := s.store.Scratch()
	if err != nil {
		return nil, nil, err
	}
	if err := s.store.WriteSnapshot(file); err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return rewound(meta, file)
}

func rewound(meta *raft.SnapshotMeta, file *os.File) (_ *raft.SnapshotMeta, _ io.ReadCloser, err error) {
	meta.Size, err = file.Seek(0, io.SeekCurrent)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return meta, file, nil
}

var errSuperseded = errors.New("a later snapshot is on record")

func (s *Snapshots) save(meta raft.SnapshotMeta) error {
	record := snapshotRecord{Meta: meta, Applied: s.store.Index()}
	if err := s.store.Flush(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if meta.Index < s.record.Meta.Index {
		return errSuperseded
	}
	if err := disk.WriteRecord("snapshot", s.path, snapshotFormat, record); err != nil {
		return err
	}
	s.record = record
	return nil
}

// loaded records the received snapshot, now that the database holds it.
func (s *Snapshots) loaded() error {
	s.mu.Lock()
	received := s.received
	s.received = nil
	s.mu.Unlock()
	if received == nil {
		return errors.New("no snapshot was received")
	}
	if err := s.save(received.meta); err != nil && !errors.Is(err, errSuperseded) {
		return err
	}
	return s.installed(received.meta.Index, received.meta.Term)
}

// A sink gets bytes if the snapshot comes from a leader, and none if it is taken here.
type sink struct {
	snapshots *Snapshots
	meta      raft.SnapshotMeta
	file      *os.File
}

func (s *sink) ID() string { return s.meta.ID }

func (s *sink) Write(data []byte) (n int, err error) {
	if s.file == nil {
		s.file, err = s.snapshots.store.Scratch()
		if err != nil {
			return 0, err
		}
	}
	return s.file.Write(data)
}

func (s *sink) Cancel() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

func (s *sink) Close() error {
	if s.file == nil {
		return s.snapshots.save(s.meta)
	}
	s.snapshots.mu.Lock()
	defer s.snapshots.mu.Unlock()
	s.snapshots.received = s
	return nil
}
