package routes

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

func timeline(codes service.CodeReader, r *http.Request) (*artifact.State, error) {
	query := r.URL.Query()
	at, err := strconv.ParseUint(cmp.Or(query.Get("at"), "0"), 10, 64)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "at must be a revision, not %.40q", query.Get("at"))
	}
	return codes.Timeline(r.Context(), query.Get("ref"), artifact.Revision(at))
}

func (h handlers) invalidate(reader service.CodeReader, r *http.Request) (*artifact.Fallout, error) {
	inv, err := DecodeExactly[artifact.Invalidation](r)
	if err != nil {
		return nil, err
	}
	if inv.DryRun {
		return reader.PreviewInvalidation(r.Context(), inv.Roots)
	}
	writer, err := h.service.CodeWriter(r.Context())
	if err != nil {
		return nil, err
	}
	return writer.Invalidate(r.Context(), inv)
}

func strategy(codes service.CodeWriter, r *http.Request) (answer WriteResult, err error) {
	code, errCode := wire.PathDigest(r, "code")
	strategy, err := DecodeExactly[artifact.Strategy](r)
	if err := cmp.Or(errCode, err); err != nil {
		return answer, err
	}
	answer.Revision, err = codes.SetStrategy(r.Context(), code, strategy)
	return answer, err
}

func claim(codes service.CodeWriter, r *http.Request) (lease artifact.Lease, err error) {
	claim, err := wire.Decode[artifact.Claim](r)
	if err != nil {
		return lease, err
	}
	return codes.Claim(r.Context(), claim)
}
