package folders

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"time"
)

// finish publishes what the job has left.
func (w *watcher) finish(ctx context.Context) {
	succeeded := w.succeeded.Load()
	defer w.inUse.Close()
	defer func() { w.building.release(succeeded) }()
	var err error
	if succeeded {
		err = w.settleLast(ctx)
	}
	if succeeded && err == nil && len(w.changed) == 0 {
		w.markEnded() // another job marks it again at its next scan
	} else {
		err = cmp.Or(err, w.withLedger(ctx, w.enterLeftovers))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		w.warn("was not published", err)
	}
	w.tryPublish(ctx)
}

// settleLast enters the last changes of a job that has succeeded. They are whole,
// unless another job or a process that this one has left behind is still writing.
func (w *watcher) settleLast(ctx context.Context) error {
	quiet := w.timing.settle
	err := w.withLedger(ctx, func(l *ledger, _ *os.Root) error {
		w.ledger, w.unpublished = l, l.unpublished()
		if w.isLastJob() {
			quiet = 0
		}
		return nil
	})
	for waited := time.Duration(0); err == nil; waited += w.timing.poll {
		var settled bool
		settled, err = w.poll(ctx, quiet)
		if settled || waited > 2*w.timing.settle || !sleep(ctx, w.timing.poll) {
			break
		}
	}
	return err
}

// enterLeftovers records the files that have not settled, so that the next job does not take them for the user's.
func (w *watcher) enterLeftovers(l *ledger, _ *os.Root) error {
	if !w.isLastJob() {
		return nil
	}
	found, err := scan(w.dir)
	if err != nil {
		return err
	}
	for _, name := range l.changes(found) {
		if s := found[name]; s != (stamp{}) {
			l.Others[name] = s
		}
	}
	w.markEnded()
	return w.save(l)
}
