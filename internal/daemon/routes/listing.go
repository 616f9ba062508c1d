package routes

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
)

func (h handlers) objects(_ service.Observer, r *http.Request) (*artifact.Writes, error) {
	query := r.URL.Query()
	objects, err := h.service.ObjectReader(r.Context(), query.Get("namespace"))
	if err != nil {
		return nil, err
	}
	limit, err := limitOf(r)
	if err != nil {
		return nil, err
	}
	return objects.List(r.Context(), query.Get("prefix"), query.Get("from"), limit)
}

// limitOf reads how long a list may be.
func limitOf(r *http.Request) (int, error) {
	text := r.URL.Query().Get("limit")
	limit, err := strconv.Atoi(cmp.Or(text, defaultLimit))
	if err != nil {
		return 0, artifact.Refuse(artifact.Invalid, "limit must be a number, not %.40q", text)
	}
	return limit, nil
}
