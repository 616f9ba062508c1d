package httpapi

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func (a *api) createToken(r *http.Request) (token artifact.Token, err error) {
	if !a.doors.Gate.Required() { // or anyone could plant a token for the day when it is on
		return token, artifact.Refuse(artifact.Conflict, "authentication is off; start every node with ARTIFACTD_TOKEN first")
	}
	request, err := decodeExactly[artifact.TokenRequest](r)
	if err = cmp.Or(err, storeapi.CheckTokenRequest(&request)); err != nil {
		return token, err
	}
	_, err = a.cluster.Write(r.Context(), requestID(r), &raftcmd.CreateToken{TokenRequest: request}, storeapi.Payload{}, &token)
	return token, err
}

func (a *api) listTokens(r *http.Request) ([]artifact.Token, error) {
	return cluster.Read(r.Context(), a.cluster, storeapi.View.Tokens)
}

func (a *api) revokeToken(r *http.Request) (answer written, err error) {
	name := r.PathValue("name")
	if err := storeapi.CheckTokenName(name); err != nil {
		return answer, err
	}
	answer.Revision, err = a.cluster.RevokeToken(r.Context(), requestID(r), name)
	return answer, err
}

func (a *api) auditLog(r *http.Request) ([]artifact.AuditRecord, error) {
	text := r.URL.Query().Get("after")
	after, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 63)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "after must be the serial of a record, not %.40q", text)
	}
	return cluster.Read(r.Context(), a.cluster, func(v storeapi.View) ([]artifact.AuditRecord, error) { return v.AuditLog(after), nil })
}
