// Package gateway serves an embedded store over HTTP, for the processes of a job on the same machine.
package gateway

import (
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service/embedded"
)

// New returns a handler for /healthz, /cache/ and the routes under /v1 that a worker uses.
// It lets every caller do all of that, so whoever listens must check a token first.
// A request that names no scopes has those of the store's handle.
func New(store *embedded.Store) http.Handler {
	s, gate := store.Service(), access.New(access.Config{}, nil)
	serve := func(route routes.Route) wire.Handler {
		return func(w http.ResponseWriter, r *http.Request) error {
			r, err := gate.Admit(r)
			if err != nil {
				return err
			}
			handle, err := route.Authorize(r)
			if err != nil {
				return err
			}
			return handle(w, routes.WithRequestID(r))
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", routes.Health(s))
	mux.Handle("/", serve(routes.Unknown(s)))
	for pattern, route := range routes.Shared(s) {
		mux.Handle(pattern, serve(route))
	}
	objects := serve(routes.Objects(s, func(string) error { return nil })) // the store's own limit on keys is enough
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = routes.CutScopes(r.WithContext(access.AskScopes(r.Context(), store.Scopes().String())))
		if strings.HasPrefix(r.URL.Path, routes.CachePrefix) {
			objects.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}
