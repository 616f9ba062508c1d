package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A route is a row of the table of routes.
type route struct {
	load limit.Load
	// authorize gets the service's handle for the route, and returns the handler that uses it.
	authorize func(*http.Request) (wire.Handler, error)
}

// raw makes a route for a handler that writes its own answer. role is the method of the service that gives its handle.
func raw[H any](role func(context.Context) (H, error), load limit.Load, handle func(H, http.ResponseWriter, *http.Request) error) route {
	return route{load, func(r *http.Request) (wire.Handler, error) {
		h, err := role(r.Context())
		return func(w http.ResponseWriter, r *http.Request) error { return handle(h, w, r) }, err
	}}
}

// document makes a route whose request and answer are JSON documents.
func document[H, T any](role func(context.Context) (H, error), answer func(H, *http.Request) (T, error)) route {
	return raw(role, limit.Document, func(h H, w http.ResponseWriter, r *http.Request) error {
		return wire.JSON(func(r *http.Request) (T, error) { return answer(h, r) })(w, r)
	})
}

// direct makes a route that has no parameters, and answers with the result of one method of the handle.
func direct[H, T any](role func(context.Context) (H, error), method func(H, context.Context) (T, error)) route {
	return document(role, func(h H, r *http.Request) (T, error) { return method(h, r.Context()) })
}

// plain makes a route for a handler that needs a role, but not its handle.
func plain[H any](role func(context.Context) (H, error), load limit.Load, handle wire.Handler) route {
	return raw(role, load, func(_ H, w http.ResponseWriter, r *http.Request) error { return handle(w, r) })
}

func (r route) withLoad(load limit.Load) route { return route{load, r.authorize} }

// protect authenticates and authorizes a request, and then serves it within the node's limits.
func (a *api) protect(route route) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		r, err := a.Gate.Admit(r)
		if errors.Is(err, artifact.Unauthorized) {
			w.Header()["Www-Authenticate"] = []string{`Basic realm="artifactd", charset="UTF-8"`, `Bearer realm="artifactd"`}
		}
		if err != nil {
			return err
		}
		handle, err := route.authorize(r)
		if err != nil {
			return err
		}
		return a.Limiter.Serve(w, withRequestID(r), route.load, handle)
	}
}

// servePeer serves another node, to which the limits do not apply.
func (a *api) servePeer(w http.ResponseWriter, r *http.Request) error {
	r, err := a.Gate.AdmitPeer(r)
	if err == nil {
		a.Peers.ServeHTTP(w, r)
	}
	return err
}

// withRequestID makes a write safe to retry, if it has an Idempotency-Key.
func withRequestID(r *http.Request) *http.Request {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return r
	}
	digest := artifact.Sum([]byte(r.Method + " " + r.URL.RequestURI() + "\n" + key))
	id := storeapi.ID(digest[:len(storeapi.ID{})])
	if ordered, err := storeapi.ParseID(key); err == nil {
		copy(id[:6], ordered[:]) // keeps the timestamp prefix, so that the index stays compact
	}
	return r.WithContext(service.WithRequestID(r.Context(), id))
}
