package folders

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
)

const (
	lockPoll = 10 * time.Millisecond
	lockWait = 10 * time.Minute // longer than a restore holds it
)

// A ledger is one machine's record of a folder. Every job that shares the folder uses the same one, under a lock.
// Losing it is safe: the files then count as the user's.
type ledger struct {
	Code      artifact.Digest
	Compilers versions
	// Cursor is the store's position when the files were last known to be valid.
	Cursor artifact.Cursor
	// Stale means that the files may be neither used nor published: they are
	// invalidated, or for another key, or a restore has stopped halfway.
	Stale bool
	// Mixed means that jobs with different keys have used the folder at once. Nothing says which of them wrote
	// a file, so none is published, and the next job that has the folder alone takes them all for stale.
	Mixed bool
	// New means that the folder's files have not been compared with the store's snapshots yet.
	New bool

	Files map[string]record // the shared files, as they last settled
	Base  tree              // the same as they were last restored or published
	// Others holds the files that are not shared. With the zero stamp, a file is the user's. With another, a job has
	// left it unpublished: it is shared if a job writes it again, and a snapshot may replace it.
	Others listing

	Seconds    float64 // that Base took to build
	NewSeconds float64 // that the changes since took
}

type record struct {
	Node  node
	Stamp stamp // zero if the folder lacks the node, as when the user has a file in its place
	Built bool  // by a job on this machine
}

func (l *ledger) tree() tree {
	t := make(tree, len(l.Files))
	for name, r := range l.Files {
		t[name] = r.Node
	}
	return t
}

// unpublished reports whether there are settled files that the store has not been given.
func (l *ledger) unpublished() bool { return !l.Stale && l.tree().adds(l.Base) }

func (l *ledger) isUsers(name string) bool {
	s, other := l.Others[name]
	return other && s == stamp{}
}

// holds reports whether the folder has a shared file or link for which match is true.
func (l *ledger) holds(match func(record) bool) bool {
	for _, r := range l.Files {
		if (r.Stamp.Kind == kindFile || r.Stamp.Kind == kindLink) && match(r) {
			return true
		}
	}
	return false
}

// usersFiles counts the user's files and links.
func (l *ledger) usersFiles(found listing) (count int) {
	for name, s := range found {
		if s.Kind != kindDir && l.isUsers(name) {
			count++
		}
	}
	return count
}

// abandon stops sharing the unpublished files. They stay, since they exist nowhere else.
func (l *ledger) abandon() {
	l.NewSeconds = 0
	for name, r := range l.Files {
		if !l.Base[name].same(r.Node) {
			if r.Stamp != (stamp{}) {
				l.Others[name] = r.Stamp
			}
			delete(l.Files, name)
		}
	}
}

// changes returns the paths at which a listing differs from the ledger, apart from the user's files.
func (l *ledger) changes(found listing) (changed []string) {
	for name, s := range found {
		if s != l.Files[name].Stamp && s != l.Others[name] && !l.isUsers(name) {
			changed = append(changed, name)
		}
	}
	for name, r := range l.Files {
		if r.Stamp != (stamp{}) && found[name] == (stamp{}) {
			changed = append(changed, name)
		}
	}
	return changed
}

// confirm reads the shared files whose stamps are not as recorded. One that has other content is no longer ours.
func (l *ledger) confirm(ctx context.Context, root *os.Root, found listing) error {
	for name, r := range l.Files {
		s := found[name]
		if s == r.Stamp || l.isUsers(name) {
			continue
		}
		r.Stamp = stamp{}
		n, err := describe(ctx, root, name, s)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil && (n.same(r.Node) || n.Kind == kindDir && r.Node.Kind == kindDir) {
			r.Stamp, r.Node.Mtime = s, n.Mtime
		}
		l.Files[name] = r
	}
	return nil
}

// reconcile accounts for what happened to the folder while no job used it. That was the user's
// doing, unless it happened before killedBy, the time by which a killed job had last been seen alive.
func (l *ledger) reconcile(ctx context.Context, root *os.Root, found listing, killedBy time.Time) error {
	if err := l.confirm(ctx, root, found); err != nil {
		return err
	}
	others := listing{}
	for name, s := range found {
		switch {
		case s == l.Files[name].Stamp:
		case s == l.Others[name], !l.isUsers(name) && s.Kind != kindDir && time.Unix(0, s.Ctime).Before(killedBy):
			others[name] = s
		default:
			others[name] = stamp{}
		}
	}
	l.Others = others
	for name, r := range l.Files {
		if r.Stamp == (stamp{}) && !l.Base[name].same(r.Node) { // the unpublished files are no longer all there
			l.abandon()
			break
		}
	}
	return nil
}

func (f *share) statePath(suffix string) string {
	return filepath.Join(f.config.StateDir, artifact.Sum([]byte(f.dir)).String()[:32]+suffix)
}

// withLedger calls use with the folder's ledger, while no other process can change it.
func (f *share) withLedger(ctx context.Context, use func(*ledger, *os.Root) error) error {
	waiting, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(f.statePath(".lock"))
	defer lock.Close()
	if _, err := lock.TryLockContext(waiting, lockPoll); err != nil {
		return fmt.Errorf("locking its state: %w", err)
	}
	data, err := os.ReadFile(f.statePath(".ledger"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l := &ledger{Files: map[string]record{}, Others: listing{}}
	if gob.NewDecoder(bytes.NewReader(data)).Decode(l) != nil {
		l = &ledger{Code: f.ledgerCode(), Cursor: cursorOf(nil), New: true, Files: map[string]record{}, Others: listing{}}
	}
	root, err := os.OpenRoot(f.dir) // each time, since a job may delete the folder and make it again
	if err != nil {
		return err
	}
	defer root.Close()
	return use(l, root)
}

// save stores the ledger that withLedger gave. It uses gob, which unlike JSON keeps names that are not UTF-8.
func (f *share) save(l *ledger) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(l); err != nil {
		return err
	}
	// A sync could have to wait for all the files that were just restored, and an old or a lost ledger is safe.
	path := f.statePath(".ledger")
	if err := os.WriteFile(path+".new", data.Bytes(), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
