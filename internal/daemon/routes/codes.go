package routes

import (
	"cmp"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

type resolved struct {
	Code artifact.Digest `json:"code"`
}

func resolve(codes service.CodeReader, r *http.Request) (resolved, error) {
	code, err := codes.Resolve(r.Context(), r.URL.Query().Get("ref"))
	return resolved{code}, err
}

func state(codes service.CodeReader, r *http.Request) (*artifact.State, error) {
	code, err := wire.PathDigest(r, "code")
	if err != nil {
		return nil, err
	}
	return codes.State(r.Context(), code)
}

func reset(codes service.CodeWriter, r *http.Request) (answer DropResult, err error) {
	code, errCode := wire.PathDigest(r, "code")
	all, errAll := Flag(r, "all")
	if err := cmp.Or(errCode, errAll); err != nil {
		return answer, err
	}
	answer.Dropped, answer.Revision, err = codes.Reset(r.Context(), code, all)
	return answer, err
}

func upload(codes service.CodeWriter, r *http.Request) (artifact.Blob, error) {
	id, errID := storeapi.ParseID(r.PathValue("upload"))
	digest, errDigest := wire.PathDigest(r, "digest")
	if err := cmp.Or(errID, errDigest); err != nil {
		return artifact.Blob{}, err
	}
	return codes.Upload(id, digest, r.Body, r.ContentLength)
}

func publish(codes service.CodeWriter, r *http.Request) (answer WriteResult, err error) {
	var upload storeapi.ID
	if text := r.URL.Query().Get("upload"); text != "" {
		upload, err = storeapi.ParseID(text)
		if err != nil {
			return answer, err
		}
	}
	publication, err := wire.Decode[countedPublication](r)
	if err != nil {
		return answer, err
	}
	answer.Revision, err = codes.PublishUpload(r.Context(), upload, (*artifact.Publication)(&publication))
	return answer, err
}

func blob(codes service.CodeReader, w http.ResponseWriter, r *http.Request) error {
	digest, err := wire.PathDigest(r, "digest")
	if err != nil {
		return err
	}
	content, err := codes.OpenDigest(r.Context(), digest)
	if err == nil {
		wire.ServeBlob(w, r, digest, content)
	}
	return err
}
