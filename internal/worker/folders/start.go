package folders

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/artifactd/artifactd/artifact"
)

// outagePause is how long the start of a job leaves a store alone that did not answer.
const outagePause = 30 * time.Second

var errOtherKey = errors.New("a job with another name, host, tools, scopes or trusted keys has used it at the same time")

// A share is one folder of a job. It belongs to [Sharer.Share] at first, and then to its watcher.
type share struct {
	*Sharer
	dir      string
	key      key
	expected bool

	inUse      *flock.Flock
	building   *lease          // if this worker is the one that builds the folder
	unusable   artifact.Digest // the ID of a damaged snapshot, which the next publication replaces
	missReason string          // empty after a hit
	leftEmpty  bool            // by its builder, whose job runs on
}

// start prepares the folder for the job. If the store fails, it warns and goes on.
func (f *share) start(ctx context.Context) (*watcher, error) {
	began := time.Now()
	state, storeErr := f.lookUp(ctx)
	if storeErr == nil {
		state, storeErr = f.catchUp(ctx, state)
	}
	if storeErr == nil {
		state, storeErr = f.awaitBuilder(ctx, state)
	}
	var w *watcher
	var result restored
	var isGuest bool
	err := f.withLedger(ctx, func(l *ledger, root *os.Root) (err error) {
		if storeErr == nil && state.History == l.Cursor.History && state.Revision < l.Cursor.Revision {
			state, storeErr = f.timeline(ctx) // another job here has seen a later state
		}
		found, alone, err := f.inspect(ctx, l, root, state)
		if isGuest = errors.Is(err, errOtherKey); isGuest {
			// The job runs all the same. It is watched, or its files would later pass for the user's.
			l.Mixed, w = true, newWatcher(f, l)
			return f.saveAndJoin(l)
		} else if err != nil {
			return err
		}
		if storeErr == nil && l.New && alone {
			f.recognizeOldSnapshots(ctx, l, root, found, state)
		}
		isFirst := l.New
		if storeErr == nil {
			result, storeErr = f.restoreHead(ctx, l, root, found, state, alone)
		}
		if l.Stale {
			err = f.clear(ctx, l, root, state)
		}
		if isFirst {
			if count := l.usersFiles(found); count > 0 {
				f.config.Log.Info("files that were there before are not shared", "folder", f.key.name, "files", count)
			}
		}
		w = newWatcher(f, l)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		return f.saveAndJoin(l)
	})
	if err != nil {
		return nil, err
	}
	if isGuest {
		f.building.release(false)
		f.building = nil
		f.warn("is not shared", errOtherKey)
		return w, nil
	}
	f.prepared.Store(f.dir, true)
	if errors.Is(storeErr, artifact.Unavailable) && !time.Now().Before(f.downUntil) {
		f.downUntil = time.Now().Add(outagePause)
	}
	f.report(ctx, state, result, storeErr, time.Since(began))
	return w, nil
}

// cursorOf returns a state's position. That of a nil state, which stands for an outage, is in no store's history.
func cursorOf(state *artifact.State) artifact.Cursor {
	if state == nil {
		return artifact.Cursor{History: "unknown"}
	}
	return artifact.Cursor{History: state.History, Revision: state.Revision}
}

func (f *share) lookUp(ctx context.Context) (*artifact.State, error) {
	if time.Now().Before(f.downUntil) {
		return nil, storeError{artifact.ErrUnavailable}
	}
	return f.timeline(ctx)
}

// inspect brings the ledger up to date with the folder, and with the store's state unless that is nil.
func (f *share) inspect(ctx context.Context, l *ledger, root *os.Root, state *artifact.State) (found listing, alone bool, err error) {
	alone = f.aloneInFolder()
	otherKey := l.Code != f.ledgerCode() || !l.Compilers.agrees(f.key.compilers)
	if otherKey && !alone {
		return nil, false, errOtherKey
	}
	removeStaging(root)
	if found, err = scan(f.dir); err != nil {
		return nil, false, err
	}
	if alone {
		err = l.reconcile(ctx, root, found, f.aliveUntil())
	}
	if otherKey || l.Mixed && alone {
		l.Stale, l.Mixed = true, false
	} else if state != nil {
		l.checkAgainst(state)
	}
	return found, alone, err
}

// checkAgainst marks the ledger as stale if its files may have been invalidated.
func (l *ledger) checkAgainst(state *artifact.State) {
	if l.Cursor == (artifact.Cursor{}) { // the store was empty, and had no history yet
		l.Cursor.History = state.History
	}
	if state.History != l.Cursor.History {
		// Another store cannot vouch for what was restored.
		l.Stale = l.Stale || l.holds(func(r record) bool { return !r.Built })
		l.Cursor = cursorOf(state)
		if l.holds(func(r record) bool { return r.Built }) { // as in an outage, so perhaps before any of its invalidations
			l.Cursor.Revision = 0
		}
	}
	l.Stale = l.Stale || invalidatedSince(state, l.Cursor.Revision, l.Compilers)
}

// catchUp publishes what earlier jobs could not, or a snapshot that the store has evicted. It does so before the job
// starts, since only the store's answer can tell of an invalidation that is too old to be in the state.
func (f *share) catchUp(ctx context.Context, state *artifact.State) (*artifact.State, error) {
	var due bool
	err := f.withLedger(ctx, func(l *ledger, root *os.Root) error {
		isDue := func() bool {
			return !l.Stale && (l.unpublished() || headOf(state, f.key.compilers) == nil && l.holds(func(record) bool { return true }))
		}
		if !isDue() {
			return nil
		}
		if _, _, err := f.inspect(ctx, l, root, state); err != nil {
			return err
		}
		due = isDue()
		return f.save(l)
	})
	if err != nil || !due {
		return state, err
	}
	err = f.publish(ctx)
	if errors.Is(err, artifact.Forbidden) { // these files will never be published, and must not keep snapshots out
		err = f.withLedger(ctx, func(l *ledger, _ *os.Root) error {
			l.abandon()
			return f.save(l)
		})
	}
	if err != nil && !errors.Is(err, errChanged) {
		return state, err
	}
	return f.timeline(ctx)
}

// report counts the start as a hit or a miss.
func (f *share) report(ctx context.Context, state *artifact.State, result restored, err error, took time.Duration) {
	tally, log := artifact.Tally{Client: language}, f.config.Log.With("folder", f.key.name)
	var cause artifact.MissCause
	switch {
	case err != nil:
		cause, f.missReason = artifact.MissUnavailable, err.Error()
		f.warn("was not restored", err)
	case headOf(state, f.key.compilers) == nil:
		cause, f.missReason = f.explainMiss(ctx, state)
		log.Info("no snapshot to restore", "reason", f.missReason)
	case !result.done:
		log.Info("not restored, since another job is writing to it")
		return
	case result.empty:
		log.Info("its snapshot is empty")
		return
	default:
		saved := max(result.seconds-took.Seconds(), 0)
		tally.Hits, tally.SecondsSaved = 1, saved
		tally.Served = []artifact.Served{{Code: f.key.code, SecondsSaved: saved}}
		log.Info("restored", "files", result.files, "bytes", result.bytes)
		if result.kept > 0 {
			f.warn("was restored in part", fmt.Errorf("%s has files of your own in the place of %d of the snapshot's", f.dir, result.kept))
		}
	}
	if cause != "" {
		tally.Misses = map[artifact.MissCause]int64{cause: 1}
	}
	if f.config.Report != nil {
		f.config.Report(tally)
	}
}
