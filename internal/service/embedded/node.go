package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// This file presents a folder as the parts of a [service.Node].

func newService(s *Store) *service.Service {
	f := s.folder
	node := service.Node{Store: localStore{f}, Replica: f, Writer: s.terms, Blobs: f, Eviction: f, Hits: f, Health: health{s}, Capacity: f.lowWater}
	return service.New(node, access.New(access.Config{}, nil), new(stats.Lookups))
}

// A folder is always up to date, and needs no leader.

func (f *folder) ViewLocal(ctx context.Context, read func(storeapi.View) error) error {
	return f.View(ctx, read)
}
func (f *folder) Sync(context.Context) error { return nil }
func (f *folder) CheckLeader() error         { return nil }

func (f *folder) Count(ctx context.Context, scope storeapi.Scope, hits storeapi.Hits) error {
	_, err := f.Write(storeapi.WithScopes(ctx, storeapi.Scopes{scope}), storeapi.NewID(), &raftcmd.CountHits{Hits: hits}, storeapi.Payload{}, nil)
	return err
}

func (f *folder) StageObject(body io.Reader, size int64) (storeapi.Payload, artifact.Blob, error) {
	if err := f.checkFits(size); err != nil {
		return storeapi.Payload{}, artifact.Blob{}, err
	}
	payload, blob, err := f.PackStream(body, size)
	if err == nil {
		err = f.checkFits(blob.Size)
	}
	return payload, blob, err
}

func (f *folder) Readable(artifact.Blob) bool { return true }

func (f *folder) Open(ctx context.Context, blob artifact.Blob) (io.ReadSeekCloser, error) {
	return f.open(ctx, blob.Digest, func(damage error) error { return fmt.Errorf("%w: %w", storeapi.ErrLost, damage) })
}

// open opens a blob. Damage, whether it shows now or in a read, is reported as what lost returns.
func (f *folder) open(ctx context.Context, digest artifact.Digest, lost func(damage error) error) (io.ReadSeekCloser, error) {
	content, err := query(ctx, f, func(opened storeapi.Store) (io.ReadSeekCloser, error) { return opened.OpenBlob(digest) })
	r := blobReader{content, lost}
	if err != nil {
		return nil, r.translate(err)
	}
	return r, nil
}

type blobReader struct {
	io.ReadSeekCloser
	lost func(damage error) error
}

func (r blobReader) Read(p []byte) (int, error) {
	n, err := r.ReadSeekCloser.Read(p)
	return n, r.translate(err)
}

func (r blobReader) translate(err error) error {
	if errors.Is(err, storeapi.ErrNoCopy) {
		return r.lost(err)
	}
	return err
}

// A localStore opens the folder for each call. One that cannot be opened has no index and no copies.
type localStore struct{ f *folder }

func (l localStore) View(read func(storeapi.View) error) error {
	return l.f.View(context.Background(), read)
}

func (l localStore) Status() (artifact.Status, error) {
	return query(context.Background(), l.f, storeapi.Store.Status)
}

func (l localStore) Index() uint64 {
	index, _ := query(context.Background(), l.f, func(opened storeapi.Store) (uint64, error) { return opened.Index(), nil })
	return index
}

func (l localStore) HasCopy(digest artifact.Digest) bool {
	has, _ := query(context.Background(), l.f, func(opened storeapi.Store) (bool, error) { return opened.HasCopy(digest), nil })
	return has
}

func (l localStore) KnownMissing(blob artifact.Blob) bool { return !l.HasCopy(blob.Digest) }

// Watch is refused, since it would hold the folder's lock. [Store.Watch] polls instead.
func (localStore) Watch(context.Context, storeapi.Feed, artifact.Cursor, func([]artifact.Event) error, ...storeapi.Scope) error {
	return artifact.Refuse(artifact.Invalid, "an embedded store cannot be watched over a network")
}

type health struct{ *Store }

func (health) ID() string   { return nodeID }
func (health) Ready() error { return nil }

func (health) Vitals() stats.Vitals {
	return stats.Vitals{Node: artifact.Node{ID: nodeID, Role: nodeID}, Reachable: true, Ready: true}
}

func (h health) Survey(context.Context) []stats.Vitals { return []stats.Vitals{h.Vitals()} }
