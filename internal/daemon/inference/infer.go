package inference

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/jsontensor"
	"github.com/artifactd/artifactd/internal/format/oip"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/internal/worker/binding"
)

func (h handlers) infer(codes service.Executor, w http.ResponseWriter, r *http.Request) error {
	if err := h.runner.Enabled(); err != nil {
		return err
	}
	ref, err := h.codeRef(codes.CodeReader, r)
	if err != nil {
		return err
	}
	return h.runner.Serve(w, r, &codec{model: r.PathValue("model"), ref: ref})
}

// A codec translates one inference.
type codec struct {
	model    string // as the request names it
	ref      string // of the code to run
	request  *oip.Request
	selected []oip.Selection
}

func (c *codec) Decode(r *http.Request, limit int64, allocate func(int64) ([]byte, error)) (*artifact.Call, error) {
	body, size, err := decompress(r)
	if err != nil {
		return nil, err
	}
	text, err := readJSON(body, size, r.Header.Get(oip.LengthHeader), min(limit, jsontensor.MaxBytes))
	if err != nil {
		return nil, err
	}
	c.request, err = oip.ParseRequest(text)
	if err != nil {
		return nil, err
	}
	parameters := c.request.Parameters
	call := &artifact.Call{Code: c.ref, RunOnly: parameters.RunOnly, Revision: parameters.Revision, Seed: parameters.Seed}
	for _, input := range c.request.Inputs {
		call.InputNames = append(call.InputNames, input.Name)
	}
	call.Inputs, err = c.request.Tensors(body, limit, allocate)
	return call, err
}

// decompress returns the content of a request's body, and its size or -1.
func decompress(r *http.Request) (body io.Reader, size int64, err error) {
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ","))
	switch encoding {
	case "", "identity":
		return r.Body, r.ContentLength, nil
	case "gzip":
		body, err = gzip.NewReader(r.Body)
	case "deflate":
		body, err = zlib.NewReader(r.Body)
	default:
		err = errors.New("only gzip and deflate are supported")
	}
	if err != nil {
		err = fmt.Errorf("its Content-Encoding is %.40q: %w", encoding, err)
	}
	return body, -1, err
}

// readJSON reads the whole body, or as much of it as the length header says.
func readJSON(body io.Reader, size int64, header string, limit int64) ([]byte, error) {
	if header != "" {
		length, err := strconv.ParseInt(header, 10, 64)
		if err != nil || length <= 0 || size >= 0 && length > size {
			return nil, fmt.Errorf("its %s, %.40q, is not the length of JSON within the body", oip.LengthHeader, header)
		}
		body, size = io.LimitReader(body, length), length
	}
	text, err := memory.ReadAll(body, size, limit)
	if errors.Is(err, memory.ErrTooLong) {
		err = artifact.Refuse(artifact.TooLarge, "the request's JSON is over the limit of %d bytes; send the tensors as binary data", limit)
	}
	return text, err
}

func (c *codec) Check(code artifact.Code) error {
	// The protocol binds by name alone, so unknown names do not mean "in order" as they do in /v1/run.
	names := binding.Names(code.Inputs)
	for _, input := range c.request.Inputs {
		if !slices.Contains(names, input.Name) {
			return fmt.Errorf("the model has no input %.200q; its inputs are %q", input.Name, names)
		}
	}
	if len(code.Outputs) == 0 {
		return fmt.Errorf("code %s declares no outputs", code.Hash.Short())
	}
	var err error
	c.selected, err = c.request.Select(binding.Names(code.Outputs))
	return err
}

func (c *codec) Encode(header http.Header, answer *artifact.Answer) (net.Buffers, error) {
	if answer.OutputNames == nil {
		return nil, artifact.Refuse(artifact.RunFailed, "the entry gave %d outputs, which is not as its code declares", len(answer.Outputs))
	}
	response := oip.Response{
		Model: c.model, Version: answer.Code.String(), ID: c.request.ID,
		Parameters: map[string]string{"entry": answer.Entry.String(), "source": answer.Source},
	}
	parts, err := response.Encode(c.selected, answer.Outputs)
	if err != nil {
		return nil, err
	}
	header.Set("Content-Type", "application/json")
	header.Set("X-Content-Type-Options", "nosniff")
	if len(parts) > 1 {
		header.Set("Content-Type", "application/octet-stream")
		header.Set(oip.LengthHeader, strconv.Itoa(len(parts[0])))
	}
	return parts, nil
}
