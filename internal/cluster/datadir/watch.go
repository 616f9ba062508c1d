package datadir

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const folderCheckEvery = 500 * time.Millisecond

// Watch writes again what is deleted from the data folder while the node runs. Without
// it the node would go on acknowledging writes to files that its next start cannot find.
func (d *Dir) Watch(group *tasks.Group) {
	for tasks.Sleep(group.Ctx, folderCheckEvery) {
		names, err := d.rewriteDeleted()
		if len(names) > 0 {
			group.Logger.Warn("files were deleted from the data folder, and have been written again; missing blobs come from the other nodes", "parts", names)
		}
		switch {
		case err == nil:
			d.Unwritable.Set(nil)
		case disk.IsFull(err): // the open files are the only copy, so the node keeps them open
			d.Unwritable.Set(artifact.Refuse(artifact.NoSpace, "files were deleted from the folder of node %s, and the disk is too full to write them again", peer.Member{ID: d.MemberID()}.Name()))
		default:
			group.Stop(fmt.Errorf("the data folder %s was changed while the node ran: %w", d.Path, err))
		}
	}
}

func (d *Dir) rewriteDeleted() (names []string, _ error) {
	for _, part := range []struct {
		name    string
		rewrite func() (bool, error)
	}{
		{"lock", d.rewriteLock},
		{"identity", d.rewriteIdentity},
		{"incarnations", d.Incarnations.rewriteDeleted},
		{"store", d.Store.RewriteDeleted},
		{"votes", d.Votes.RewriteDeleted},
		{"log", d.Log.RewriteDeleted},
		{"snapshot", d.rewriteSnapshot},
	} {
		if rewritten, err := part.rewrite(); err != nil {
			return nil, err
		} else if rewritten {
			names = append(names, part.name)
		}
	}
	return names, nil
}

func (d *Dir) rewriteLock() (bool, error) {
	if disk.Exists(d.lock.Path()) {
		return false, nil
	}
	lock, err := lockFolder(d.Path)
	if err != nil {
		return false, err
	}
	lock, d.lock = d.lock, lock
	return true, lock.Close()
}

func (d *Dir) rewriteIdentity() (bool, error) {
	if disk.Exists(d.Identity.path) {
		return false, nil
	}
	return true, d.Identity.Update(func(*Identity) {})
}

func (d *Dir) rewriteSnapshot() (bool, error) {
	latest := d.Snapshots.Latest()
	if latest.Index == 0 || disk.Exists(filepath.Join(d.Path, raftDir, snapshotName)) {
		return false, nil
	}
	sink, err := d.Snapshots.Create(latest.Version, latest.Index, latest.Term, latest.Configuration, latest.ConfigurationIndex, nil)
	err = errors.Join(err, sink.Close())
	if d.Snapshots.Latest().Index > latest.Index {
		return false, nil // Raft has just recorded a later one
	}
	return true, err
}
