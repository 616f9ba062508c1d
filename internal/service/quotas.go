package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func visibleTo(ctx context.Context) storeapi.Visibility {
	return func(scope storeapi.Scope, namespace string) bool { return access.MayRead(ctx, scope, namespace) }
}

func allVisible(storeapi.Scope, string) bool { return true }

// Space says what fills the scopes and namespaces that the caller may read. Only an
// admin learns what a collection would free, since finding that out costs as much as one.
func (o Observer) Space(ctx context.Context) (*artifact.SpaceReport, error) {
	return read(ctx, o.service.node.Replica.View, reportSpace(visibleTo(ctx), access.IsAdmin(ctx)))
}

// LocalSpace is [Observer.Space] from this node's replica, which may be stale but needs no quorum.
func (o Observer) LocalSpace(ctx context.Context) (*artifact.SpaceReport, error) {
	return storeapi.Read(o.service.node.Store, reportSpace(visibleTo(ctx), access.IsAdmin(ctx)))
}

// LocalCounters is the part of [Observer.LocalSpace] that the store keeps counters for: scopes, namespaces
// and quotas. It is cheap enough to repeat, except at cluster version 1, which has no counters.
func (o Observer) LocalCounters(ctx context.Context) (space *artifact.SpaceReport, isCheap bool, err error) {
	err = o.service.node.Store.View(func(v storeapi.View) error {
		space, isCheap = v.Space(visibleTo(ctx)), v.Version() >= storeapi.Version2
		return nil
	})
	return space, isCheap, err
}

// Space says what fills the store, in every scope.
func (c Codes) Space(ctx context.Context) (*artifact.SpaceReport, error) {
	return read(ctx, c.backend.whole.Reader.View, reportSpace(allVisible, true))
}

func reportSpace(visible storeapi.Visibility, withTotals bool) func(storeapi.View) (*artifact.SpaceReport, error) {
	return func(v storeapi.View) (*artifact.SpaceReport, error) {
		space := v.Space(visible)
		space.Codes = v.LargestCodes(visible)
		if withTotals {
			space.Stored = v.Usage().Bytes
			space.Collectable, space.Retained = v.Collectable(time.Now())
		}
		return space, nil
	}
}

// ownUsage is zero during a restore.
func (o Observer) ownUsage(ctx context.Context) artifact.Usage {
	usage, _ := storeapi.Read(o.service.node.Store, func(v storeapi.View) (artifact.Usage, error) {
		return v.ScopeUsage(access.Scopes(ctx).Own(), visibleTo(ctx)), nil
	})
	return usage
}

// Quotas lists those that the caller may know of.
func (o Observer) Quotas(ctx context.Context) ([]artifact.Quota, error) {
	return read(ctx, o.service.node.Replica.View, func(v storeapi.View) ([]artifact.Quota, error) { return v.Quotas(visibleTo(ctx)), nil })
}

// Quotas lists all of them.
func (c Codes) Quotas(ctx context.Context) ([]artifact.Quota, error) {
	return read(ctx, c.backend.whole.Reader.View, func(v storeapi.View) ([]artifact.Quota, error) { return v.Quotas(allVisible), nil })
}

// SetQuotas sets quotas, and removes those whose limit is 0. One without a scope is in the handle's own.
func (c Codes) SetQuotas(ctx context.Context, quotas []artifact.Quota) error {
	_, err := c.setQuotas(ctx, quotas, c.Scopes().Own())
	return err
}

// SetQuotas is [Codes.SetQuotas] for the scopes of ctx's request.
func (a Admin) SetQuotas(ctx context.Context, quotas []artifact.Quota) (artifact.Revision, error) {
	return a.setQuotas(ctx, quotas, access.Scopes(ctx).Own())
}

func (c Codes) setQuotas(ctx context.Context, quotas []artifact.Quota, own storeapi.Scope) (artifact.Revision, error) {
	quotas = slices.Clone(quotas)
	for i := range quotas {
		quotas[i].Scope = cmp.Or(quotas[i].Scope, own.Name())
	}
	if err := storeapi.CheckQuotas(quotas); err != nil {
		return 0, err
	}
	return c.backend.write(ctx, &raftcmd.SetQuotas{Quotas: quotas}, nil)
}

// The store checks quotas when it applies a write. These two only save the upload of one that it would refuse.

// uncheckedSize is the largest object that is cheaper to send than to check first.
const uncheckedSize = 1 << 20

func (o ObjectWriter) checkQuota(size int64) (refusal error) {
	if size > uncheckedSize {
		_ = o.service.node.Store.View(func(v storeapi.View) error { // the write reports a store that cannot be read
			refusal = v.CheckQuota(o.scopes.Own(), o.namespace, size)
			return nil
		})
	}
	return refusal
}

func (c CodeWriter) checkQuota(ctx context.Context, missing []artifact.Blob) error {
	var size int64
	for _, blob := range missing {
		size += blob.Size
	}
	return c.backend.Reader.ViewLocal(ctx, func(v storeapi.View) error {
		return v.CheckQuota(c.Scopes().Own(), artifact.CodesNamespace, size)
	})
}
