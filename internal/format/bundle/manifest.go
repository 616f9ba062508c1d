package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
)

const manifestFormat = 1

// A manifest is bundle.json; docs/reference/bundles.md describes its fields.
type manifest struct {
	Format   int       `json:"format"`
	Name     string    `json:"name,omitempty"`
	Depends  []string  `json:"depends,omitempty"`
	Inputs   []tensor  `json:"inputs,omitempty"`
	Outputs  []tensor  `json:"outputs,omitempty"`
	Variants []variant `json:"variants,omitempty"`
	Exported *exported `json:"exported,omitempty"`
}

type tensor struct {
	Name  string         `json:"name"`
	DType artifact.DType `json:"dtype"`
	Shape []expression   `json:"shape"`
}

type variant struct {
	Label     string     `json:"label,omitempty"`
	Target    string     `json:"target,omitempty"`
	Guards    []string   `json:"guards,omitempty"`
	Libraries []file     `json:"libraries"`
	Constants []constant `json:"constants,omitempty"`
	Buffers   []buffer   `json:"buffers,omitempty"`
	Tasks     []task     `json:"tasks"`
}

// name is what errors call the variant at index i.
func (v *variant) name(i int) string { return cmp.Or(v.Label, strconv.Itoa(i+1)) }

type constant struct {
	tensor
	File file `json:"file"`
}

type buffer struct {
	tensor
	Offset *int64 `json:"offset,omitempty"`
}

type task struct {
	Entry      string              `json:"entry"`
	Convention artifact.Convention `json:"convention,omitempty"`
	Reads      []string            `json:"reads,omitempty"`
	Writes     []string            `json:"writes,omitempty"`
	Dims       []expression        `json:"dims,omitempty"`
	Tiles      expression          `json:"tiles,omitempty"`
	Faults     []string            `json:"faults,omitempty"`
}

// A file is a path in the bundle, cleaned of "./" and the like.
type file string

func (f *file) UnmarshalText(text []byte) error {
	*f = file(path.Clean(string(text)))
	return nil
}

func parseManifest(text []byte) (manifest, error) {
	var m manifest
	if err := checkManifestSize(text); err != nil {
		return m, err
	}
	if !utf8.Valid(text) { // the decoder would silently change names
		return m, errors.New("it is not UTF-8; save it in that encoding")
	}
	var version struct{ Format int }
	if err := json.Unmarshal(text, &version); err != nil {
		return m, withLine(text, err)
	}
	if version.Format != manifestFormat {
		return m, fmt.Errorf(`format %d is unknown; this build reads "format": %d`, version.Format, manifestFormat)
	}
	if err := refuseRepeatedKeys(json.NewDecoder(bytes.NewReader(text))); err != nil {
		return m, err
	}
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	if err := d.Decode(&m); err != nil {
		return m, withLine(text, err)
	}
	if (m.Exported == nil) == (len(m.Variants) == 0) {
		return m, errors.New(`it needs either "variants" or "exported"`)
	}
	for i, v := range m.Variants {
		if len(v.Tasks) > exec.MaxTasks {
			return m, fmt.Errorf("variant %s: it has %d tasks, and the limit is %d", v.name(i), len(v.Tasks), exec.MaxTasks)
		}
	}
	return m, nil
}

func checkManifestSize(text []byte) error {
	if len(text) > maxManifestBytes {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxManifestBytes)
	}
	if values := bytes.Count(text, []byte(",")) + 1; values > maxManifestValues {
		return fmt.Errorf("it has %d values, and the limit is %d", values, maxManifestValues)
	}
	return nil
}

func withLine(text []byte, err error) error {
	line := func(offset int64) int { return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")) }
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", line(e.Offset), err)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("line %d: %q cannot be a JSON %s", line(e.Offset), e.Field, e.Value)
	}
	return err
}

// refuseRepeatedKeys reads one valid JSON value. The decoder lets the last of two
// keys win, whatever their case, which could drop a list of guards unnoticed.
func refuseRepeatedKeys(d *json.Decoder) error {
	open, err := d.Token()
	if _, nested := open.(json.Delim); !nested || err != nil {
		return err
	}
	seen := map[string]bool{}
	for d.More() {
		if open == json.Delim('{') {
			token, _ := d.Token()
			key := strings.ToLower(strings.ToUpper(fmt.Sprint(token)))
			if seen[key] {
				return fmt.Errorf("the key %q appears twice in one object", token)
			}
			seen[key] = true
		}
		if err := refuseRepeatedKeys(d); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return err
}
