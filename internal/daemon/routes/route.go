package routes

import (
	"context"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Route is a row of the table of routes.
type Route struct {
	Load limit.Load
	// Authorize gets the service's handle for the route, and returns the handler that uses it.
	Authorize func(*http.Request) (wire.Handler, error)
}

// Raw makes a route for a handler that writes its own answer. role is the method of the service that gives its handle.
func Raw[H any](role func(context.Context) (H, error), load limit.Load, handle func(H, http.ResponseWriter, *http.Request) error) Route {
	return Route{load, func(r *http.Request) (wire.Handler, error) {
		h, err := role(r.Context())
		return func(w http.ResponseWriter, r *http.Request) error { return handle(h, w, r) }, err
	}}
}

// Document makes a route whose request and answer are JSON documents.
func Document[H, T any](role func(context.Context) (H, error), answer func(H, *http.Request) (T, error)) Route {
	return Raw(role, limit.Document, func(h H, w http.ResponseWriter, r *http.Request) error {
		return wire.JSON(func(r *http.Request) (T, error) { return answer(h, r) })(w, r)
	})
}

// Direct makes a route that has no parameters, and answers with the result of one method of the handle.
func Direct[H, T any](role func(context.Context) (H, error), method func(H, context.Context) (T, error)) Route {
	return Document(role, func(h H, r *http.Request) (T, error) { return method(h, r.Context()) })
}

// Plain makes a route for a handler that needs a role, but not its handle.
func Plain[H any](role func(context.Context) (H, error), load limit.Load, handle wire.Handler) Route {
	return Raw(role, load, func(_ H, w http.ResponseWriter, r *http.Request) error { return handle(w, r) })
}

// WithLoad returns the route under other limits.
func (r Route) WithLoad(load limit.Load) Route { return Route{load, r.Authorize} }

// WithRequestID makes a write safe to retry, if it has an Idempotency-Key.
func WithRequestID(r *http.Request) *http.Request {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return r
	}
	uri := r.URL.RequestURI()
	if scopes := access.Scopes(r.Context()); !scopes.IsDefault() { // or one scope's write would answer for another's
		uri = scopes.String() + " " + uri
	}
	digest := artifact.Sum([]byte(r.Method + " " + uri + "\n" + key))
	id := storeapi.ID(digest[:len(storeapi.ID{})])
	if ordered, err := storeapi.ParseID(key); err == nil {
		copy(id[:6], ordered[:]) // keeps the timestamp prefix, so that the index stays compact
	}
	return r.WithContext(service.WithRequestID(r.Context(), id))
}
