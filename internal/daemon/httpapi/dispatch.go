package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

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

func (a *api) invalidate(reader service.CodeReader, r *http.Request) (*artifact.Fallout, error) {
	inv, err := decodeExactly[artifact.Invalidation](r)
	if err != nil {
		return nil, err
	}
	if inv.DryRun {
		return reader.PreviewInvalidation(r.Context(), inv.Roots)
	}
	writer, err := a.Service.CodeWriter(r.Context())
	if err != nil {
		return nil, err
	}
	return writer.Invalidate(r.Context(), inv)
}

func strategy(codes service.CodeWriter, r *http.Request) (answer writeResult, err error) {
	code, errCode := wire.PathDigest(r, "code")
	strategy, err := decodeExactly[artifact.Strategy](r)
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

func expire(admin service.Admin, r *http.Request) (answer dropResult, err error) {
	text := r.URL.Query().Get("age")
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 {
		return answer, artifact.Refuse(artifact.Invalid, "age must be a duration such as 1h or 0s, not %.40q", text)
	}
	answer.Dropped, answer.Revision, err = admin.ExpireWithRevision(r.Context(), age)
	return answer, err
}
