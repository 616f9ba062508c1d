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
// hears of changes only when it is opened or misses. If changed is not nil, it is
// called after each update of a function.
//
// It outlasts every failure but the refusal of its token, and otherwise returns when
// ctx ends. After a refusal, no function serves an entry until it has read the store.
func (d *Dispatcher) Watch(ctx context.Context, w Watcher, changed func(*Function)) error {
	behind := map[*Function]bool{} // true if it may hold an entry that has fallen
	for {
		first := true
		for event, err := range w.Watch(ctx, artifact.Cursor{}) {
			if errors.Is(err, artifact.Unauthorized) || errors.Is(err, artifact.Forbidden) {
				for _, f := range d.hydrated() {
					f.distrust()
				}
				return err
			} else if err != nil {
				if ctx.Err() == nil {
					d.config.Log.Warn("cannot hear of invalidations", "cause", err)
				}
				break
			}
			if first {
				event.Kind, first = artifact.EventResync, false // anything may have come before it
			}
			falls := event.Kind != artifact.EventPublish && event.Kind != artifact.EventName
			for _, f := range d.concerned(event) {
				if falls && d.config.Revision == 0 {
					f.doubt()
				}
				// After a resync, a later revision may be one that the store no longer has.
				known := f.world()
				if known.History != event.History || known.Revision < event.Revision ||
					known.Revision > event.Revision && event.Kind == artifact.EventResync {
					behind[f] = behind[f] || falls
				}
			}
			if event.Kind == artifact.EventProgress {
				for _, f := range d.hydrated() {
					if _, listed := behind[f]; !listed && f.unheard(event.Revision) {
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

// catchUp hydrates the functions that are behind. Those that fail stay so.
func catchUp(ctx context.Context, behind map[*Function]bool, changed func(*Function)) {
	var err error
	for f, suspect := range behind {
		// After one outage, the rest must not each wait for the store before they are distrusted.
		if !errors.Is(err, artifact.ErrUnavailable) && !f.closed.Load() {
			err = f.hydrate(ctx)
		}
		switch {
		case f.closed.Load():
			delete(behind, f)
		case err == nil:
			if delete(behind, f); changed != nil {
				changed(f)
			}
		case suspect:
			f.distrust() // a miss is slow, and a fallen entry is wrong
		}
	}
}

func (d *Dispatcher) concerned(event artifact.Event) []*Function {
	if event.Kind == artifact.EventProgress {
		return nil
	}
	d.heard.Store(d.now())
	if event.Kind == artifact.EventResync {
		return d.hydrated()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.functions[event.Code]; f != nil {
		return []*Function{f}
	}
	return nil
}

// unheard reports whether an entry may have fallen by a revision with no event for its code:
// the store does not know of one that is unpublished, and so of its edges on the code's Depends.
func (f *Function) unheard(now artifact.Revision) bool {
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

// doubt drops what was compiled here and is not in the store, since the store
// cannot say whether that has fallen.
func (f *Function) doubt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.doubted = f.d.now()
	for _, p := range f.programs {
		if p.published == 0 {
			f.drop(p)
		}
	}
}

// distrust drops every entry, until a later read brings back those that stand.
func (f *Function) distrust() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asked = f.d.now()
	f.dropAll()
}
