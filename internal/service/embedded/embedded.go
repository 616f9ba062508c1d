// Package embedded is the service on a local folder, with no server and no Raft.
//
// Any number of processes may use one folder at once. Each call takes the
// folder's lock, opens the database, and lets go of both before it returns;
// blobs are written and read outside the lock.
package embedded

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store"
)

// A Store is a handle on a folder. It is safe for concurrent use.
type Store struct {
	service.Codes
	folder *folder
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
	f := &folder{Uploads: store.NewUploads(dir, 0), dir: dir}
	noEviction := func(storeapi.Item, artifact.Revision) {}
	s := &Store{service.NewCodes(service.Backend{Reader: f, Writer: f, Blobs: f, NoteUse: noEviction}), f}
	if disk.Exists(filepath.Join(dir, storeapi.DatabaseFile)) {
		return s, nil
	}
	if err := disk.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("creating the store: %w", err)
	}
	return s, f.exclusive(context.Background(), func(storeapi.Store) error { return nil })
}

// Close gives up the leases that are still held. No other call leaves anything open.
func (s *Store) Close() error {
	for key := range s.folder.held.Range {
		s.folder.unlockLease(key.(heldLease))
	}
	return nil
}

// Status describes the store as a cluster of one.
func (s *Store) Status(ctx context.Context) (*artifact.Status, error) {
	status, err := query(ctx, s.folder, storeapi.Store.Status)
	if err != nil {
		return nil, err
	}
	status.Leader = nodeID
	status.Nodes = []artifact.Node{{ID: nodeID, Address: s.folder.dir, Role: nodeID, Revision: status.Revision, Version: int(storeapi.Latest)}}
	return &status, nil
}

const nodeID = "embedded"

// Publish is [service.CodeWriter.Publish], and also replaces the publication's blobs that are damaged.
func (s *Store) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	s.findDamage(ctx, &p)
	return s.Codes.Publish(ctx, p, open)
}

// findDamage reads the blobs that a publication shares with the store, which sets
// the damaged ones aside. No scrub runs here that would find them otherwise.
func (s *Store) findDamage(ctx context.Context, p *artifact.Publication) {
	if _, err := s.State(ctx, p.Code.Hash); err != nil {
		return
	}
	blobs := map[artifact.Blob]bool{}
	for _, file := range p.Code.Source {
		blobs[file.Blob] = true
	}
	for i := range p.Entries {
		for _, blob := range p.Entries[i].Blobs() {
			blobs[blob] = true
		}
	}
	for blob := range blobs {
		if r, err := s.OpenBlob(ctx, blob); err == nil {
			_, _ = io.Copy(io.Discard, r)
			r.Close()
		}
	}
}
