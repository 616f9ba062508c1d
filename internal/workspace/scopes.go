package workspace

import (
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// ScopeKey must be part of the key of all that this machine keeps to serve or publish later, apart from blobs, which
// their digests vouch for. It is "" in the default scope. It covers a token that was made for some scopes,
// since the token decides which are used if none is named, and whether its holder's work may be published there.
func (w *Workspace) ScopeKey() string {
	o := w.opts
	key := strings.Join(strings.Fields(o.Scope), "")
	if token := o.token(); len(o.Servers) > 0 && strings.HasPrefix(token, storeapi.ScopedSecretPrefix) {
		return key + " " + artifact.Sum([]byte(token)).String()
	}
	if key == storeapi.DefaultScope.Name() {
		return ""
	}
	return key
}

// OutputKey is [Workspace.ScopeKey] for the outputs of build tools. They have no signatures, so a
// worker with trusted keys must not find those that a worker without has downloaded.
func (w *Workspace) OutputKey() string {
	if w.Keys.Checks() {
		return w.ScopeKey() + " (built here)"
	}
	return w.ScopeKey()
}

func (o Options) token() string { return strings.TrimSpace(strings.TrimPrefix(o.Token, "\ufeff")) }
