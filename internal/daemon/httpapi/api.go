// Package httpapi serves a node's HTTP API. Any node answers any request, with no redirects.
package httpapi

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/daemon/web"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An api is the handlers' shared state.
type api struct {
	cluster  *cluster.Cluster
	doors    Doors
	run      wire.Handler
	page     *web.Page
	draining context.Context // ends when the node begins to stop
}

// routes is the table of the API, but for objects; see [api.serveObject].
func (a *api) routes() map[string]route {
	return map[string]route{
		"GET /healthz": {open, limit.Document, wire.JSON(a.health)},
		"GET /readyz":  {open, limit.Document, wire.JSON(a.ready)},

		"GET /v1/resolve":                   {readCodes, limit.Document, wire.JSON(a.resolve)},
		"GET /v1/codes":                     {readCodes, limit.Document, wire.JSON(a.list)},
		"GET /v1/codes/{code}":              {readCodes, limit.Document, wire.JSON(a.state)},
		"POST /v1/codes/{code}/reset":       {writeCodes, limit.Document, wire.JSON(a.reset)},
		"POST /v1/publish":                  {writeCodes, limit.Document, wire.JSON(a.publish)},
		"PUT /v1/uploads/{upload}/{digest}": {writeCodes, limit.Blob, a.cluster.ServeUpload},
		"GET /v1/blobs/{digest}":            {readCodes, limit.Document, a.blob},
		"GET /v1/watch":                     {readFeed, limit.Stream, a.watch},

		"GET /v1/timeline":              {readCodes, limit.Document, wire.JSON(a.timeline)},
		"POST /v1/invalidate":           {readCodes, limit.Document, wire.JSON(a.invalidate)}, // and write, unless it is a dry run
		"PUT /v1/codes/{code}/strategy": {writeCodes, limit.Document, wire.JSON(a.strategy)},
		"POST /v1/claim":                {writeCodes, limit.Document, wire.JSON(a.claim)},
		"POST /v1/expire":               {admin, limit.Document, wire.JSON(a.expire)},

		"POST /v1/run": {execute, limit.Unbounded, a.run},

		"GET /v1/status":              {readAny, limit.Document, wire.JSON(a.status)},
		"DELETE /v1/nodes/{id}":       {admin, limit.Document, wire.JSON(a.remove)},
		"POST /v1/nodes/{id}/promote": {admin, limit.Document, wire.JSON(a.promote)},
		"POST /v1/leader":             {admin, limit.Document, wire.JSON(a.transfer)},
		"POST /v1/verify":             {admin, limit.Document, wire.JSON(a.verify)},
		"POST /v1/gc":                 {admin, limit.Document, wire.JSON(a.collect)},
		"GET /v1/backup":              {admin, limit.Document, a.backup},
		"POST /v1/restore":            {admin, limit.Unbounded, wire.JSON(a.restore)},

		"POST /v1/tokens":          {admin, limit.Document, wire.JSON(a.createToken)},
		"GET /v1/tokens":           {admin, limit.Document, wire.JSON(a.listTokens)},
		"DELETE /v1/tokens/{name}": {admin, limit.Uncounted, wire.JSON(a.revokeToken)},
		"GET /v1/audit":            {admin, limit.Document, wire.JSON(a.auditLog)},

		"GET /metrics":         {readAny, limit.Uncounted, a.doors.Metrics.Serve},
		"POST /v1/report":      {readAny, limit.Document, wire.JSON(a.report)},
		"GET /v1/openapi.yaml": {readAny, limit.Document, describe},

		"GET /{$}":                   {readAny, limit.Document, a.page.File},
		"GET /ui/assets/{file}":      {readAny, limit.Document, a.page.File},
		"GET /ui/overview":           {readAny, limit.Document, wire.JSON(a.page.Overview)},
		"GET /ui/codes":              {readCodes, limit.Document, wire.JSON(a.page.List)},
		"GET /ui/codes/{code}":       {readCodes, limit.Document, wire.JSON(a.page.Code)},
		"GET /ui/codes/{code}/graph": {readCodes, limit.Document, wire.JSON(a.page.Graph)},
		"GET /ui/entries/{entry}":    {readCodes, limit.Document, wire.JSON(a.page.Program)},
		"GET /ui/preview":            {readCodes, limit.Document, wire.JSON(a.page.Preview)},
	}
}

// New returns the handler of everything on a node's port. Once draining ends,
// the node reports that it is not ready and ends its watches.
func New(draining context.Context, c *cluster.Cluster, doors Doors, run wire.Handler) http.Handler {
	a := &api{cluster: c, doors: doors, run: run, page: web.New(c), draining: draining}
	mux := http.NewServeMux()
	for pattern, route := range a.routes() {
		mux.Handle(pattern, doors.guard(route))
	}
	mux.Handle("/", doors.guard(route{readAny, limit.Document, func(_ http.ResponseWriter, r *http.Request) error {
		return artifact.Refuse(artifact.Invalid, "there is no route %s %.200q", r.Method, r.URL.Path)
	}}))
	objects, peers := doors.guard(route{useObject, limit.Blob, a.serveObject}), doors.guardPeers(c.Handler())
	return doors.Metrics.Measure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, cachePrefix): // the mux would redirect a key such as a//b
			objects.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, cluster.PeerPrefix):
			peers.ServeHTTP(w, r)
		default:
			mux.ServeHTTP(w, r)
		}
	}))
}

// requestID returns what makes a repeated write harmless: the client's
// Idempotency-Key, or else a new ID that covers this node's own retries.
func requestID(r *http.Request) storeapi.ID {
	key := r.Header.Get("Idempotency-Key")
	if key == "" {
		return storeapi.NewID()
	}
	digest := artifact.Sum([]byte(r.Method + " " + r.URL.RequestURI() + "\n" + key))
	id := storeapi.ID(digest[:len(storeapi.ID{})])
	if ordered, err := storeapi.ParseID(key); err == nil {
		copy(id[:6], ordered[:]) // keeps the time that such a key starts with
	}
	return id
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

// A written is the answer to a write.
type written struct {
	Revision artifact.Revision `json:"revision"`
}
