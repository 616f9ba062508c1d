package httpapi

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
)

const maxReport = 4 << 10

func (a *api) report(r *http.Request) (ok, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, maxReport)
	tally, err := wire.Decode[artifact.Tally](r)
	if err != nil {
		return ok{}, err
	}
	a.cluster.NoteUse(tally.Used)
	return a.ok(), a.cluster.Lookups().Add(tally)
}
