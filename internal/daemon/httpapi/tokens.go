package httpapi

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/service"
)

func createToken(admin service.Admin, r *http.Request) (artifact.Token, error) {
	request, err := routes.DecodeExactly[artifact.TokenRequest](r)
	if err != nil {
		return artifact.Token{}, err
	}
	return admin.CreateToken(r.Context(), request)
}

func revokeToken(admin service.Admin, r *http.Request) (routes.WriteResult, error) {
	revision, err := admin.RevokeToken(r.Context(), r.PathValue("name"))
	return routes.WriteResult{Revision: revision}, err
}

func auditLog(admin service.Admin, r *http.Request) ([]artifact.AuditRecord, error) {
	text := r.URL.Query().Get("after")
	after, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 63)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "after must be the serial of a record, not %.40q", text)
	}
	return admin.AuditLog(r.Context(), after)
}
