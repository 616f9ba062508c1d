// Package httpapi serves a node's HTTP API. Any node answers any request, with no redirects.
package httpapi

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/daemon/inference"
	"github.com/artifactd/artifactd/internal/daemon/metrics"
	"github.com/artifactd/artifactd/internal/daemon/remote"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/daemon/web"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

// Config holds the API's dependencies.
type Config struct {
	Service *service.Service
	Gate    *access.Gate
	Limiter *limit.Limiter
	Metrics *metrics.Metrics
	Remote  *remote.Service // nil unless remote execution is allowed
	Peers   http.Handler    // answers other nodes
}

// An api is the handlers' shared state.
type api struct {
	Config
	draining context.Context // ends when the node begins to stop
}

// openRoutes need no token, and are served at any load.
func (a *api) openRoutes() map[string]wire.Handler {
	table := inference.OpenRoutes(a.Remote, a.checkReady)
	table["GET /healthz"], table["GET /readyz"] = routes.Health(a.Service), wire.JSON(a.ready)
	return table
}

// table lists the API's routes, except for objects; see [routes.Objects].
func (a *api) table() map[string]routes.Route {
	s, page := a.Service, web.New()
	table := map[string]routes.Route{
		"GET /v1/watch":   {Load: limit.Stream, Authorize: a.authorizeWatch},
		"POST /v1/expire": routes.Document(s.Admin, expire),

		"POST /v1/run": routes.Plain(s.Executor, limit.Unbounded, a.Remote.Run),

		"DELETE /v1/nodes/{id}":       routes.Document(s.Admin, a.remove),
		"POST /v1/nodes/{id}/promote": routes.Document(s.Admin, a.promote),
		"POST /v1/leader":             routes.Document(s.Admin, a.transfer),
		"POST /v1/verify":             routes.Direct(s.Admin, service.Admin.Verify),
		"POST /v1/gc":                 routes.Document(s.Admin, collect),
		"GET /v1/backup":              routes.Raw(s.Admin, limit.Document, backup),
		"POST /v1/restore":            routes.Document(s.Admin, a.restore).WithLoad(limit.Unbounded),

		"POST /v1/tokens":          routes.Document(s.Admin, createToken),
		"GET /v1/tokens":           routes.Direct(s.Admin, service.Admin.Tokens),
		"DELETE /v1/tokens/{name}": routes.Document(s.Admin, revokeToken).WithLoad(limit.Uncounted),
		"GET /v1/audit":            routes.Document(s.Admin, auditLog),

		"POST /v1/quotas": routes.Document(s.Admin, setQuotas),
		"POST /v1/purge":  routes.Document(s.Admin, purge),

		"GET /metrics":         routes.Plain(s.Monitor, limit.Uncounted, a.Metrics.Serve),
		"GET /v1/openapi.yaml": routes.Plain(s.Observer, limit.Document, describe),

		"GET /{$}":                   routes.Plain(s.Observer, limit.Document, page.File),
		"GET /ui/assets/{file}":      routes.Plain(s.Observer, limit.Document, page.File),
		"GET /ui/overview":           routes.Document(s.Observer, page.Overview),
		"GET /ui/space":              routes.Document(s.Observer, page.Space),
		"GET /ui/space/counters":     routes.Document(s.Observer, page.Counters),
		"GET /ui/codes":              routes.Document(s.Inspector, page.List),
		"GET /ui/codes/{code}":       routes.Document(s.Inspector, page.Code),
		"GET /ui/codes/{code}/graph": routes.Document(s.Inspector, page.Graph),
		"GET /ui/entries/{entry}":    routes.Document(s.Inspector, page.Program),
		"GET /ui/preview":            routes.Document(s.Inspector, page.Preview),
	}
	maps.Copy(table, routes.Shared(s))
	maps.Copy(table, inference.Routes(s, a.Remote))
	return table
}

// Routes lists the patterns of the API, except for objects.
func Routes() []string {
	var a api
	patterns := slices.AppendSeq(slices.Collect(maps.Keys(a.openRoutes())), maps.Keys(a.table()))
	slices.Sort(patterns)
	return patterns
}

// New returns the handler of everything on a node's port. Once draining ends,
// the node reports that it is not ready and ends its watches.
func New(draining context.Context, config Config) http.Handler {
	a, mux := &api{config, draining}, http.NewServeMux()
	handlers := a.openRoutes()
	for pattern, route := range a.table() {
		handlers[pattern] = a.protect(route)
	}
	handlers["/"] = a.protect(routes.Unknown(a.Service))
	for pattern, handler := range handlers {
		mux.Handle(pattern, web.Errors(inference.Errors(handler)))
	}
	measuredMux := a.Metrics.Measure(mux)
	objects := a.Metrics.Measure(a.protect(routes.Objects(a.Service, a.Limiter.CheckKey)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r = routes.CutScopes(r); {
		case strings.HasPrefix(r.URL.Path, routes.CachePrefix):
			objects.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, access.PeerPrefix):
			wire.Handler(a.servePeer).ServeHTTP(w, r)
		default:
			inference.Normalize(r)
			measuredMux.ServeHTTP(w, r)
		}
	})
}

// protect authenticates and authorizes a request, and then serves it within the node's limits.
func (a *api) protect(route routes.Route) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		challenge := !web.FromScript(r)
		r, err := a.Gate.Admit(r)
		if errors.Is(err, artifact.Unauthorized) && challenge {
			w.Header()["Www-Authenticate"] = []string{`Basic realm="artifactd", charset="UTF-8"`, `Bearer realm="artifactd"`}
		}
		if err != nil {
			return err
		}
		handle, err := route.Authorize(r)
		if err != nil {
			return err
		}
		return a.Limiter.Serve(w, routes.WithRequestID(r), route.Load, handle)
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
