package routes

import (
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
			r = r.WithContext(access.AskScopes(r.Context(), values...))
		}
		return r
	}
	escaped, rest, _ := strings.Cut(rest, "/")
	scopes, _ := url.PathUnescape(escaped) // an escaped path always unescapes
	path, _ := url.PathUnescape(rest)
	r = r.WithContext(access.AskScopes(r.Context(), strings.TrimSpace(scopes)))
	r.URL = &url.URL{Path: "/" + path, RawPath: "/" + rest, RawQuery: r.URL.RawQuery}
	return r
}
