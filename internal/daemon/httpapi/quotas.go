package httpapi

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/service"
)

func setQuotas(admin service.Admin, r *http.Request) (answer routes.WriteResult, err error) {
	quotas, err := routes.DecodeExactly[[]artifact.Quota](r)
	if err == nil {
		answer.Revision, err = admin.SetQuotas(r.Context(), quotas)
	}
	return answer, err
}

func purge(admin service.Admin, r *http.Request) (*artifact.Writes, error) {
	request, err := routes.DecodeExactly[artifact.Purge](r)
	if err != nil {
		return nil, err
	}
	return admin.Purge(r.Context(), request)
}
