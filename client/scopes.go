package client

import (
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// WithScope has the client work in some scopes, given as OWN[,SHARED...]: writes go to the first,
// and look-ups try each in turn. Without it, or with "", the token decides. [New] refuses a bad list.
func WithScope(list string) Option {
	return func(c *Client) { c.scopes, c.badOption = storeapi.ParseScopes(list) }
}

// scopesPrefix starts the path of every request that a node of the first release must refuse,
// since it would use the default scope.
func (c *Client) scopesPrefix() string {
	if c.scopes.IsDefault() {
		return ""
	}
	return storeapi.ScopesPrefix + c.scopes.String()
}

// nameDefaultScope uses a header, which the first release rightly ignores. Without it, a token with other scopes would use those.
func (c *Client) nameDefaultScope(header http.Header) {
	if len(c.scopes) > 0 && c.scopes.IsDefault() {
		header.Set(storeapi.ScopesHeader, c.scopes.String())
	}
}

// explainNoRoute rewords a node's answer that it has no such route. This client asks only for routes of its own release.
func explainNoRoute(server, message string) string {
	if strings.Contains(message, ` "`+storeapi.ScopesPrefix) {
		message = "only the default scope can be used"
	}
	return message + "; " + server + " runs an earlier release, so upgrade it"
}
