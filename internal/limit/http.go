package limit

import (
	"net/http"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/wire"
)

// A Load is what a route takes of a node.
type Load int

// The loads. Each but the last counts as a request in flight.
const (
	Document  Load = iota + 1 // a body that is read whole, or none
	Blob                      // a body that goes to disk
	Unbounded                 // a body that the handler bounds
	Uncounted                 // an answer with no end, or one that an operator needs from a node that is full
)

// Serve runs handler within the limits for its load. r must be the caller's own copy of the request.
func (l *Limiter) Serve(w http.ResponseWriter, r *http.Request, load Load, handler wire.Handler) error {
	if spare(r.Context()) {
		return artifact.Refuse(artifact.Unavailable, "the node has %d connections, which is its --max-connections", l.Connections)
	}
	if err := l.CheckSize(load, r.ContentLength); err != nil {
		return err
	}
	if load != Uncounted {
		if err := l.Enter(); err != nil {
			return err
		}
		defer l.Leave()
	}
	if r.ContentLength == 0 {
		return handler(w, r)
	}
	// Stored as they came, such bytes would be served as if they were the content.
	if encoding := strings.Join(r.Header.Values("Content-Encoding"), ","); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return artifact.Refuse(artifact.Invalid, "a body must be sent as it is, not with the Content-Encoding %.40q", encoding)
	}
	if load == Document {
		weight := r.ContentLength
		if weight < 0 {
			weight = l.Manifest
		}
		if !l.manifests.TryAcquire(weight) {
			return artifact.Refuse(artifact.Unavailable, "the node is reading %d times its --max-manifest already", manifestsAtOnce)
		}
		defer l.manifests.Release(weight)
	}
	r.Body = newBody(w, r, &l.Config, load)
	return handler(w, r)
}

// Server returns a server with the limits on time and on headers. It is for a [Limiter.Listen].
// On a full port, a new connection stays open only for requests whose path starts with keep.
func (l *Limiter) Server(handler http.Handler, keep string) *http.Server {
	const maxHeader = 64 << 10
	return &http.Server{
		ReadHeaderTimeout: l.Greeting(), IdleTimeout: l.Idle, MaxHeaderBytes: maxHeader, ConnContext: withConn,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if spare(r.Context()) && !strings.HasPrefix(r.URL.Path, keep) {
				w.Header().Set("Connection", "close") // or refused clients would use up the spare connections too
			}
			if r.ContentLength == 0 {
				handler.ServeHTTP(w, r)
				return
			}
			// net/http reads what a handler has left of a body, with no deadline of its own.
			if r.Method == http.MethodGet || r.Method == http.MethodHead {
				w.Header().Set("Connection", "close") // so it does that after the answer, and not before
			}
			tracked := &trackedBody{ReadCloser: r.Body}
			r = r.WithContext(r.Context())
			r.Body = tracked
			if handler.ServeHTTP(w, r); !tracked.ended {
				_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(min(l.Stall, time.Second)))
			}
		}),
	}
}
