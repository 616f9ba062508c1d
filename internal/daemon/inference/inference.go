// Package inference serves the Open Inference Protocol (KServe v2) over HTTP. It only
// translates: package remote holds the limits, and runs the calls.
package inference

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/daemon/remote"
	"github.com/artifactd/artifactd/internal/daemon/routes"
	"github.com/artifactd/artifactd/internal/format/oip"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/system/version"
)

type handlers struct{ runner *remote.Service }

// OpenRoutes are the probes, which need no token. ready returns why the node is not ready, or nil.
func OpenRoutes(runner *remote.Service, ready func(*http.Request) error) map[string]wire.Handler {
	return map[string]wire.Handler{
		"GET /v2/health/live": wire.JSON(func(*http.Request) (map[string]bool, error) {
			return map[string]bool{"live": true}, runner.Enabled()
		}),
		"GET /v2/health/ready": wire.JSON(func(r *http.Request) (map[string]bool, error) {
			if err := runner.Enabled(); err != nil {
				return nil, err
			}
			return map[string]bool{"live": true, "ready": true}, ready(r) // the specification says live, and KServe reads ready
		}),
	}
}

// Routes is the table of the other routes, by pattern.
func Routes(s *service.Service, runner *remote.Service) map[string]routes.Route {
	h := handlers{runner}
	table := map[string]routes.Route{"GET /v2": routes.Document(s.Observer, h.serverMetadata)}
	for _, model := range []string{modelsPrefix + "{model}", modelsPrefix + "{model}/versions/{version}"} {
		table["GET "+model] = routes.Document(s.CodeReader, h.modelMetadata)
		table["GET "+model+"/ready"] = routes.Document(s.CodeReader, h.modelReady)
		table["POST "+model+"/infer"] = routes.Raw(s.Executor, limit.Encoded, h.infer)
	}
	return table
}

type serverMetadata struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Extensions []string `json:"extensions"`
}

func (h handlers) serverMetadata(service.Observer, *http.Request) (serverMetadata, error) {
	return serverMetadata{"artifactd", version.String(), []string{"binary_tensor_data"}}, h.runner.Enabled()
}

type modelMetadata struct {
	Name     string         `json:"name"`
	Versions []string       `json:"versions"`
	Platform string         `json:"platform"`
	Inputs   []oip.Metadata `json:"inputs"`
	Outputs  []oip.Metadata `json:"outputs"`
}

func (h handlers) modelMetadata(codes service.CodeReader, r *http.Request) (*modelMetadata, error) {
	state, err := h.state(codes, r)
	if err != nil {
		return nil, err
	}
	code := state.Code
	platform := "artifactd_" + code.Language
	if code.Language == "onnx" {
		platform = "onnx_onnxv1" // the specification's name
	}
	hashes, err := versionsOf(codes, r)
	if err != nil {
		return nil, err
	}
	versions := []string{currentVersion}
	for _, hash := range hashes {
		versions = append(versions, hash.String())
	}
	return &modelMetadata{r.PathValue("model"), versions, platform, oip.Describe(code.Inputs), oip.Describe(code.Outputs)}, nil
}

type modelReady struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
}

func (h handlers) modelReady(codes service.CodeReader, r *http.Request) (*modelReady, error) {
	state, err := h.state(codes, r)
	if err != nil {
		return nil, err
	}
	return &modelReady{r.PathValue("model"), true}, h.runner.Ready(r.Context(), state)
}

// state reads the model and the version in a request's path.
func (h handlers) state(codes service.CodeReader, r *http.Request) (*artifact.State, error) {
	if err := h.runner.Enabled(); err != nil {
		return nil, err
	}
	ref, err := h.codeRef(codes, r)
	if err != nil {
		return nil, err
	}
	hash, err := codes.Resolve(r.Context(), ref)
	if err != nil {
		return nil, err
	}
	state, err := codes.State(r.Context(), hash)
	if err != nil {
		return nil, err
	}
	return state, h.runner.CheckState(ref, state)
}
