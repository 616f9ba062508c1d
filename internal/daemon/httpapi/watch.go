package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// slowWatcher is how long a client may leave a batch of events unread.
const slowWatcher = 30 * time.Second

// watch streams events, one JSON document a line. The stream ends when this
// node loses touch with the cluster, so that the client resumes on another.
func (a *api) watch(w http.ResponseWriter, r *http.Request) error {
	feed, since, err := a.watchFrom(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(a.draining, cancel)()

	w.Header().Set("Content-Type", "application/x-ndjson")
	encoder, control := json.NewEncoder(w), http.NewResponseController(w)
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // the connection may be gone
	_ = a.cluster.Store().Watch(ctx, feed, since, func(events []artifact.Event) error {
		if err := cmp.Or(a.cluster.InTouch(), access.Recheck(ctx)); err != nil {
			return err
		}
		_ = control.SetWriteDeadline(time.Now().Add(slowWatcher))
		for _, event := range events {
			if err := encoder.Encode(event); err != nil {
				return err
			}
		}
		return control.Flush()
	})
	return nil
}

func (a *api) watchFrom(r *http.Request) (feed storeapi.Feed, since artifact.Cursor, err error) {
	query := r.URL.Query()
	switch name := query.Get("feed"); name {
	case "objects":
		feed = storeapi.ObjectFeed
	case "", "codes":
	default:
		return feed, since, artifact.Refuse(artifact.Invalid, "feed must be codes or objects, not %.40q", name)
	}
	if err := a.cluster.Sync(r.Context()); err != nil {
		return feed, since, err
	}
	now, err := a.cluster.Store().Status()
	if err != nil || !query.Has("since") {
		return feed, artifact.Cursor{History: now.History, Revision: now.Revision}, err
	}
	revision, err := strconv.ParseUint(query.Get("since"), 10, 63)
	if err != nil {
		return feed, since, artifact.Refuse(artifact.Invalid, "since must be a revision, not %.40q", query.Get("since"))
	}
	since = artifact.Cursor{History: now.History, Revision: artifact.Revision(revision)}
	if query.Has("history") {
		since.History = artifact.History(query.Get("history"))
	}
	if since.Revision > now.Revision { // this history has never been there
		since.History = ""
	}
	return feed, since, nil
}
