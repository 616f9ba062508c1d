package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const folderCheckEvery = 500 * time.Millisecond

// watchFolder writes again what is deleted from the data folder while the node runs. Without
// it the node would go on acknowledging writes to files that its next start cannot find.
func (c *Cluster) watchFolder() {
	for pause(c.ctx, folderCheckEvery) {
		err := c.rewriteDeleted()
		switch {
		case err == nil:
			c.space.unwritable.set(nil)
		case disk.IsFull(err): // the open files are the only copy, so the node keeps them open
			c.space.unwritable.set(artifact.Refuse(artifact.NoSpace, "files were deleted from the folder of node %s, and the disk is too full to write them again", c.ID()))
		default:
			c.stop(fmt.Errorf("the data folder %s was changed while the node ran: %w", c.config.Dir, err))
		}
	}
}

func (c *Cluster) rewriteDeleted() error {
	var names []string
	for _, part := range []struct {
		name    string
		rewrite func() (bool, error)
	}{
		{"lock", c.rewriteLock},
		{"identity", c.rewriteIdentity},
		{"incarnations", c.identity.incarnations.rewriteDeleted},
		{"store", c.store.RewriteDeleted},
		{"votes", c.votes.RewriteDeleted},
		{"log", c.log.RewriteDeleted},
		{"snapshot", c.rewriteSnapshot},
	} {
		if rewritten, err := part.rewrite(); err != nil {
			return err
		} else if rewritten {
			names = append(names, part.name)
		}
	}
	if len(names) > 0 {
		c.logger.Warn("files were deleted from the data folder, and have been written again; missing blobs come from the other nodes", "parts", names)
	}
	return nil
}

func (c *Cluster) rewriteLock() (bool, error) {
	if disk.Exists(c.lock.Path()) {
		return false, nil
	}
	lock, err := lockFolder(c.config.Dir)
	if err != nil {
		return false, err
	}
	lock, c.lock = c.lock, lock
	return true, lock.Close()
}

func (c *Cluster) rewriteIdentity() (bool, error) {
	if disk.Exists(c.identity.path) {
		return false, nil
	}
	return true, c.identity.update(func(*identity) {})
}

func (c *Cluster) rewriteSnapshot() (bool, error) {
	latest := c.snapshots.Latest()
	if latest.Index == 0 || disk.Exists(filepath.Join(c.config.Dir, raftDir, snapshotName)) {
		return false, nil
	}
	sink, err := c.snapshots.Create(latest.Version, latest.Index, latest.Term, latest.Configuration, latest.ConfigurationIndex, nil)
	if err = errors.Join(err, sink.Close()); c.snapshots.Latest().Index > latest.Index {
		return false, nil // Raft has just recorded a later one
	}
	return true, err
}
