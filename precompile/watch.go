package precompile

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// A Watcher streams a store's events after a cursor, or from now on after the
// zero cursor. A progress event comes at once, and then every few seconds.
type Watcher interface {
	Watch(ctx context.Context, since artifact.Cursor) iter.Seq2[artifact.Event, error]
}

// reconnectPause is the wait before a watch tries an unreachable store again.
const reconnectPause = 500 * time.Millisecond

// Watch keeps every function up to date with loads, resets, invalidations and
// strategies. A long-lived process runs it in a goroutine; without it, a function
// sees changes only when it is opened or misses. If changed is not nil, it is
// called after each update of a function.
//
// It reconnects after a failure, and returns only when ctx ends or its token is
// refused. After a refusal, no function serves an entry until it has read the store.
func (d *Dispatcher) Watch(ctx context.Context, w Watcher, changed func(*Function)) error {
	behind := map[*Function]bool{} // the functions to hydrate; true if one may hold an invalidated entry
	for {
		first := true
		for event, err := range w.Watch(ctx, artifact.Cursor{}) {
			if errors.Is(err, artifact.Unauthorized) || errors.Is(err, artifact.Forbidden) {
				for _, f := range d.openFunctions() {
					f.locked(f.dropAll)
				}
				return err
			} else if err != nil {
				if ctx.Err() == nil {
					d.config.Log.Warn("cannot hear of invalidations", "cause", err)
				}
				break
			}
			if first {
				event.Kind, first = artifact.EventResync, false // events may have been missed before it
			}
			mayInvalidate := event.Kind != artifact.EventPublish && event.Kind != artifact.EventName
			for _, f := range d.affectedBy(event) {
				if mayInvalidate && d.config.Revision == 0 {
					f.locked(f.dropLocals)
				}
				// After a resync, a later revision may be one that the store no longer has.
				known := f.lastState()
				if known.History != event.History || known.Revision < event.Revision ||
					known.Revision > event.Revision && event.Kind == artifact.EventResync {
					behind[f] = behind[f] || mayInvalidate
				}
			}
			if event.Kind == artifact.EventProgress {
				for _, f := range d.openFunctions() {
					if _, listed := behind[f]; !listed && f.mustPoll(event.Revision) {
						behind[f] = false
					}
				}
			}
			catchUp(ctx, behind, changed)
		}
		if !sleep(ctx, reconnectPause) {
			return context.Cause(ctx)
		}
	}
}

// catchUp hydrates the functions that are behind. Those that fail stay in the map.
func catchUp(ctx context.Context, behind map[*Function]bool, changed func(*Function)) {
	var err error
	for f, mayBeStale := range behind {
		// After one outage, the rest must not each wait for the store before their entries are dropped.
		if !errors.Is(err, artifact.ErrUnavailable) && !f.closed.Load() {
			err = f.hydrate(ctx)
		}
		switch {
		case f.closed.Load():
			delete(behind, f)
		case err == nil:
			delete(behind, f)
			if changed != nil {
				changed(f)
			}
		case mayBeStale:
			f.locked(f.dropAll) // a miss is only slow, but an invalidated entry is wrong
		}
	}
}

// affectedBy returns the open functions that an event may change.
func (d *Dispatcher) affectedBy(event artifact.Event) []*Function {
	if event.Kind == artifact.EventProgress {
		return nil
	}
	d.lastEvent.Store(d.now())
	if event.Kind == artifact.EventResync {
		return d.openFunctions()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[event.Code]; f != nil {
		return []*Function{f}
	}
	return nil
}

// mustPoll reports whether the function must read the store to learn of invalidations up to a
// revision. The store sends no event when something in Depends invalidates only a local program.
func (f *Function) mustPoll(now artifact.Revision) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.stored.Depends) == 0 || f.stored.Revision >= now || f.d.config.Revision != 0 {
		return false
	}
	for _, p := range f.programs {
		if p.published == 0 {
			return true
		}
	}
	return false
}
