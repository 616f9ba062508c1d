// Package embedded is a store in a local folder, with no server and no Raft.
//
// Any number of processes may use one folder at once. Each call takes the
// folder's lock, opens the database, and lets go of both before it returns;
// blobs are written and read outside the lock.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store"
)

const (
	lockPoll = 2 * time.Millisecond
	lockWait = 10 * time.Minute // longer than a backup or a compaction holds it
)

// A Store is a handle on a folder. It is safe for concurrent use.
type Store struct {
	dir  string
	held sync.Map // of the compile leases taken through this handle: heldLease → *flock.Flock
}

// Open returns the store in dir, and creates it if there is none.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if disk.Exists(filepath.Join(dir, "node.json")) {
		return nil, fmt.Errorf("%s belongs to an artifactd node: reach it with --server", dir)
	}
	s := &Store{dir: dir}
	if disk.Exists(filepath.Join(dir, storeapi.DatabaseFile)) {
		return s, nil
	}
	if err := disk.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("creating the store: %w", err)
	}
	return s, s.with(context.Background(), store.Options{}, func(storeapi.Store) error { return nil })
}

// Close gives up the leases that are still held. No other call leaves anything open.
func (s *Store) Close() error {
	for key := range s.held.Range {
		s.unlockLease(key.(heldLease))
	}
	return nil
}

func (s *Store) with(ctx context.Context, options store.Options, use func(storeapi.Store) error) error {
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(s.dir, "lock"))
	acquire := lock.TryLockContext
	if options.ReadOnly {
		acquire = lock.TryRLockContext
	}
	if _, err := acquire(ctx, lockPoll); err != nil {
		return fmt.Errorf("locking the store in %s: %w", s.dir, err)
	}
	defer lock.Close()
	opened, err := store.Open(s.dir, options)
	if err == nil {
		err = use(opened)
		if closeErr := opened.Close(); err == nil {
			err = closeErr
		}
	}
	if errors.Is(err, storeapi.ErrDamaged) {
		return fmt.Errorf("%w; move %s away, then restore a backup or load the models again", err, s.dir)
	}
	return err
}

func (s *Store) shared(ctx context.Context, use func(storeapi.Store) error) error {
	return s.with(ctx, store.Options{ReadOnly: true}, use)
}

func (s *Store) exclusive(ctx context.Context, use func(storeapi.Store) error) error {
	return s.with(ctx, store.Options{}, use)
}

func read[T any](ctx context.Context, s *Store, get func(storeapi.View) (T, error)) (result T, err error) {
	err = s.shared(ctx, func(opened storeapi.Store) (err error) {
		result, err = storeapi.Read(opened, get)
		return err
	})
	return result, err
}

// apply runs one change and decodes its value into result, which may be nil.
func apply(opened storeapi.Store, payload storeapi.Payload, result any, do func(storeapi.Tx) (any, error)) (artifact.Revision, error) {
	change := storeapi.Change{Index: opened.Index() + 1, Request: storeapi.NewID(), Time: time.Now(), Payload: payload}
	outcome, err := opened.Apply(change, func(tx storeapi.Tx) (any, error) {
		if err := tx.Upgrade(storeapi.Latest); err != nil { // no other replica has to agree
			return nil, err
		}
		value, err := do(tx)
		tx.Prune() // no daemon does it
		return value, err
	})
	if err != nil {
		return 0, err
	}
	return outcome.Revision, outcome.Result(result)
}

// Resolve finds the code that a name, or a unique prefix of a hash, stands for.
func (s *Store) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	return read(ctx, s, func(v storeapi.View) (artifact.Digest, error) { return v.Resolve(ref) })
}

// State returns all that the store holds for a code.
func (s *Store) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	return read(ctx, s, func(v storeapi.View) (*artifact.State, error) { return v.State(code) })
}

// List summarises every code.
func (s *Store) List(ctx context.Context) ([]artifact.Summary, error) {
	return read(ctx, s, storeapi.View.List)
}

// Status describes the store as a cluster of one.
func (s *Store) Status(ctx context.Context) (*artifact.Status, error) {
	var status artifact.Status
	err := s.shared(ctx, func(opened storeapi.Store) (err error) {
		status, err = opened.Status()
		return err
	})
	if err != nil {
		return nil, err
	}
	status.Leader = nodeID
	status.Nodes = []artifact.Node{{ID: nodeID, Address: s.dir, Role: nodeID, Revision: status.Revision, Version: int(storeapi.Latest)}}
	return &status, nil
}

const nodeID = "embedded"

// OpenBlob opens a blob. Damaged bytes are never returned. With no peer to mend
// it from, such a blob counts as not found until it is published again.
func (s *Store) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	var r blobReader
	err := s.shared(ctx, func(opened storeapi.Store) (err error) {
		r.ReadCloser, err = opened.OpenBlob(blob.Digest)
		return err
	})
	if err != nil {
		return nil, lostIfDamaged(err)
	}
	return r, nil
}

type blobReader struct{ io.ReadCloser }

func (r blobReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	return n, lostIfDamaged(err)
}

func lostIfDamaged(err error) error {
	if errors.Is(err, storeapi.ErrNoCopy) {
		return artifact.Refuse(artifact.NotFound, "%v", err)
	}
	return err
}

// Reset drops a code's precompiled entries, or all of them.
func (s *Store) Reset(ctx context.Context, code artifact.Digest, all bool) (dropped int, revision artifact.Revision, err error) {
	return change(ctx, s, nil, func(tx storeapi.Tx) (int, error) { return tx.Reset(code, all) })
}
