// Package httpapi serves a node's HTTP API. Any node answers any request, with no redirects.
package httpapi

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/daemon/metrics"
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
	Run     wire.Handler // answers POST /v1/run
	Peers   http.Handler // answers other nodes
}

// An api is the handlers' shared state.
type api struct {
	Config
	draining context.Context // ends when the node begins to stop
}

// openRoutes need no token, and are served at any load.
func (a *api) openRoutes() map[string]wire.Handler {
	return map[string]wire.Handler{"GET /healthz": wire.JSON(a.health), "GET /readyz": wire.JSON(a.ready)}
}

// routes is the table of the API, except for objects; see [api.authorizeObject].
func (a *api) routes() map[string]route {
	s, page := a.Service, web.New()
	return map[string]route{
		"GET /v1/resolve":                   document(s.CodeReader, resolve),
		"GET /v1/codes":                     direct(s.CodeReader, service.CodeReader.List),
		"GET /v1/codes/{code}":              document(s.CodeReader, state),
		"POST /v1/codes/{code}/reset":       document(s.CodeWriter, reset),
		"POST /v1/publish":                  document(s.CodeWriter, publish),
		"PUT /v1/uploads/{upload}/{digest}": document(s.CodeWriter, upload).withLoad(limit.Blob),
		"GET /v1/blobs/{digest}":            raw(s.CodeReader, limit.Document, blob),
		"GET /v1/watch":                     {limit.Stream, a.authorizeWatch},

		"GET /v1/timeline":              document(s.CodeReader, timeline),
		"POST /v1/invalidate":           document(s.CodeReader, a.invalidate), // and a writer, unless it is a dry run
		"PUT /v1/codes/{code}/strategy": document(s.CodeWriter, strategy),
		"POST /v1/claim":                document(s.CodeWriter, claim),
		"POST /v1/expire":               document(s.Admin, expire),

		"POST /v1/run": plain(s.Executor, limit.Unbounded, a.Run),

		"GET /v1/status":              direct(s.Observer, service.Observer.Status),
		"DELETE /v1/nodes/{id}":       document(s.Admin, a.remove),
		"POST /v1/nodes/{id}/promote": document(s.Admin, a.promote),
		"POST /v1/leader":             document(s.Admin, a.transfer),
		"POST /v1/verify":             direct(s.Admin, service.Admin.Verify),
		"POST /v1/gc":                 document(s.Admin, collect),
		"GET /v1/backup":              raw(s.Admin, limit.Document, backup),
		"POST /v1/restore":            document(s.Admin, a.restore).withLoad(limit.Unbounded),

		"POST /v1/tokens":          document(s.Admin, createToken),
		"GET /v1/tokens":           direct(s.Admin, service.Admin.Tokens),
		"DELETE /v1/tokens/{name}": document(s.Admin, revokeToken).withLoad(limit.Uncounted),
		"GET /v1/audit":            document(s.Admin, auditLog),

		"GET /metrics":         plain(s.Observer, limit.Uncounted, a.Metrics.Serve),
		"POST /v1/report":      document(s.Observer, a.report),
		"GET /v1/openapi.yaml": plain(s.Observer, limit.Document, describe),

		"GET /{$}":                   plain(s.Observer, limit.Document, page.File),
		"GET /ui/assets/{file}":      plain(s.Observer, limit.Document, page.File),
		"GET /ui/overview":           document(s.Observer, page.Overview),
		"GET /ui/codes":              document(s.Inspector, page.List),
		"GET /ui/codes/{code}":       document(s.Inspector, page.Code),
		"GET /ui/codes/{code}/graph": document(s.Inspector, page.Graph),
		"GET /ui/entries/{entry}":    document(s.Inspector, page.Program),
		"GET /ui/preview":            document(s.Inspector, page.Preview),
	}
}

// Routes lists the patterns of the API, except for objects.
func Routes() []string {
	var a api
	patterns := slices.AppendSeq(slices.Collect(maps.Keys(a.openRoutes())), maps.Keys(a.routes()))
	slices.Sort(patterns)
	return patterns
}

// New returns the handler of everything on a node's port. Once draining ends,
// the node reports that it is not ready and ends its watches.
func New(draining context.Context, config Config) http.Handler {
	a, mux := &api{config, draining}, http.NewServeMux()
	for pattern, handler := range a.openRoutes() {
		mux.Handle(pattern, handler)
	}
	for pattern, route := range a.routes() {
		mux.Handle(pattern, a.protect(route))
	}
	mux.Handle("/", a.protect(plain(a.Service.Observer, limit.Document, func(_ http.ResponseWriter, r *http.Request) error {
		return artifact.Refuse(artifact.Invalid, "there is no route %s %.200q", r.Method, r.URL.Path)
	})))
	measuredMux := a.Metrics.Measure(mux)
	objects := a.Metrics.Measure(a.protect(route{limit.Blob, a.authorizeObject}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, cachePrefix): // the mux would redirect a key such as a//b
			objects.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, access.PeerPrefix):
			wire.Handler(a.servePeer).ServeHTTP(w, r)
		default:
			measuredMux.ServeHTTP(w, r)
		}
	})
}

// flag reads a Boolean query parameter.
func flag(r *http.Request, name string) (bool, error) {
	text := r.URL.Query().Get(name)
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, artifact.Refuse(artifact.Invalid, "%s must be true or false, not %.40q", name, text)
	}
	return value, nil
}

// A writeResult is the answer to a write.
type writeResult struct {
	Revision artifact.Revision `json:"revision"`
}
