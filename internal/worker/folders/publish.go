package folders

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/failpoint"
)

// commitRate is the fewest bytes a second that a store is expected to copy between its nodes before it answers.
const commitRate = 16 << 20

// publish makes the ledger's files part of the store's head. If they turn out to be invalidated, it marks the
// ledger as stale instead. It does not lock the ledger while it uploads, so other jobs can start meanwhile.
func (f *share) publish(ctx context.Context) error {
	// Without this lease, two publishers could start from one head, and the later would drop the other's files.
	// That only costs a compile, so one that has waited long goes ahead.
	turn, err := f.acquire(ctx, f.newClaim("publish"), 3*f.timing.patience, math.MaxInt)
	if err != nil {
		return err
	}
	defer turn.release(false)
	var l *ledger
	err = f.withLedger(ctx, func(current *ledger, _ *os.Root) error {
		l = current
		return nil
	})
	if err != nil {
		return err
	}
	if l.Mixed {
		f.warn("was not published", errOtherKey)
		return nil
	}
	state, err := f.timeline(ctx)
	if err != nil {
		return err
	}
	before := l.Cursor
	if l.checkAgainst(state); !l.Stale {
		err = f.publishFiles(ctx, l, state)
	}
	if l.Stale = l.Stale || errors.Is(err, artifact.Stale); l.Stale {
		f.config.Log.Info("not published, since it has been invalidated", "folder", f.key.name)
	} else if err != nil {
		return err
	}
	return f.withLedger(ctx, func(current *ledger, _ *os.Root) error {
		switch {
		case current.Cursor != before: // another job has restored or published meanwhile
			return nil
		case l.Stale:
			current.Stale = true
		default:
			current.Cursor, current.Base = l.Cursor, l.tree()
			current.Seconds, current.NewSeconds = l.Seconds+l.NewSeconds, max(current.NewSeconds-l.NewSeconds, 0)
		}
		return f.save(current)
	})
}

// publishFiles adds a snapshot unless the head has all of l's files, and advances l's cursor.
func (f *share) publishFiles(ctx context.Context, l *ledger, state *artifact.State) error {
	made := l.Compilers.with(f.key.compilers)
	entry := headOf(state, made)
	head, err := f.readSnapshot(ctx, entry)
	if errors.Is(err, errDamaged) || entry != nil && entry.ID() == f.unusable {
		entry, head = nil, &snapshot{}
	} else if err != nil {
		return err
	}
	seconds := l.Seconds + l.NewSeconds
	files, combined := combine(l.Base, l.tree(), head.tree)
	if !combined {
		files = l.tree()
	} else if entry != nil {
		made, seconds = made.with(compilersOf(entry)), max(seconds, entry.CompileSeconds) // the two were built side by side
	}
	p := layOut(files, head, l.Files)
	// An empty snapshot spares later workers the wait for a builder that writes nothing.
	if !p.tree.adds(head.tree) && (entry != nil || !f.leftEmpty) {
		l.Cursor = cursorOf(state)
		return nil
	}
	if err := p.tree.check(); err != nil {
		return err
	}
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := p.hash(ctx, root); err != nil {
		return err
	}
	manifest := p.manifest()
	if len(manifest) > maxManifest {
		return fmt.Errorf("its manifest has over %d bytes", maxManifest)
	}
	published := f.newEntry(&p.snapshot, artifact.BlobOf(manifest), made, seconds)
	revision, err := f.upload(ctx, root, p, manifest, artifact.Publication{
		Code: artifact.Code{Hash: f.key.code, Language: language}, Entries: []artifact.Entry{published}, Began: l.Cursor.Revision,
	})
	if errors.Is(err, errDamaged) && entry != nil {
		f.unusable = entry.ID()
	}
	if err != nil {
		return err
	}
	if state.History == "" { // this was the store's first change, which began its history
		if state, err = f.timeline(ctx); err != nil {
			return err
		}
	}
	l.Cursor = artifact.Cursor{History: state.History, Revision: max(revision, l.Cursor.Revision)}
	f.config.Log.Info("published", "folder", f.key.name, "files", len(p.tree))
	f.closeOlder(ctx, state, published.ID(), made)
	return nil
}

func (f *share) newEntry(s *snapshot, manifest artifact.Blob, made versions, seconds float64) artifact.Entry {
	target := artifact.Host()
	target.Features = nil // the code's hash covers them
	return artifact.Entry{
		Format: artifact.EntryFormat, Code: f.key.code, Kind: artifact.JIT, Backend: fmt.Sprint(language, " ", format), Target: target,
		Guards: encodeGuards(made, manifest.Digest), Program: manifest, Constants: s.packs, Edges: f.key.edges,
		Annotation:     fmt.Sprintf("%s: %d files, %s", f.key.label(), len(s.tree), humanize.IBytes(uint64(s.tree.bytes()))),
		CompileSeconds: seconds, Origin: f.origin(made),
	}
}

// upload sends a publication, and reads the packs that the store lacks from the folder.
func (f *share) upload(ctx context.Context, root *os.Root, p *packer, manifest []byte, publication artifact.Publication) (revision artifact.Revision, err error) {
	var writers sync.WaitGroup
	var changed atomic.Bool
	patience := f.timing.patience + time.Duration(p.tree.bytes()/commitRate)*time.Second
	err = bounded(ctx, patience, func(ctx context.Context, d *deadline) (err error) {
		revision, err = f.config.Store.Publish(ctx, publication, func(blob artifact.Blob) (io.ReadCloser, error) {
			if err := failpoint.Hit("folder.upload"); err != nil {
				return nil, err
			}
			if blob == publication.Entries[0].Program {
				return io.NopCloser(io.TeeReader(bytes.NewReader(manifest), d)), nil
			}
			files := p.fresh[slices.Index(p.packs, blob)]
			if files == nil {
				return nil, damaged(errors.New("the store has lost one of its packs"))
			}
			r, w := io.Pipe()
			writers.Go(func() {
				err := writePack(ctx, io.MultiWriter(w, d), root, files)
				if errors.Is(err, errChanged) {
					changed.Store(true)
				}
				w.CloseWithError(err)
			})
			return r, nil
		})
		return err
	})
	writers.Wait()
	switch {
	case err == nil:
		return revision, nil
	case changed.Load():
		return 0, errChanged
	}
	return 0, storeError{err}
}

// closeOlder closes the snapshots that a new one supersedes. The store keeps
// their packs for a while, so a worker that is restoring one can finish.
func (f *share) closeOlder(ctx context.Context, state *artifact.State, newest artifact.Digest, made versions) {
	var older []artifact.Edge
	for i := range state.Entries {
		r := &state.Entries[i]
		stillNeeded := len(r.Signatures) > 0 && !f.config.Keys.Signs() // by workers that check
		if r.Closed == 0 && r.Scope == "" && !stillNeeded && r.ID() != newest && made.includes(compilersOf(r)) {
			older = append(older, artifact.Edge{Kind: artifact.OnEntry, To: r.ID().String()})
		}
	}
	if len(older) > 0 { // after a failure, the next publication closes them
		_, _ = ask(ctx, f.Sharer, func(ctx context.Context, store Store) (*artifact.Fallout, error) {
			return store.Invalidate(ctx, artifact.Invalidation{Roots: older})
		})
	}
}
