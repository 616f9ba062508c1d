package remote

import (
	"net"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/callwire"
)

// Run answers POST /v1/run.
func (s *Service) Run(w http.ResponseWriter, r *http.Request) error {
	if s != nil && r.ContentLength < 0 {
		return artifact.Refuse(artifact.Invalid, "a call needs a Content-Length")
	}
	return s.Serve(w, r, callwireCodec{})
}

type callwireCodec struct{}

func (callwireCodec) Decode(r *http.Request, _ int64, allocate func(int64) ([]byte, error)) (*artifact.Call, error) {
	call := new(artifact.Call)
	var err error
	call.Inputs, err = callwire.Decode(r.Body, r.ContentLength, call, allocate)
	return call, err
}

func (callwireCodec) Check(artifact.Code) error { return nil }

func (callwireCodec) Encode(header http.Header, answer *artifact.Answer) (net.Buffers, error) {
	header.Set("Content-Type", callwire.ContentType)
	parts, _, err := callwire.Encode(answer, answer.Outputs)
	return parts, err
}
