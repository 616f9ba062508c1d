package session

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// watchDelay keeps the watch's connection from competing with the first result. Nothing is
	// missed meanwhile, since a watch starts by reading the store again.
	watchDelay = 100 * time.Millisecond
	// refusedPause is the wait before a token that was refused is tried again.
	refusedPause = time.Second
)

// watch keeps the session's entries and its name up to date until ctx ends.
func (s *Session) watch(ctx context.Context) {
	for pause := watchDelay; ; pause = refusedPause {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := s.dispatcher.Watch(ctx, &nameWatcher{Session: s}, nil); ctx.Err() == nil {
			s.log.Warn("cannot hear of invalidations", "cause", err)
		}
	}
}

// A nameWatcher passes the store's events on, and expires the session's model when its name
// may mean another.
type nameWatcher struct {
	*Session
	unsure bool // the name may have changed without an event of its own
}

func (w *nameWatcher) Watch(ctx context.Context, since artifact.Cursor) iter.Seq2[artifact.Event, error] {
	events := w.workspace.Store.Watch(ctx, since)
	if w.arg.File != nil {
		return events
	}
	return func(yield func(artifact.Event, error) bool) {
		w.unsure = true
		for event, err := range events {
			if event.Name == w.spec.Ref {
				w.current.expire()
			}
			// The dispatcher goes first, so that an invalidation never waits for the store.
			if !yield(event, err) {
				return
			}
			w.unsure = w.unsure || event.Kind == artifact.EventResync || event.Kind == artifact.EventDelete
			if w.unsure && event.Kind == artifact.EventProgress {
				w.unsure = !w.compare(ctx)
			}
		}
	}
}

// compare expires the model unless the name still means it. It returns false if the store gave no answer.
func (w *nameWatcher) compare(ctx context.Context) bool {
	hash, err := w.workspace.Store.Resolve(ctx, w.spec.Ref)
	if err != nil && !errors.Is(err, artifact.ErrNotFound) {
		return false
	}
	m, _ := w.current.peek()
	if m != nil {
		defer m.release()
	}
	if m == nil || m.code.Hash != hash {
		w.current.expire()
	}
	return true
}
