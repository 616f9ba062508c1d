package folders

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/artifactd/artifactd/artifact"
)

// maxRecognized is how many closed snapshots a folder without a ledger is compared with.
const maxRecognized = 8

func (f *share) removedDir() string { return f.statePath(".removed") }

// remove takes files out of the folder, and directories that are then empty. It deletes only what was restored.
// A file that was written here while a job ran may be the user's, so it is moved to removedDir.
func (f *share) remove(l *ledger, root *os.Root, names []string) error {
	var moved int
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		if r := l.Files[name]; l.Others[name].Kind == kindFile || r.Built && r.Node.Kind == kindFile {
			if err := f.keepCopy(root, name); err != nil {
				return err
			}
			moved++
		}
		// A directory that is not empty gives an error that matches ErrExist.
		if err := root.Remove(name); err == nil || errors.Is(err, fs.ErrNotExist) {
			delete(l.Others, name)
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if moved > 0 {
		f.config.Log.Info("moved outdated files", "folder", f.key.name, "files", moved, "to", f.removedDir())
	}
	return nil
}

// keepCopy puts a file at the same path under removedDir, in the place of whatever was put there before.
func (f *share) keepCopy(root *os.Root, name string) error {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		_ = syscall.Unlink(filepath.Join(f.removedDir(), dir)) // if it is a file
	}
	to := filepath.Join(f.removedDir(), name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.RemoveAll(to)); err != nil {
		return err
	}
	if os.Link(filepath.Join(f.dir, name), to) == nil {
		return nil
	}
	source, err := root.Open(name) // it is on another file system
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// recognizeOldSnapshots enters the files that came from a closed snapshot into a new ledger, so that a restore replaces them.
// A folder on a volume has such files when its ledger went with a container.
func (f *share) recognizeOldSnapshots(ctx context.Context, l *ledger, root *os.Root, found listing, state *artifact.State) {
	compared := 0
	for i := len(state.Entries) - 1; i >= 0 && compared < maxRecognized && l.usersFiles(found) > 0; i-- {
		if state.Entries[i].Closed == 0 {
			continue
		}
		compared++
		old, err := f.readSnapshot(ctx, &state.Entries[i])
		if err != nil { // its files stay the user's
			return
		}
		for name, n := range old.tree {
			if n.Kind != kindDir && l.isUsers(name) && isCopy(ctx, root, name, found[name], n) {
				l.Files[name], l.Stale = record{Node: n, Stamp: found[name]}, true
				delete(l.Others, name)
			}
		}
	}
}
