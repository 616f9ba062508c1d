package inference

import (
	"errors"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/service"
)

// currentVersion stands for whichever code a name points at. Many clients send it unless told otherwise.
const currentVersion = "1"

// versionsOf lists the stored codes that a request's model is or has been, newest first.
func versionsOf(codes service.CodeReader, r *http.Request) ([]artifact.Digest, error) {
	current, err := codes.Resolve(r.Context(), r.PathValue("model"))
	if err != nil {
		return nil, err
	}
	history, err := codes.History(r.Context(), r.PathValue("model"))
	if err != nil && !errors.Is(err, artifact.ErrNotFound) { // a hash has no history
		return nil, err
	}
	versions := []artifact.Digest{current}
	for _, binding := range history {
		if !binding.Removed && !slices.Contains(versions, binding.Code) {
			versions = append(versions, binding.Code)
		}
	}
	return versions, nil
}

// codeRef returns the name or the hash for the model and the version in a request's path.
func (h handlers) codeRef(codes service.CodeReader, r *http.Request) (string, error) {
	model, version := r.PathValue("model"), r.PathValue("version")
	if version == "" || version == currentVersion {
		return model, nil
	}
	versions, err := versionsOf(codes, r)
	if err != nil {
		return "", err
	}
	matches := slices.DeleteFunc(versions, func(code artifact.Digest) bool { return !signing.Abbreviates(version, code) })
	switch len(matches) {
	case 0:
		return "", artifact.Refuse(artifact.NotFound,
			"model %q has no version %.80q; a version is %s for the current code, or a hash that artifactctl history lists", model, version, currentVersion)
	case 1:
		return matches[0].String(), h.runner.CheckRef(r.Context(), model, matches[0])
	}
	return "", artifact.Refuse(artifact.Invalid, "%q is ambiguous: it starts %d versions of model %q", version, len(matches), model)
}
