package service

import (
	"context"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Objects lists a page of the objects of the handle's own scope whose keys start with prefix and
// are not below from. It has at most limit, and never more than [storeapi.MaxListed]. It does not count as a use.
func (c Codes) Objects(ctx context.Context, namespace, prefix, from string, limit int) (*artifact.Writes, error) {
	if err := storeapi.CheckNamespace(namespace); err != nil {
		return nil, err
	}
	if limit < 1 {
		return nil, artifact.Refuse(artifact.Invalid, "the limit must be at least 1, not %d", limit)
	}
	start := storeapi.ObjectKey{Namespace: namespace, Key: prefix, Scope: c.Scopes().Own()}
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) (*artifact.Writes, error) {
		return v.Objects(start, from, min(limit, storeapi.MaxListed), time.Now()), nil
	})
}

// List is [Codes.Objects] for the handle's namespace.
func (o ObjectReader) List(ctx context.Context, prefix, from string, limit int) (*artifact.Writes, error) {
	return o.service.codes.In(o.scopes).Objects(ctx, o.namespace, prefix, from, limit)
}

// Purge removes one page of what a token has written, or only lists it. The token need not exist any more.
func (a Admin) Purge(ctx context.Context, request artifact.Purge) (*artifact.Writes, error) {
	p, err := storeapi.ParsePurge(request)
	if err != nil {
		return nil, err
	}
	page, err := read(ctx, a.backend.Reader.View, func(v storeapi.View) (*artifact.Writes, error) {
		if v.Version() < storeapi.Version2 {
			return nil, artifact.Refuse(artifact.Conflict, "writers are recorded from cluster version 2 on; upgrade every node first")
		}
		return v.Written(&p), nil
	})
	if err != nil || request.DryRun || len(page.Writes) == 0 {
		return page, err
	}
	var removed *artifact.Writes
	_, err = a.backend.write(ctx, &raftcmd.Purge{Purge: p}, &removed)
	return removed, err
}
