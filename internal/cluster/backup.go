package cluster

import (
	"context"
	"errors"
	"io"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/raftcmd"
	"github.com/artifactd/artifactd/internal/storeapi"
)

// Backup writes a backup with every change acknowledged before the call.
func (c *Cluster) Backup(ctx context.Context, w io.Writer) error {
	if err := c.fetchLacking(ctx); err != nil {
		return err
	}
	return c.store.Backup(ctx, w, c.fetch)
}

// Restore puts a backup into the cluster, which must be empty.
func (c *Cluster) Restore(ctx context.Context, backup io.Reader, limit int64) (artifact.Backup, error) {
	// A new cluster is at version 1 for a moment. If an older member holds it there, the store decides by the backup's version.
	if err := c.Require(ctx, storeapi.Latest); errors.Is(err, artifact.Unavailable) {
		return artifact.Backup{}, err
	}
	return c.store.Restore(backup, limit, func(step storeapi.RestoreStep, payload storeapi.Payload) (more bool, err error) {
		// If the client goes, there is still cleaning up to do.
		_, err = c.Write(context.WithoutCancel(ctx), storeapi.NewID(), &raftcmd.Restore{RestoreStep: step}, payload, &more)
		return more, err
	})
}
