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
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/store"
)

// A Store is a handle on a folder. It is safe for concurrent use.
type Store struct {
	service.Codes
	folder  *folder
	terms   *leaseTerms
	service *service.Service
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
	f := &folder{Uploads: store.NewUploads(dir, 0), evictor: evictor{size: DefaultSize}, dir: dir}
	s := &Store{
		Codes:  service.NewCodes(service.Backend{Reader: f, Writer: f, Blobs: f, NoteUse: f.NoteUse, Capacity: f.lowWater}),
		folder: f, terms: &leaseTerms{folder: f, timers: map[heldLease]*time.Timer{}},
	}
	s.service = newService(s)
	if disk.Exists(filepath.Join(dir, storeapi.DatabaseFile)) {
		return s, nil
	}
	if err := disk.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("creating the store: %w", err)
	}
	return s, f.exclusive(context.Background(), func(storeapi.Store) error { return nil })
}

// SetSize sets how many bytes of objects and evictable entries this handle's writes leave in the store.
// It must be called before any other method.
func (s *Store) SetSize(bytes int64) { s.folder.size = bytes }

// SetScopes has this handle work in some scopes. It must be called before any other method.
func (s *Store) SetScopes(scopes storeapi.Scopes) { s.Codes = s.In(scopes) }

// Service returns the store as a protocol needs it. A lease that is taken through it lapses unless it is renewed.
func (s *Store) Service() *service.Service { return s.service }

// Report records the hits and the uses in a tally.
func (s *Store) Report(ctx context.Context, tally artifact.Tally) error {
	return s.service.OwnReport(ctx, s.Scopes(), tally)
}

// Close gives up the leases that are still held, and records the last uses.
func (s *Store) Close() error {
	s.terms.stop()
	for key := range s.folder.held.Range {
		s.folder.unlockLease(key.(heldLease))
	}
	s.folder.flushLastUses()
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
