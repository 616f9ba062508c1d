package routes

import (
	"cmp"
	"io"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func lackingChunks(codes service.CodeWriter, r *http.Request) (answer chunks.LackingAnswer, _ error) {
	request, err := wire.Decode[chunks.LackingRequest](r)
	if err == nil {
		answer.Lacking, err = codes.LackingChunks(r.Context(), request.List)
	}
	return answer, err
}

func uploadPatch(codes service.CodeWriter, r *http.Request) (artifact.Blob, error) {
	id, errID := storeapi.ParseID(r.PathValue("upload"))
	digest, errDigest := wire.PathDigest(r, "digest")
	if err := cmp.Or(errID, errDigest); err != nil {
		return artifact.Blob{}, err
	}
	return codes.UploadPatch(r.Context(), id, digest, r.Body, func(size int64) error { return limit.CheckExpanded(r, size) })
}

func similarBlobs(codes service.CodeReader, r *http.Request) (answer chunks.SimilarAnswer, _ error) {
	request, err := wire.Decode[chunks.SimilarRequest](r)
	if err == nil {
		answer.Bases, err = codes.SimilarBlobs(r.Context(), request.Want, request.Have)
	}
	return answer, err
}

func patch(codes service.CodeReader, w http.ResponseWriter, r *http.Request) error {
	digest, err := wire.PathDigest(r, "digest")
	if err != nil {
		return err
	}
	var bases []artifact.Digest
	for _, text := range r.URL.Query()["base"] {
		base, err := artifact.ParseDigest(text)
		if err != nil {
			return artifact.Refuse(artifact.Invalid, "the base %.80q is not a SHA-256 digest", text)
		}
		bases = append(bases, base)
	}
	var begun bool
	err = codes.WritePatch(r.Context(), digest, bases, func() io.Writer {
		begun = true
		w.Header().Set("Content-Type", "application/octet-stream")
		return w
	})
	if begun { // the reader of a patch notices if it is cut short
		return nil
	}
	return err
}
