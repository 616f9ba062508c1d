package routes

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
)

func sign(codes service.CodeWriter, r *http.Request) (answer WriteResult, err error) {
	set, err := DecodeExactly[artifact.SignatureSet](r)
	if err != nil {
		return answer, err
	}
	answer.Revision, err = codes.Sign(r.Context(), set)
	return answer, err
}
