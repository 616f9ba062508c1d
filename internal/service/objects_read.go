package service

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An ObjectReader reads the objects of one namespace: the values in another compiler's cache.
type ObjectReader struct {
	service   *Service
	namespace string
	scopes    storeapi.Scopes
}

// ReadOptions qualify the read of an object.
type ReadOptions struct {
	// Linearizable rules out an object that has since been replaced. It needs a quorum.
	Linearizable bool
	// Bazel applies Bazel's rules, if the key has the form of one of its paths.
	Bazel bool
	// SizeOnly says that the content will not be read, so a node need not download it from the bucket.
	SizeOnly bool
	// Client is the kind of client to count the hit or miss for. If it is empty, none is counted.
	Client string
}

func (o ObjectReader) key(name string) storeapi.ObjectKey {
	return storeapi.ObjectKey{Namespace: o.namespace, Key: name, Scope: o.scopes.Own()}
}

func (o ObjectReader) keys(names []string) []storeapi.ObjectKey {
	keys := make([]storeapi.ObjectKey, len(names))
	for i, name := range names {
		keys[i] = o.key(name)
	}
	return keys
}

// Open opens an object, and counts that as a use.
func (o ObjectReader) Open(ctx context.Context, key string, options ReadOptions) (artifact.Blob, io.ReadSeekCloser, error) {
	if err := o.key(key).Check(); err != nil {
		return artifact.Blob{}, nil, err
	}
	open := o.openObject
	if options.Bazel {
		open = o.openForBazel
	}
	blob, content, err := open(ctx, o.key(key), options)
	if options.Client != "" {
		o.service.lookups.Read(options.Client, err)
	}
	return blob, content, err
}

// Stat returns the object under each key, or the zero Object, all as of one moment. It needs no quorum,
// and counts as a use. With an error, the objects are those of this replica, if it can be read.
// An object that is known to be lost is a miss, so that its writer stores it again.
func (o ObjectReader) Stat(ctx context.Context, keys ...string) ([]storeapi.Object, error) {
	objects, err := o.statObjects(ctx, o.keys(keys))
	for i, object := range objects {
		if !object.Blob.Digest.IsZero() && o.service.isKnownLost(ctx, object.Blob) {
			objects[i] = storeapi.Object{}
		}
	}
	return objects, err
}

// isKnownLost reports whether this node has found that it lacks a blob, and cannot get it from a peer.
func (s *Service) isKnownLost(ctx context.Context, blob artifact.Blob) bool {
	if !s.node.Store.KnownMissing(blob) {
		return false
	}
	content, err := s.node.Blobs.Open(ctx, blob)
	if err == nil {
		_ = content.Close()
	}
	return err != nil
}

func (o ObjectReader) openObject(ctx context.Context, key storeapi.ObjectKey, options ReadOptions) (artifact.Blob, io.ReadSeekCloser, error) {
	s, hotKey := o.service, hotKeyOf(key, o.scopes)
	index := s.node.Store.Index()
	if hot := s.hot.get(hotKey); !options.Linearizable && hot.current(index) { // and so this use is noted already
		return hot.Blob, hot.open(), nil
	}
	view := s.node.Replica.ViewLocal
	if options.Linearizable {
		view = s.node.Replica.View
	}
	for {
		var revision artifact.Revision
		object, err := read(ctx, view, func(v storeapi.View) (storeapi.Object, error) {
			revision = v.Cursor().Revision
			return v.Through(o.scopes).LiveObject(key, time.Now())
		})
		if err != nil {
			return artifact.Blob{}, nil, err
		}
		var content io.ReadSeekCloser = unread{io.NewSectionReader(strings.NewReader(""), 0, object.Blob.Size)}
		if !options.SizeOnly || !s.node.Store.HasCopy(object.Blob.Digest) || !s.node.Blobs.Readable(object.Blob) {
			content, err = s.openHot(ctx, hotKey, object, index)
		}
		if errors.Is(err, artifact.ErrNotFound) && ctx.Err() == nil {
			continue // replaced or deleted since it was looked up
		}
		if errors.Is(err, storeapi.ErrLost) {
			err = artifact.Refuse(artifact.NotFound, "object %q: %v", key, err) // its writer will store it again
		}
		if err == nil {
			s.node.Eviction.NoteUse(storeapi.ObjectItem(key.In(object.Scope)), revision)
		}
		return object.Blob, content, err
	}
}

// unread stands for content of which only the size is needed.
type unread struct{ io.ReadSeeker }

func (unread) Close() error { return nil }

func (o ObjectReader) statObjects(ctx context.Context, keys []storeapi.ObjectKey) ([]storeapi.Object, error) {
	s := o.service
	objects := make([]storeapi.Object, len(keys))
	err := s.node.Replica.ViewLocal(ctx, func(v storeapi.View) (missing error) {
		now, revision, v := time.Now(), v.Cursor().Revision, v.Through(o.scopes)
		for i, key := range keys {
			var err error
			objects[i], err = v.LiveObject(key, now)
			if err != nil {
				missing = err
			} else {
				s.node.Eviction.NoteUse(storeapi.ObjectItem(key.In(objects[i].Scope)), revision)
			}
		}
		return missing
	})
	if errors.Is(err, artifact.ErrNotFound) {
		err = nil
	}
	return objects, err
}
