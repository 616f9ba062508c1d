package routes

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// CutScopes returns the request without the scopes in its path, which its context then carries. With none there, a header may name them.
func CutScopes(r *http.Request) *http.Request {
	rest, isScoped := strings.CutPrefix(r.URL.EscapedPath(), storeapi.ScopesPrefix)
	if !isScoped {
		if values := r.Header.Values(storeapi.ScopesHeader); len(values) > 0 {
			r = r.WithContext(access.AskScopes(r.Context(), cmp.Or(strings.Join(values, ","), ",")))
		}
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
