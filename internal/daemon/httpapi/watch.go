package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// watchWriteTimeout is how long a client may leave a batch of events unread.
const watchWriteTimeout = 30 * time.Second

func (a *api) authorizeWatch(r *http.Request) (wire.Handler, error) {
	feed := storeapi.CodeFeed
	if r.URL.Query().Get("feed") == "objects" {
		feed = storeapi.ObjectFeed
	}
	watcher, err := a.Service.Watcher(r.Context(), feed)
	return func(w http.ResponseWriter, r *http.Request) error { return a.watch(watcher, w, r) }, err
}

// watch streams events, one JSON document a line.
func (a *api) watch(watcher service.Watcher, w http.ResponseWriter, r *http.Request) error {
	since, err := watchFrom(watcher, r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(a.draining, cancel)()

	w.Header().Set("Content-Type", "application/x-ndjson")
	encoder, control := json.NewEncoder(w), http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // the connection may be gone
	_ = watcher.Watch(ctx, since, func(events []artifact.Event) error {
		_ = control.SetWriteDeadline(time.Now().Add(watchWriteTimeout))
		for _, event := range events {
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
		return control.Flush()
	})
	return nil
}

func watchFrom(watcher service.Watcher, r *http.Request) (since artifact.Cursor, err error) {
	query := r.URL.Query()
	if name := query.Get("feed"); name != "" && name != "codes" && name != "objects" {
		return since, artifact.Refuse(artifact.Invalid, "feed must be codes or objects, not %.40q", name)
	}
	now, err := watcher.Now(r.Context())
	if err != nil || !query.Has("since") {
		return now, err
	}
	revision, err := strconv.ParseUint(query.Get("since"), 10, 63)
	if err != nil {
		return since, artifact.Refuse(artifact.Invalid, "since must be a revision, not %.40q", query.Get("since"))
	}
	since = artifact.Cursor{History: now.History, Revision: artifact.Revision(revision)}
	if query.Has("history") {
		since.History = artifact.History(query.Get("history"))
	}
	if since.Revision > now.Revision { // the cursor is from another history, so force a resync
		since.History = ""
	}
	return since, nil
}
