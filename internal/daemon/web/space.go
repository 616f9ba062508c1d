package web

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Counters are the scopes, namespaces and quotas that the viewer may read.
type Counters struct {
	*artifact.SpaceReport
	Live bool `json:"live"` // whether the page may ask again at each change
}

// Counters gives the part of the space view that follows the store.
func (*Page) Counters(observer service.Observer, r *http.Request) (Counters, error) {
	space, isCheap, err := observer.LocalCounters(r.Context())
	if err == nil {
		space.Scopes = space.Scopes[:min(len(space.Scopes), storeapi.MaxListed)]
		space.Namespaces = space.Namespaces[:min(len(space.Namespaces), storeapi.MaxListed)]
	}
	return Counters{space, isCheap}, err
}

// Space gives the rest: the largest codes, and the totals. It reads every entry, so the page asks only when its user does.
func (*Page) Space(observer service.Observer, r *http.Request) (*artifact.SpaceReport, error) {
	space, err := observer.LocalSpace(r.Context())
	if err == nil {
		space.Scopes, space.Namespaces, space.Quotas = nil, nil, nil
	}
	return space, err
}
