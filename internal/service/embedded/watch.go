package embedded

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// watchPoll is how often a watch looks, since other processes cannot wake it.
const watchPoll = 100 * time.Millisecond

var errOneBatch = errors.New("one batch is enough")

// Watch yields the events about codes after since, until ctx ends or a read
// fails. The zero cursor means from now on.
func (s *Store) Watch(ctx context.Context, since artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return func(yield func(artifact.Event, error) bool) {
		for ctx.Err() == nil {
			var batch []artifact.Event
			err := s.folder.shared(ctx, func(opened storeapi.Store) error {
				return opened.Watch(ctx, storeapi.CodeFeed, since, func(events []artifact.Event) error {
					batch = events
					return errOneBatch
				}, s.Scopes()...)
			})
			if !errors.Is(err, errOneBatch) {
				yield(artifact.Event{}, err)
				return
			}
			if since == (artifact.Cursor{}) && batch[0].Kind == artifact.EventResync {
				batch[0].Kind = artifact.EventProgress
			}
			for _, event := range batch {
				since = event.Cursor
				if !yield(event, nil) {
					return
				}
			}
			select {
			case <-time.After(watchPoll):
			case <-ctx.Done():
			}
		}
	}
}
