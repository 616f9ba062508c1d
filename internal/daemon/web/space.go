package web

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Space says what fills the scopes that the viewer may read.
func (*Page) Space(observer service.Observer, r *http.Request) (*artifact.SpaceReport, error) {
	space, err := observer.LocalSpace(r.Context())
	if err == nil {
		space.Scopes = space.Scopes[:min(len(space.Scopes), storeapi.MaxListed)]
		space.Namespaces = space.Namespaces[:min(len(space.Namespaces), storeapi.MaxListed)]
	}
	return space, err
}
