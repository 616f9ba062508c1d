package embedded

import (
	"context"
	"io"
	"math"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Verify checks all that the store holds. It has no peer to repair a blob from.
func (s *Store) Verify(ctx context.Context) ([]artifact.Verification, error) {
	report, err := query(ctx, s.folder, func(opened storeapi.Store) (artifact.Verification, error) {
		return opened.Scrub(ctx, storeapi.Scrub{})
	})
	report.Node = nodeID
	return []artifact.Verification{report}, err
}

// Collect frees what nothing refers to. With compact it also rewrites the database file.
func (s *Store) Collect(ctx context.Context, compact bool) (freed artifact.Collection, err error) {
	err = s.folder.exclusive(ctx, func(opened storeapi.Store) error {
		if _, err := apply(opened, storeapi.NewID(), &raftcmd.Collect{}, storeapi.Payload{}, &freed); err != nil {
			return err
		}
		return opened.Reclaim(compact)
	})
	return freed, err
}

// Backup writes a backup to w. Writers wait until it is done.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	return s.folder.shared(ctx, func(opened storeapi.Store) error { return opened.Backup(ctx, w, nil) })
}

// Restore puts a backup of the given size into the store, which must be empty.
func (s *Store) Restore(ctx context.Context, backup io.ReaderAt, size int64) (about artifact.Backup, err error) {
	err = s.folder.exclusive(ctx, func(opened storeapi.Store) (err error) {
		// An empty change brings the store to the latest version, which the backup may need.
		if _, err := apply(opened, storeapi.NewID(), &raftcmd.Mark{}, storeapi.Payload{}, nil); err != nil {
			return err
		}
		about, err = opened.Restore(io.NewSectionReader(backup, 0, size), math.MaxInt64, func(step storeapi.RestoreStep, payload storeapi.Payload) (more bool, err error) {
			_, err = apply(opened, storeapi.NewID(), &raftcmd.Restore{RestoreStep: step}, payload, &more)
			return more, err
		})
		return err
	})
	return about, err
}
