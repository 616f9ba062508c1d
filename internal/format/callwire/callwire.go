// Package callwire is the body of a remote call and of its answer: one line of
// JSON, whose "tensors" list names, dtypes and shapes, and then each tensor's bytes.
package callwire

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// ContentType names the format and its version.
const ContentType = "application/vnd.artifactd.tensors.v1"

const (
	maxLineBytes = 16 << 20
	maxValues    = 1 << 20 // counted by commas; two bytes of JSON can decode to a whole tensor
)

type description struct {
	Name  string         `json:"name,omitempty"`
	DType artifact.DType `json:"dtype"`
	Shape []int64        `json:"shape"`
}

type tensorList struct {
	Tensors []description `json:"tensors"`
}

// namesIn returns the field of a header that holds the names of its tensors.
func namesIn(header any) *[]string {
	switch header := header.(type) {
	case *artifact.Call:
		return &header.InputNames
	case *artifact.Answer:
		return &header.OutputNames
	}
	return new([]string)
}

// Encode returns the parts of a body, which share the tensors' memory, and its
// size. header is an *[artifact.Call] or an *[artifact.Answer].
func Encode(header any, tensors []artifact.Tensor) (parts net.Buffers, size int64, err error) {
	list := tensorList{[]description{}}
	parts = net.Buffers{nil}
	for i, t := range tensors {
		if err := t.Validate(); err != nil {
			return nil, 0, fmt.Errorf("tensor %d: %w", i, err)
		}
		list.Tensors = append(list.Tensors, description{DType: t.DType, Shape: append([]int64{}, t.Shape...)})
		parts, size = append(parts, t.Data), size+int64(len(t.Data))
	}
	for i, name := range *namesIn(header) {
		list.Tensors[i].Name = name
	}
	first, err := json.Marshal(header)
	if err != nil {
		return nil, 0, err
	}
	second, err := json.Marshal(list)
	parts[0] = fmt.Appendf(nil, "%s,%s\n", first[:len(first)-1], second[1:])
	return parts, size + int64(len(parts[0])), err
}

// Decode reads a body of the given size into header, and its tensors into memory
// from allocate. It allocates nothing unless the sizes add up. A line past its
// limits, or tensors for which the process has no room, give an error that matches [artifact.TooLarge].
func Decode(body io.Reader, size int64, header any, allocate func(int64) ([]byte, error)) ([]artifact.Tensor, error) {
	limited := &io.LimitedReader{R: body, N: maxLineBytes + 1}
	r := bufio.NewReader(limited)
	line, err := r.ReadBytes('\n')
	if len(line) > maxLineBytes {
		return nil, artifact.Refuse(artifact.TooLarge, "the first line is longer than %d bytes", maxLineBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("read the first line: %w", err)
	}
	limited.N = size // the limit was only for the line
	if bytes.Count(line, []byte(",")) >= maxValues {
		return nil, artifact.Refuse(artifact.TooLarge, "the first line has over %d values", maxValues)
	}
	var list tensorList
	if err := cmp.Or(json.Unmarshal(line, header), json.Unmarshal(line, &list)); err != nil {
		return nil, fmt.Errorf("the first line is not the JSON expected: %w", err)
	}
	tensors, sizes, left := make([]artifact.Tensor, len(list.Tensors)), make([]int64, len(list.Tensors)), size-int64(len(line))
	names := namesIn(header)
	for i, d := range list.Tensors {
		if d.Name != "" {
			if *names == nil {
				*names = make([]string, len(tensors))
			}
			(*names)[i] = d.Name
		}
		tensors[i] = artifact.Tensor{DType: d.DType, Shape: d.Shape}
		sizes[i], err = tensors[i].ByteSize()
		if err != nil {
			return nil, fmt.Errorf("tensor %d: %w", i, err)
		}
		left -= sizes[i]
		if left < 0 {
			return nil, fmt.Errorf("the body ends before tensor %d, %v, does", i, tensors[i])
		}
	}
	if left != 0 {
		return nil, fmt.Errorf("the body has %d bytes after its tensors", left)
	}
	if err := memory.Check(size); err != nil {
		return nil, artifact.Refuse(artifact.TooLarge, "the tensors do not fit: %v", err)
	}
	for i := range tensors {
		tensors[i].Data, err = allocate(sizes[i])
		if err != nil {
			return nil, fmt.Errorf("tensor %d: %w", i, err)
		}
		if _, err := io.ReadFull(r, tensors[i].Data); err != nil {
			return nil, fmt.Errorf("read tensor %d: %w", i, err)
		}
	}
	return tensors, nil
}
