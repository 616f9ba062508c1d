package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func (a *api) timeline(r *http.Request) (*artifact.State, error) {
	query := r.URL.Query()
	at, err := strconv.ParseUint(cmp.Or(query.Get("at"), "0"), 10, 64)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "at must be a revision, not %.40q", query.Get("at"))
	}
	return a.cluster.Timeline(r.Context(), query.Get("ref"), artifact.Revision(at))
}

func (a *api) invalidate(r *http.Request) (fallout *artifact.Fallout, err error) {
	inv, err := decodeExactly[artifact.Invalidation](r)
	if err = cmp.Or(err, storeapi.CheckEdges(inv.Roots)); err != nil {
		return nil, err
	}
	inv.Roots = storeapi.WithBuiltFor(inv.Roots)
	if inv.DryRun {
		return cluster.Read(r.Context(), a.cluster, func(v storeapi.View) (*artifact.Fallout, error) { return v.Fallout(inv.Roots) })
	}
	if err := access.Require(r.Context(), writeCodes(r)); err != nil {
		return nil, err
	}
	_, err = a.cluster.Write(r.Context(), requestID(r), &raftcmd.Invalidate{Roots: inv.Roots}, storeapi.Payload{}, &fallout)
	return fallout, err
}

func (a *api) strategy(r *http.Request) (answer written, err error) {
	code, errCode := wire.PathDigest(r, "code")
	strategy, err := decodeExactly[artifact.Strategy](r)
	if err = cmp.Or(errCode, err, storeapi.CheckStrategy(strategy)); err != nil {
		return answer, err
	}
	answer.Revision, err = a.cluster.Write(r.Context(), requestID(r), &raftcmd.SetStrategy{Code: code, Strategy: strategy}, storeapi.Payload{}, nil)
	return answer, err
}

func (a *api) claim(r *http.Request) (lease artifact.Lease, err error) {
	claim, err := wire.Decode[artifact.Claim](r)
	if err != nil {
		return lease, err
	}
	return a.cluster.Claim(r.Context(), requestID(r), claim)
}

func (a *api) expire(r *http.Request) (answer wasReset, err error) {
	text := r.URL.Query().Get("age")
	age, err := time.ParseDuration(text)
	if err != nil || age < 0 {
		return answer, artifact.Refuse(artifact.Invalid, "age must be a duration such as 1h or 0s, not %.40q", text)
	}
	answer.Revision, err = a.cluster.Write(r.Context(), requestID(r), &raftcmd.Expire{Age: age}, storeapi.Payload{}, &answer.Dropped)
	return answer, err
}
