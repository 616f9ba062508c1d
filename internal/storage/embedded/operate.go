package embedded

import (
	"context"
	"io"
	"math"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Verify checks all that the store holds. It has no peer to mend a blob from.
func (s *Store) Verify(ctx context.Context) ([]artifact.Verification, error) {
	var report artifact.Verification
	err := s.shared(ctx, func(opened storeapi.Store) (err error) {
		report, err = opened.Scrub(ctx, storeapi.Scrub{})
		return err
	})
	report.Node = nodeID
	return []artifact.Verification{report}, err
}

// Collect frees what nothing refers to. With compact it also rewrites the database file.
func (s *Store) Collect(ctx context.Context, compact bool) (freed artifact.Collection, err error) {
	err = s.exclusive(ctx, func(opened storeapi.Store) error {
		if _, err := apply(opened, storeapi.Payload{}, &freed, func(tx storeapi.Tx) (any, error) { return tx.Collect() }); err != nil {
			return err
		}
		return opened.Reclaim(compact)
	})
	return freed, err
}

// Backup writes a backup to w. Writers wait until it is done.
func (s *Store) Backup(ctx context.Context, w io.Writer) error {
	return s.shared(ctx, func(opened storeapi.Store) error { return opened.Backup(ctx, w, nil) })
}

// Restore puts a backup of the given size into the store, which must be empty.
func (s *Store) Restore(ctx context.Context, backup io.ReaderAt, size int64) (about artifact.Backup, err error) {
	err = s.exclusive(ctx, func(opened storeapi.Store) (err error) {
		// An empty change brings the store to the latest version, which the backup may need.
		if _, err := apply(opened, storeapi.Payload{}, nil, func(storeapi.Tx) (any, error) { return nil, nil }); err != nil {
			return err
		}
		about, err = opened.Restore(io.NewSectionReader(backup, 0, size), math.MaxInt64, func(step storeapi.RestoreStep, payload storeapi.Payload) (more bool, err error) {
			_, err = apply(opened, payload, &more, func(tx storeapi.Tx) (any, error) { return tx.Restore(&step) })
			return more, err
		})
		return err
	})
	return about, err
}
