package routes

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/artifactd/artifactd/internal/access"
)

// scopesPrefix and OWN[,SHARED...] may stand before any path. Being in the URL, they need no
// support from a client, and a node that knows no scopes refuses the request instead of using the default one.
const scopesPrefix = "/scopes/"

// CutScopes returns the request without the scopes in its path, which its context then carries.
func CutScopes(r *http.Request) *http.Request {
	rest, isScoped := strings.CutPrefix(r.URL.EscapedPath(), scopesPrefix)
	if !isScoped {
		return r
	}
	escaped, rest, _ := strings.Cut(rest, "/")
	scopes, _ := url.PathUnescape(escaped) // an escaped path always unescapes
	path, _ := url.PathUnescape(rest)
	// An empty list is a mistake, such as a variable that is not set, and must not stand for the default scope.
	r = r.WithContext(access.AskScopes(r.Context(), cmp.Or(strings.TrimSpace(scopes), ",")))
	r.URL = &url.URL{Path: "/" + path, RawPath: "/" + rest, RawQuery: r.URL.RawQuery}
	return r
}
