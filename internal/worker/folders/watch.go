package folders

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"
)

const (
	// The pause between two scans grows with the folder, which keeps them to about 1% of a core while it does not change.
	idlePausePerFile = 500 * time.Microsecond
	busyPausePerFile = 100 * time.Microsecond
	maxPublishPause  = 5 * time.Minute
)

// A watcher publishes a folder while the job runs. It polls, since notifications miss network volumes and mapped files.
type watcher struct {
	*share
	ledger  *ledger           // as it was last read
	files   int               // in the last scan
	changed map[string]change // what the ledger does not have yet
	build   buildProgress

	unpublished bool
	began       time.Time
	countedTo   time.Time // the end of the build time that the ledger has
	nextPublish time.Time
	retryPause  time.Duration
}

type change struct {
	stamp       stamp     // zero if the file is gone
	first, last time.Time // when it was seen to change
}

func newWatcher(f *share, l *ledger) *watcher {
	now := time.Now()
	return &watcher{share: f, ledger: l, files: len(l.Files), unpublished: l.unpublished(), began: now, countedTo: now}
}

func (w *watcher) run() {
	ctx := w.aborted
	for w.pause() {
		settled, err := w.poll(ctx, w.timing.settle)
		if err != nil && ctx.Err() == nil {
			w.warn("was not published", err)
		}
		if w.stopping.Load() {
			w.building.release(false)
			w.building = nil
		}
		done := w.building != nil && w.buildIsDone() && (settled || err != nil)
		if done && settled && !w.build.hasWritten {
			w.leftEmpty, w.unpublished = true, true
		}
		if settled && (done || time.Now().After(w.nextPublish)) {
			w.tryPublish(ctx)
		}
		if done {
			w.building.release(true)
			w.building = nil
		}
	}
	w.finish(ctx)
}

// pause waits for the next scan, and reports whether the job is still running.
func (w *watcher) pause() bool {
	perFile := idlePausePerFile
	if len(w.changed) > 0 || w.building != nil {
		perFile = busyPausePerFile
	}
	pause := max(w.timing.poll, time.Duration(w.files)*perFile)
	w.markAliveUntil(time.Now().Add(pause))
	return sleep(w.closing, pause)
}

// poll scans the folder. If nothing has changed for the given time, it enters the changes in the ledger and returns true.
func (w *watcher) poll(ctx context.Context, quiet time.Duration) (settled bool, err error) {
	if err := w.observe(); err != nil {
		return false, err
	}
	ready, settled := w.settledChanges(quiet)
	if w.stopping.Load() && len(w.changed) > 0 {
		return false, nil
	}
	if !settled || len(ready) == 0 && !w.ledgerIsBehind() {
		return settled, nil
	}
	err = w.withLedger(ctx, func(l *ledger, root *os.Root) error { return w.enter(ctx, l, root, ready) })
	if errors.Is(err, errChanged) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// ledgerIsBehind reports whether a file that the ledger has a stamp for has changed.
func (w *watcher) ledgerIsBehind() bool {
	for name := range w.changed {
		if w.ledger.Files[name].Stamp != (stamp{}) {
			return true
		}
	}
	return false
}

func (w *watcher) observe() error {
	found, err := scan(w.dir)
	if err != nil {
		return err
	}
	now, before := time.Now(), w.changed
	w.files, w.changed = len(found), map[string]change{}
	for _, name := range w.ledger.changes(found) {
		c, seen := before[name]
		if !seen || c.stamp != found[name] {
			if !seen {
				c.first = now
			}
			c.stamp, c.last = found[name], now
			if !w.isRestless(c) {
				w.build.wrote(now, c.stamp)
			}
		}
		w.changed[name] = c
	}
	return nil
}

// isRestless reports whether a file has been written to for so long that it is no compiler's output.
func (w *watcher) isRestless(c change) bool { return time.Since(c.first) > w.timing.restless }

// settledChanges returns the changes, if each is either quiet and closed, or restless. It leaves out the latter.
func (w *watcher) settledChanges(quiet time.Duration) (ready listing, settled bool) {
	ready = listing{}
	for name, c := range w.changed {
		if time.Since(c.last) >= quiet {
			ready[name] = c.stamp
		} else if !w.isRestless(c) {
			return nil, false
		}
	}
	if len(ready) == 0 {
		return nil, true
	}
	for _, name := range openForWriting(w.dir) {
		if c, changed := w.changed[name]; changed && !w.isRestless(c) {
			return nil, false
		}
		delete(ready, name)
	}
	return ready, true
}

// enter reads settled changes into the ledger.
func (w *watcher) enter(ctx context.Context, l *ledger, root *os.Root, ready listing) error {
	var written []int64
	for name, s := range ready {
		old := l.Files[name]
		if s == old.Stamp || l.isUsers(name) { // another job has entered it
			continue
		}
		n, err := describe(ctx, root, name, s)
		if errors.Is(err, errChanged) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if err != nil { // gone, unreadable, or a link that leads outside
			delete(l.Files, name)
			if s != (stamp{}) {
				l.Others[name] = s
			}
			continue
		}
		isNew := !n.same(old.Node)
		l.Files[name] = record{n, s, old.Built || isNew}
		delete(l.Others, name)
		if isNew && s.Kind == kindFile {
			written = append(written, s.Ctime)
		}
	}
	for name := range w.changed {
		if _, entered := ready[name]; !entered && l.Files[name].Stamp != (stamp{}) { // restless, so no longer as recorded
			l.Files[name] = record{Node: l.Files[name].Node}
		}
	}
	if len(written) > 0 {
		l.Compilers = l.Compilers.with(w.key.compilers)
		l.NewSeconds += w.buildTime(time.Unix(0, slices.Min(written)), time.Unix(0, slices.Max(written))).Seconds()
	}
	if err := w.save(l); err != nil {
		return err
	}
	w.ledger, w.unpublished = l, l.unpublished()
	maps.DeleteFunc(w.changed, func(name string, _ change) bool { _, entered := ready[name]; return entered })
	return nil
}

// buildTime estimates what some files took to build, from when the first and the last were written. A cold job is taken
// to build from its start. Later, only the time between the writes counts, or a server's hours of serving would.
func (w *watcher) buildTime(first, last time.Time) time.Duration {
	from := w.countedTo
	if j := w.job.Load(); j != nil && j.started.After(from) {
		from = j.started
	}
	cold := w.building != nil || w.missReason != "" && first.Sub(from) < w.timing.busy
	if !cold && first.After(from) {
		from = first
	}
	w.countedTo = last
	return max(last.Sub(from), 0)
}

func (w *watcher) tryPublish(ctx context.Context) {
	if !w.unpublished {
		return
	}
	err := w.publish(ctx)
	switch {
	case err == nil:
		// A job that never stops adding files publishes less and less often.
		w.unpublished, w.retryPause = false, 0
		w.nextPublish = time.Now().Add(min(time.Since(w.began)/10, maxPublishPause))
	case !errors.Is(err, errChanged):
		w.retryPause = min(max(2*w.retryPause, w.timing.retry), maxPublishPause)
		w.nextPublish = time.Now().Add(w.retryPause)
		w.warn("was not published", cmp.Or(ctx.Err(), err))
	}
}
