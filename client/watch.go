package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// maxSilence is the read timeout of a stream. A server sends progress every two seconds.
// Probes are not enough: one connection can be lost while the server answers on others.
const maxSilence = 10 * time.Second

// Watch yields the changes to codes after since, in order and once each; the
// zero cursor means from now on. It resumes by itself after a disconnect.
//
// A progress event comes at once and after each batch. A resync event means that
// changes may have been missed. The sequence ends with an error when ctx ends or
// the cluster stays unavailable; call Watch again with the last event's cursor.
func (c *Client) Watch(ctx context.Context, since artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return c.watch(ctx, "codes", since)
}

// WatchObjects is [Client.Watch] for the changes to objects.
func (c *Client) WatchObjects(ctx context.Context, since artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return c.watch(ctx, "objects", since)
}

func (c *Client) watch(ctx context.Context, feed string, since artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return func(yield func(artifact.Event, error) bool) {
		w := watcher{client: c, feed: feed, since: since, yield: yield}
		for !w.stopped {
			if err := c.failover(ctx, func(server string) error { return w.follow(ctx, server) }); err != nil {
				yield(artifact.Event{}, err)
				return
			}
			if !w.stopped {
				c.skip(w.server)
			}
		}
	}
}

type watcher struct {
	client  *Client
	feed    string
	since   artifact.Cursor
	server  string
	yield   func(artifact.Event, error) bool
	stopped bool
}

// follow reads one stream to its end. It returns an error only if no whole batch arrived.
func (w *watcher) follow(ctx context.Context, server string) error {
	query := url.Values{"feed": {w.feed}}
	if w.since != (artifact.Cursor{}) {
		query.Set("since", fmt.Sprint(w.since.Revision))
	}
	if w.since.History != "" {
		query.Set("history", string(w.since.History))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() { cancel(errors.New("its watch has gone silent")) })
	defer silence.Stop()
	response, err := w.client.send(ctx, server, request{method: http.MethodGet, path: "/v1/watch?" + query.Encode()})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	decoder, received := json.NewDecoder(response.Body), false
	// Events are held back until their batch is whole, so that a resumed stream repeats none.
	var batch []artifact.Event
	for {
		var event artifact.Event
		silence.Reset(maxSilence)
		err := decoder.Decode(&event)
		silence.Stop()
		if err != nil && !received {
			return unreachableError{err}
		} else if err != nil {
			w.server = server
			return nil
		}
		batch = append(batch, event)
		// A resync ends a batch too, since it covers the rest of its revision.
		if event.Kind != artifact.EventProgress && event.Kind != artifact.EventResync {
			continue
		}
		for _, event := range batch {
			w.stopped = !w.yield(event, nil)
			if w.stopped {
				return nil
			}
		}
		w.since, batch, received = event.Cursor, batch[:0], true
	}
}
