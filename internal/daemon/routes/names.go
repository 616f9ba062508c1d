package routes

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

// A name may have slashes and dots, so it is never part of a path.

func history(codes service.CodeReader, r *http.Request) ([]artifact.Binding, error) {
	return codes.History(r.Context(), r.URL.Query().Get("name"))
}

func tag(codes service.CodeWriter, r *http.Request) (*artifact.Move, error) {
	request, err := DecodeExactly[struct {
		Name string          `json:"name"`
		Code artifact.Digest `json:"code"`
	}](r)
	if err != nil {
		return nil, err
	}
	return codes.Tag(r.Context(), request.Code, request.Name)
}

func untag(codes service.CodeWriter, r *http.Request) (*artifact.Fallout, error) {
	request, err := DecodeExactly[struct {
		Name string `json:"name"`
	}](r)
	if err != nil {
		return nil, err
	}
	return codes.Untag(r.Context(), request.Name)
}

func rollback(codes service.CodeWriter, r *http.Request) (*artifact.Move, error) {
	request, err := DecodeExactly[struct {
		Name string          `json:"name"`
		From artifact.Digest `json:"from"`
	}](r)
	if err != nil {
		return nil, err
	}
	return codes.Rollback(r.Context(), request.Name, request.From)
}

func (h handlers) remove(reader service.CodeReader, r *http.Request) (*artifact.Removal, error) {
	code, err := wire.PathDigest(r, "code")
	if err != nil {
		return nil, err
	}
	opts, err := DecodeExactly[artifact.RemoveOptions](r)
	if err != nil {
		return nil, err
	}
	if opts.DryRun {
		return reader.PreviewRemoval(r.Context(), code)
	}
	writer, err := h.service.CodeWriter(r.Context())
	if err != nil {
		return nil, err
	}
	return writer.RemoveCode(r.Context(), code, opts)
}
