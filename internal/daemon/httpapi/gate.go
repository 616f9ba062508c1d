package httpapi

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/daemon/httpcache"
	"github.com/artifactd/artifactd/internal/daemon/metrics"
	"github.com/artifactd/artifactd/internal/format/wire"
)

// Doors is what a request passes before it reaches its handler.
type Doors struct {
	Gate    *access.Gate
	Limiter *limit.Limiter
	Metrics *metrics.Metrics
}

// A route is a row of the table: who may call it, what it costs, and what it does.
type route struct {
	rule   rule
	load   limit.Load
	handle wire.Handler
}

// A rule says what a request needs. A route without one is for nobody.
type rule func(*http.Request) access.Need

// nothing is the need of a route that is open to all, at any load.
var nothing = access.Need{Namespace: "/open"}

func needs(role artifact.Role, namespace string) rule {
	return func(*http.Request) access.Need { return access.Need{Role: role, Namespace: namespace} }
}

// The rules.
var (
	open       = needs(nothing.Role, nothing.Namespace)
	readAny    = needs(artifact.RoleRead, access.SomeNamespace)
	readCodes  = needs(artifact.RoleRead, artifact.CodesNamespace)
	writeCodes = needs(artifact.RoleWrite, artifact.CodesNamespace)
	execute    = needs(artifact.RoleExecute, artifact.CodesNamespace)
	admin      = needs(artifact.RoleAdmin, access.EveryNamespace)
)

// readFeed is the rule of a watch. The feed of objects names keys in every namespace.
func readFeed(r *http.Request) access.Need {
	if r.URL.Query().Get("feed") == "objects" {
		return access.Need{Role: artifact.RoleRead, Namespace: access.EveryNamespace}
	}
	return readCodes(r)
}

func useObject(r *http.Request) access.Need {
	need := access.Need{Role: artifact.RoleWrite, Namespace: objectKey(r).Namespace}
	if r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == httpcache.MethodPropfind {
		need.Role = artifact.RoleRead
	}
	return need
}

// Routes lists the patterns of the API, but for objects.
func Routes() []string { return slices.Sorted(maps.Keys(new(api).routes())) }

// guard puts a route behind the doors.
func (d Doors) guard(route route) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		need := route.rule(r)
		if need == nothing {
			return route.handle(w, r)
		}
		admitted, err := d.Gate.Admit(r, need)
		if errors.Is(err, artifact.Unauthorized) {
			w.Header()["Www-Authenticate"] = []string{`Basic realm="artifactd", charset="UTF-8"`, `Bearer realm="artifactd"`}
		}
		if err != nil {
			return err
		}
		return d.Limiter.Serve(w, admitted, route.load, route.handle)
	}
}

// guardPeers keeps a handler for other nodes, to which the limits do not apply.
func (d Doors) guardPeers(handler http.Handler) wire.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		admitted, err := d.Gate.AdmitPeer(r)
		if err == nil {
			handler.ServeHTTP(w, admitted)
		}
		return err
	}
}
