package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store"
)

const (
	lockPoll = 2 * time.Millisecond
	lockWait = 10 * time.Minute // longer than a backup or a compaction holds it
)

// A folder is the service's backend.
type folder struct {
	storeapi.Uploads
	evictor
	dir  string
	held sync.Map // of the compile leases taken through this handle: heldLease → *fork.Lock
}

func (f *folder) with(ctx context.Context, options store.Options, use func(storeapi.Store) error) error {
	try := (*flock.Flock).TryLock
	if options.ReadOnly {
		try = (*flock.Flock).TryRLock
	}
	err := withLock(ctx, filepath.Join(f.dir, "lock"), try, func() error {
		opened, err := store.Open(f.dir, options)
		if err != nil {
			return err
		}
		return cmp.Or(use(opened), opened.Close())
	})
	if errors.Is(err, storeapi.ErrDamaged) {
		return fmt.Errorf("%w; move %s away, then restore a backup or load the models again", err, f.dir)
	}
	return err
}

func (f *folder) shared(ctx context.Context, use func(storeapi.Store) error) error {
	return f.with(ctx, store.Options{ReadOnly: true}, use)
}

func (f *folder) exclusive(ctx context.Context, use func(storeapi.Store) error) error {
	return f.with(ctx, store.Options{}, use)
}

// query is [folder.shared] for a function with a result.
func query[T any](ctx context.Context, f *folder, get func(storeapi.Store) (T, error)) (result T, err error) {
	err = f.shared(ctx, func(opened storeapi.Store) (err error) {
		result, err = get(opened)
		return err
	})
	return result, err
}

func (f *folder) View(ctx context.Context, read func(storeapi.View) error) error {
	return f.shared(ctx, func(opened storeapi.Store) error { return opened.View(read) })
}

func (f *folder) Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (revision artifact.Revision, err error) {
	var mayBeApplied bool
	err = f.exclusive(ctx, func(opened storeapi.Store) (err error) {
		revision, err = apply(opened, request, command, payload, result, storeapi.ScopesOf(ctx)...)
		_, refused := errors.AsType[*artifact.Refusal](err)
		mayBeApplied = !refused // a change whose write to the disk failed may have been
		if err == nil {
			_ = f.evictOverQuota(opened) // the write is done, and the next one tries again
		}
		if err == nil && fillsCache(command) {
			_ = f.evict(opened) // likewise
		}
		return err
	})
	if err != nil && !mayBeApplied {
		err = storeapi.NotAppliedError{Err: err}
	}
	return revision, err
}

// apply runs one command and decodes its value into result, which may be nil.
func apply(opened storeapi.Store, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any, scopes ...storeapi.Scope) (artifact.Revision, error) {
	change := storeapi.Change{Index: opened.Index() + 1, Request: request, Time: time.Now(), Payload: payload, Scopes: scopes}
	outcome, err := opened.Apply(change, func(tx storeapi.Tx) (any, error) {
		if err := tx.Upgrade(storeapi.Latest); err != nil { // no other replica has to agree
			return nil, err
		}
		value, err := raftcmd.Apply(command, tx)
		tx.Prune() // no daemon does it
		return value, err
	})
	if err != nil {
		return 0, err
	}
	return outcome.Revision, outcome.Result(result)
}

func (f *folder) StageBlob(upload storeapi.ID, digest artifact.Digest, body io.Reader, _ int64) (artifact.Blob, error) {
	return f.Stage(upload, digest, body)
}

func (f *folder) Pack(ctx context.Context, upload storeapi.ID, p *artifact.Publication) (storeapi.Payload, error) {
	if err := f.checkEntriesFit(p); err != nil {
		return storeapi.Payload{}, err
	}
	return query(ctx, f, func(opened storeapi.Store) (storeapi.Payload, error) {
		return opened.Pack(upload, p, storeapi.ScopesOf(ctx)...)
	})
}

// OpenDigest has no peer to repair a damaged blob from, so that is not found until it is published again.
func (f *folder) OpenDigest(ctx context.Context, digest artifact.Digest) (io.ReadSeekCloser, error) {
	return f.open(ctx, digest, func(damage error) error { return artifact.Refuse(artifact.NotFound, "%v", damage) })
}
