package embedded

import (
	"context"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// change runs one change that brings no blobs, unless its arguments were refused.
func change[T any](ctx context.Context, s *Store, refusal error, do func(storeapi.Tx) (T, error)) (result T, revision artifact.Revision, err error) {
	if refusal != nil {
		return result, 0, refusal
	}
	err = s.exclusive(ctx, func(opened storeapi.Store) (err error) {
		revision, err = apply(opened, storeapi.Payload{}, &result, func(tx storeapi.Tx) (any, error) { return do(tx) })
		return err
	})
	return result, revision, err
}

// Timeline is like State, but lists closed entries too; see [storeapi.View.Timeline].
func (s *Store) Timeline(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	return read(ctx, s, func(v storeapi.View) (*artifact.State, error) { return v.Timeline(ref, at) })
}

// Invalidate closes every entry that reaches one of the roots, or only lists them.
func (s *Store) Invalidate(ctx context.Context, inv artifact.Invalidation) (*artifact.Fallout, error) {
	refusal := storeapi.CheckEdges(inv.Roots)
	inv.Roots = storeapi.WithBuiltFor(inv.Roots)
	if inv.DryRun && refusal == nil {
		return read(ctx, s, func(v storeapi.View) (*artifact.Fallout, error) { return v.Fallout(inv.Roots) })
	}
	fallout, _, err := change(ctx, s, refusal, func(tx storeapi.Tx) (*artifact.Fallout, error) { return tx.Invalidate(inv.Roots) })
	return fallout, err
}

// SetStrategy sets how workers serve a code.
func (s *Store) SetStrategy(ctx context.Context, code artifact.Digest, strategy artifact.Strategy) (artifact.Revision, error) {
	_, revision, err := change(ctx, s, storeapi.CheckStrategy(strategy), func(tx storeapi.Tx) (any, error) { return nil, tx.SetStrategy(code, strategy) })
	return revision, err
}

// Expire drops the entries that were closed at least age ago, and counts them.
func (s *Store) Expire(ctx context.Context, age time.Duration) (int, error) {
	dropped, _, err := change(ctx, s, nil, func(tx storeapi.Tx) (int, error) { return tx.Expire(age, 0) })
	return dropped, err
}
