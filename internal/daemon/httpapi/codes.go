package httpapi

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cluster"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

type resolved struct {
	Code artifact.Digest `json:"code"`
}

func (a *api) resolve(r *http.Request) (resolved, error) {
	code, err := cluster.Read(r.Context(), a.cluster, func(v storeapi.View) (artifact.Digest, error) {
		return v.Resolve(r.URL.Query().Get("ref"))
	})
	return resolved{code}, err
}

func (a *api) list(r *http.Request) ([]artifact.Summary, error) {
	return cluster.Read(r.Context(), a.cluster, storeapi.View.List)
}

func (a *api) state(r *http.Request) (*artifact.State, error) {
	code, err := wire.PathDigest(r, "code")
	if err != nil {
		return nil, err
	}
	return a.cluster.State(r.Context(), code)
}

type wasReset struct {
	written
	Dropped int `json:"dropped"`
}

func (a *api) reset(r *http.Request) (answer wasReset, err error) {
	var command raftcmd.Reset
	if command.Code, err = wire.PathDigest(r, "code"); err != nil {
		return answer, err
	}
	if command.All, err = flag(r, "all"); err != nil {
		return answer, err
	}
	answer.Revision, err = a.cluster.Write(r.Context(), requestID(r), &command, storeapi.Payload{}, &answer.Dropped)
	return answer, err
}

func (a *api) publish(r *http.Request) (answer written, err error) {
	var upload storeapi.ID
	if text := r.URL.Query().Get("upload"); text != "" {
		if upload, err = storeapi.ParseID(text); err != nil {
			return answer, err
		}
	}
	publication, err := wire.Decode[countedPublication](r)
	if err != nil {
		return answer, err
	}
	answer.Revision, err = a.cluster.Publish(r.Context(), requestID(r), upload, (*artifact.Publication)(&publication))
	return answer, err
}

func (a *api) blob(w http.ResponseWriter, r *http.Request) error {
	digest, err := wire.PathDigest(r, "digest")
	if err != nil {
		return err
	}
	content, err := a.cluster.OpenBlob(r.Context(), digest)
	if err == nil {
		wire.ServeBlob(w, r, digest, content)
	}
	return err
}
