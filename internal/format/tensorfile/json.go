package tensorfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/jsontensor"
	"github.com/artifactd/artifactd/internal/format/oip"
	"github.com/artifactd/artifactd/internal/format/textfile"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// startsWith reports whether text starts with one of the characters, after any space.
func startsWith(text []byte, characters string) bool {
	text = bytes.TrimSpace(text)
	return len(text) > 0 && bytes.ContainsAny(text[:1], characters)
}

func startsAsJSON(start []byte) bool {
	text, _ := io.ReadAll(textfile.NewReader(bytes.NewReader(start))) // it may end inside a character
	return startsWith(text, "[{")
}

// listJSON reads nested lists, an object that has those by name, or a request of the Open Inference Protocol.
func (f *File) listJSON(path string, r io.Reader, size int64) error {
	text, err := memory.ReadAll(textfile.NewReader(r), size, jsontensor.MaxBytes)
	if errors.Is(err, memory.ErrTooLong) {
		err = fmt.Errorf("it is over the limit of %d MiB for JSON; save it as .npy or .npz", jsontensor.MaxBytes>>20)
	}
	if err != nil {
		return err
	}
	if !startsWith(text, "{") {
		var array jsontensor.Array
		err := jsontensor.Unmarshal(text, 0, &array)
		f.Items = []Item{arrayItem("", path, array)}
		return err
	}
	f.Keyed = true
	var object members
	if err := jsontensor.Unmarshal(text, 1, &object); err != nil {
		return err
	}
	if slices.ContainsFunc(object, func(m member) bool { return m.name == "inputs" && m.array.ListsObjects() }) {
		return f.listRequest(path, text)
	}
	for _, m := range object {
		f.Items = append(f.Items, arrayItem(m.name, path+":"+m.name, m.array))
	}
	return nil
}

func arrayItem(name, path string, array jsontensor.Array) Item {
	return Item{name, path, func(dtype artifact.DType, lossy bool) (t artifact.Tensor, err error) {
		t.DType = dtype
		t.Shape, err = array.Shape()
		if err != nil {
			return t, err
		}
		size, err := t.ByteSize()
		if err != nil {
			return t, err
		}
		t.Data, err = memory.Allocate(size)
		if err != nil {
			return t, err
		}
		return t, array.Fill(t, lossy)
	}}
}

func (f *File) listRequest(path string, text []byte) error {
	request, err := oip.ParseRequest(text)
	if err != nil {
		return err
	}
	tensors, err := request.Tensors(bytes.NewReader(nil), math.MaxInt64, memory.Allocate)
	for i, t := range tensors {
		name := request.Inputs[i].Name
		f.Items = append(f.Items, itemOf(name, path+":"+name, t))
	}
	return err
}

type member struct {
	name  string
	array jsontensor.Array
}

// members is a JSON object. Unlike a map, it keeps a name that is repeated, so that this can be refused.
type members []member

func (list *members) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return err
		}
		m := member{name: name.(string)}
		if err := decoder.Decode(&m.array); err != nil {
			return err
		}
		*list = append(*list, m)
	}
	return nil
}
