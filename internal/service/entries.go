package service

import (
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Entries lists the entries whose origins match, newest first, with the closed ones that are still kept.
// It gives at most limit of them, and never more than [storeapi.MaxListed]. It does not count as a use.
func (c CodeReader) Entries(ctx context.Context, filter artifact.OriginFilter, limit int) ([]artifact.Record, error) {
	if limit < 1 {
		return nil, artifact.Refuse(artifact.Invalid, "the limit must be at least 1, not %d", limit)
	}
	return read(ctx, c.backend.Reader.View, func(v storeapi.View) ([]artifact.Record, error) {
		return v.Entries(filter, min(limit, storeapi.MaxListed)), nil
	})
}

// PreviewReset counts the valid entries whose origins match.
func (c CodeReader) PreviewReset(ctx context.Context, filter artifact.OriginFilter) (count int, revision artifact.Revision, err error) {
	if err := storeapi.CheckResetFilter(filter); err != nil {
		return 0, 0, err
	}
	err = c.backend.Reader.View(ctx, func(v storeapi.View) error {
		count, revision = v.CountValid(filter), v.Cursor().Revision
		return nil
	})
	return count, revision, err
}

// ResetEntries drops the entries whose origins match, or only counts them.
func (c CodeWriter) ResetEntries(ctx context.Context, filter artifact.OriginFilter, dryRun bool) (dropped int, revision artifact.Revision, err error) {
	if dryRun {
		return c.PreviewReset(ctx, filter)
	}
	if err := storeapi.CheckResetFilter(filter); err != nil {
		return 0, 0, err
	}
	revision, err = c.backend.write(ctx, &raftcmd.ResetEntries{OriginFilter: filter}, &dropped)
	return dropped, revision, err
}
