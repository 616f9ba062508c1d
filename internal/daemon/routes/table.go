// Package routes holds the HTTP routes that a node and the embedded store both serve, and the
// means to declare more. It imports neither the metrics nor the web page, since artifactctl links it.
package routes

import (
	"net/http"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

// Shared is the table of those routes, by pattern, except for objects; see [Objects].
func Shared(s *service.Service) map[string]Route {
	h := handlers{s}
	return map[string]Route{
		"GET /v1/resolve":                   Document(s.CodeReader, resolve),
		"GET /v1/codes":                     Direct(s.CodeReader, service.CodeReader.List),
		"GET /v1/codes/{code}":              Document(s.CodeReader, state),
		"POST /v1/codes/{code}/reset":       Document(s.CodeWriter, reset),
		"POST /v1/publish":                  Document(s.CodeWriter, publish),
		"PUT /v1/uploads/{upload}/{digest}": Document(s.CodeWriter, upload).WithLoad(limit.Blob),
		"GET /v1/blobs/{digest}":            Raw(s.CodeReader, limit.Document, blob),

		"POST /v1/chunks/lacking":                 Document(s.CodeWriter, lackingChunks),
		"PUT /v1/uploads/{upload}/{digest}/patch": Document(s.CodeWriter, uploadPatch).WithLoad(limit.Blob),
		"POST /v1/blobs/similar":                  Document(s.CodeReader, similarBlobs),
		"GET /v1/blobs/{digest}/patch":            Raw(s.CodeReader, limit.Document, patch),

		"POST /v1/publish/signed": Document(s.CodeWriter, publish), // the first release lacks it, and so cannot drop signatures
		"POST /v1/sign":           Document(s.CodeWriter, sign),

		"GET /v1/history":              Document(s.CodeReader, history),
		"POST /v1/tag":                 Document(s.CodeWriter, tag),
		"POST /v1/untag":               Document(s.CodeWriter, untag),
		"POST /v1/rollback":            Document(s.CodeWriter, rollback),
		"POST /v1/codes/{code}/remove": Document(s.CodeReader, h.remove), // and a writer, unless it is a dry run

		"GET /v1/entries":        Document(s.CodeReader, entries),
		"POST /v1/entries/reset": Document(s.CodeReader, h.resetEntries), // and a writer, unless it is a dry run

		"GET /v1/timeline":              Document(s.CodeReader, timeline),
		"POST /v1/invalidate":           Document(s.CodeReader, h.invalidate), // and a writer, unless it is a dry run
		"PUT /v1/codes/{code}/strategy": Document(s.CodeWriter, strategy),
		"POST /v1/claim":                Document(s.CodeWriter, claim),

		"GET /v1/space":   Direct(s.Observer, service.Observer.Space),
		"GET /v1/quotas":  Direct(s.Observer, service.Observer.Quotas),
		"GET /v1/objects": Document(s.Observer, h.objects), // and a reader of the namespace

		"GET /v1/status":  Direct(s.Observer, service.Observer.Status),
		"POST /v1/report": Document(s.Observer, report),
	}
}

// Unknown answers a request that no pattern matches.
func Unknown(s *service.Service) Route {
	return Plain(s.Observer, limit.Document, func(_ http.ResponseWriter, r *http.Request) error {
		return artifact.Refuse(artifact.Invalid, "there is no route %s %.200q", r.Method, r.URL.Path)
	})
}

// Health answers GET /healthz, which needs no token.
func Health(s *service.Service) wire.Handler {
	return wire.JSON(func(*http.Request) (OK, error) { return OK{s.ID()}, nil })
}

// handlers are those that ask the service for a second handle.
type handlers struct{ service *service.Service }

// OK is an answer that says only which node gave it.
type OK struct {
	Node string `json:"node"`
}

// A WriteResult is the answer to a write.
type WriteResult struct {
	Revision artifact.Revision `json:"revision"`
}

// A DropResult is the answer to a write that drops entries.
type DropResult struct {
	WriteResult
	Dropped int `json:"dropped"`
}

// Flag reads a Boolean query parameter.
func Flag(r *http.Request, name string) (bool, error) {
	text := r.URL.Query().Get(name)
	value, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		return false, artifact.Refuse(artifact.Invalid, "%s must be true or false, not %.40q", name, text)
	}
	return value, nil
}
