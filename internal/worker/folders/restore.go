package folders

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// restored says what a restore did.
type restored struct {
	done, empty bool
	files, kept int // downloaded; the user's that are in the place of the snapshot's
	bytes       int64
	seconds     float64 // that the downloaded part took to build
}

// A plan leads from a folder's shared files to those of a snapshot.
type plan struct {
	files   map[string]record // the ledger's, afterwards
	fetch   tree
	remove  []string
	retime  []string
	blocked int
}

// planRestore never touches a file that is not as the ledger has it, since that may be the user's.
func planRestore(ctx context.Context, l *ledger, root *os.Root, found listing, target tree) *plan {
	p := &plan{files: make(map[string]record, len(target)), fetch: tree{}}
	isOurs := func(name string) bool { return found[name] != stamp{} && found[name] == l.Files[name].Stamp }
	for name, r := range l.Files {
		if isOurs(name) && target[name].Kind != r.Node.Kind {
			p.remove = append(p.remove, name)
		}
	}
	for name, s := range l.Others {
		// What a job has left unpublished is as stale as the rest.
		if _, replaced := target[name]; l.Stale && !replaced && s != (stamp{}) && s.Kind != kindDir && s == found[name] {
			p.remove = append(p.remove, name)
		}
	}
	for name, n := range target {
		r := record{Node: n}
		s, exists := found[name]
		switch old := l.Files[name]; {
		case underFile(found, name, isOurs):
			p.blocked++
		case !exists, isOurs(name) && s.Kind != n.Kind && s.Kind != kindDir:
			p.fetch[name] = n
		case s.Kind == kindDir && n.Kind == kindDir:
			if !l.isUsers(name) {
				r.Stamp = s
			}
		case isOurs(name) && old.Node.same(n):
			r.Stamp, r.Built = s, old.Built
			if old.Node.Mtime != n.Mtime {
				p.retime = append(p.retime, name)
			}
		case s.Kind == kindDir:
			if isOurs(name) && !holdsOthers(found, name, isOurs) {
				p.fetch[name] = n
			} else {
				p.blocked++
			}
		case isCopy(ctx, root, name, s, n):
			r.Stamp = s
		case isOurs(name), s != stamp{} && s == l.Others[name]:
			p.remove, p.fetch[name] = append(p.remove, name), n
		default:
			p.blocked++
		}
		p.files[name] = r
	}
	return p
}

// underFile reports whether a file or a link that has to stay is where a path needs a directory.
func underFile(found listing, name string, isOurs func(string) bool) bool {
	for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
		if s, exists := found[parent]; exists {
			return s.Kind != kindDir && !isOurs(parent)
		}
	}
	return false
}

func holdsOthers(found listing, dir string, isOurs func(string) bool) bool {
	for name := range found {
		if within(dir, name) && !isOurs(name) {
			return true
		}
	}
	return false
}

// isCopy reports whether a file that the ledger lacks came from the snapshot, as it does in an image or on a volume.
// One that the user made would not have the snapshot's time to the nanosecond.
func isCopy(ctx context.Context, root *os.Root, name string, s stamp, n node) bool {
	if s.Kind != n.Kind || n.Kind == kindFile && (s.Mtime != n.Mtime || s.Size != n.Size) {
		return false
	}
	local, err := describe(ctx, root, name, s)
	return err == nil && local.same(n)
}

// restoreHead brings the shared files to the store's newest snapshot. If it fails,
// the folder is as it was, or else the ledger is stale.
func (f *share) restoreHead(ctx context.Context, l *ledger, root *os.Root, found listing, state *artifact.State, alone bool) (result restored, err error) {
	entry := headOf(state, f.key.compilers)
	defer func() {
		if errors.Is(err, errDamaged) {
			f.unusable = entry.ID()
		}
	}()
	head, err := f.readSnapshot(ctx, entry)
	if err != nil {
		return result, err
	}
	p := planRestore(ctx, l, root, found, head.tree)
	// A job that is running may be given more files, but neither lose any nor have them mixed with those it is writing.
	if !l.Stale && (l.unpublished() || !alone && (len(p.remove) > 0 || len(l.changes(found)) > 0)) {
		return result, nil
	}
	next := ledger{Code: f.ledgerCode(), Cursor: cursorOf(state), Base: head.tree}
	if entry != nil {
		next.Compilers, next.Seconds = compilersOf(entry), entry.CompileSeconds
	}
	if err := f.apply(ctx, l, next, root, p, head); err != nil {
		return result, err
	}
	result = restored{done: true, empty: !head.tree.adds(nil), files: len(p.fetch), kept: p.blocked, bytes: p.fetch.bytes()}
	if result.bytes > 0 {
		result.seconds = next.Seconds * float64(result.bytes) / float64(head.tree.bytes())
	}
	return result, nil
}

// clear removes the shared files. state may be nil.
func (f *share) clear(ctx context.Context, l *ledger, root *os.Root, state *artifact.State) error {
	found, err := scan(f.dir)
	if err != nil {
		return err
	}
	if err := l.confirm(ctx, root, found); err != nil {
		return err
	}
	next := ledger{Code: f.ledgerCode(), Cursor: cursorOf(state)}
	return f.apply(ctx, l, next, root, planRestore(ctx, l, root, found, nil), nil)
}

// apply carries out a plan, and turns l into next. All is downloaded and checked before the folder changes. While it
// changes, the saved ledger is stale and lists every shared file, so that the job after a crash can clean up.
func (f *share) apply(ctx context.Context, l *ledger, next ledger, root *os.Root, p *plan, head *snapshot) error {
	var staged *staging
	if len(p.fetch) > 0 {
		var err error
		if staged, err = newStaging(root); err != nil {
			return err
		}
		defer staged.remove()
		if err := f.download(ctx, staged.root, p.fetch, head); err != nil {
			return err
		}
	}
	if len(p.remove) > 0 {
		l.Stale = true
		if err := f.save(l); err != nil {
			return err
		}
		if err := f.remove(l, root, p.remove); err != nil {
			return err
		}
	}
	next.Files, next.Others, next.Mixed = p.files, l.Others, l.Mixed
	maps.DeleteFunc(next.Others, func(name string, _ stamp) bool { return p.files[name].Stamp != stamp{} || p.fetch[name] != node{} })
	*l = next
	if staged == nil && len(p.retime) == 0 {
		return nil
	}
	l.Stale = true
	if err := f.save(l); err != nil {
		return err
	}
	if err := f.install(l, root, p, staged); err != nil {
		return err
	}
	l.Stale = false
	return nil
}

// install moves the staged files into the folder, and enters their stamps in the ledger.
func (f *share) install(l *ledger, root *os.Root, p *plan, staged *staging) error {
	if staged != nil {
		if err := staged.moveIn("."); err != nil {
			return err
		}
	}
	for _, name := range p.retime {
		if err := root.Chtimes(name, time.Time{}, time.Unix(0, l.Files[name].Node.Mtime)); err != nil {
			return err
		}
	}
	if err := failpoint.Hit("folder.installed"); err != nil {
		return err
	}
	found, err := scan(f.dir)
	for _, name := range slices.AppendSeq(p.retime, maps.Keys(p.fetch)) {
		r := l.Files[name]
		r.Stamp = found[name]
		l.Files[name] = r
	}
	return err
}
