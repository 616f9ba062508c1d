package oip

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/jsontensor"
)

// A Response is the answer to a request, apart from its outputs.
type Response struct {
	Model      string            `json:"model_name"`
	Version    string            `json:"model_version"`
	ID         string            `json:"id,omitempty"`
	Parameters map[string]string `json:"parameters,omitempty"`
}

// A Selection is an output to send.
type Selection struct {
	Name   string
	Index  int // among the model's outputs
	Binary bool
}

// Select returns what the request asks for, of a model whose outputs have these names.
func (r *Request) Select(names []string) ([]Selection, error) {
	var selected []Selection
	if len(r.Outputs) == 0 {
		for i, name := range names {
			selected = append(selected, Selection{name, i, r.Parameters.BinaryOutput})
		}
	}
	for _, output := range r.Outputs {
		s := Selection{output.Name, slices.Index(names, output.Name), r.Parameters.BinaryOutput}
		if s.Index < 0 {
			return nil, fmt.Errorf("the model has no output %.200q; its outputs are %q", s.Name, names)
		}
		if slices.ContainsFunc(selected, func(earlier Selection) bool { return earlier.Index == s.Index }) {
			return nil, fmt.Errorf("output %q is requested twice", s.Name)
		}
		if output.Parameters.Binary != nil {
			s.Binary = *output.Parameters.Binary
		}
		selected = append(selected, s)
	}
	return selected, nil
}

// Encode returns the parts of a body: the JSON, and then each binary output, which shares its tensor's memory.
func (r Response) Encode(selected []Selection, outputs []artifact.Tensor) (net.Buffers, error) {
	parts := net.Buffers{nil}
	text := append(appendUnclosed(nil, r), `,"outputs":[`...)
	for i, s := range selected {
		if i > 0 {
			text = append(text, ',')
		}
		t := outputs[s.Index]
		text = appendUnclosed(text, Metadata{s.Name, datatypes[t.DType], append([]int64{}, t.Shape...)})
		if s.Binary {
			text = fmt.Appendf(text, `,"parameters":{"binary_data_size":%d}}`, len(t.Data))
			parts = append(parts, t.Data)
			continue
		}
		var err error
		text, err = jsontensor.Append(append(text, `,"data":`...), t)
		if err != nil {
			return nil, fmt.Errorf("output %q: %w; ask for it as binary_data", s.Name, err)
		}
		text = append(text, '}')
	}
	parts[0] = append(text, "]}"...)
	return parts, nil
}

// appendUnclosed appends an object without its last brace. The elements are added after it,
// since encoding/json would scan and copy them all again.
func appendUnclosed[T Response | Metadata](text []byte, object T) []byte {
	encoded, _ := json.Marshal(object) // it holds only strings and integers
	return append(text, encoded[:len(encoded)-1]...)
}
