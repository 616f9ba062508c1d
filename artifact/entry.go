package artifact

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// EntryFormat is the version of [Entry] that this package reads and writes.
const EntryFormat = 1

// A Kind says how an entry came to be, and so whether it may be evicted.
type Kind string

// The kinds of entry.
const (
	Precompiled Kind = "precompiled" // put there by load; never evicted, unless it has an [Origin]
	JIT         Kind = "jit"         // published after a miss; evictable
)

// An Entry is one compiled variant of a code.
type Entry struct {
	Format     int             `json:"format"`
	Code       Digest          `json:"code"`
	Kind       Kind            `json:"kind"`
	Backend    string          `json:"backend"` // the compiler's version and options
	Target     Target          `json:"target"`
	Guards     json.RawMessage `json:"guards"`  // a serialized guard manager
	Program    Blob            `json:"program"` // an encoded [Program], with its memory plan
	Libraries  []Blob          `json:"libraries,omitempty"`
	Constants  []Blob          `json:"constants,omitempty"`
	Edges      []Edge          `json:"edges,omitempty"`
	Annotation string          `json:"annotation,omitempty"` // the variant's label in traces and lists

	CompileSeconds float64 `json:"compile_seconds,omitempty"` // how long it took to build; no part of the ID

	// Origin is set by a job, and makes the entry evictable whatever its kind. It is no part
	// of the ID. A cluster of version 1 stores the entry without it.
	Origin Origin `json:"origin,omitzero" since:"2"`
	// Signatures are of all the fields above but CompileSeconds and Origin. They are no part of the ID.
	Signatures []Signature `json:"signatures,omitzero" since:"2"`
}

// An Edge declares that an entry is valid only as long as something else is.
type Edge struct {
	Kind EdgeKind `json:"kind"`
	To   string   `json:"to"`
}

// An EdgeKind says what an edge's To names.
type EdgeKind string

// The kinds of edge.
const (
	OnName  EdgeKind = "name"  // a named dependency, or the name of a code
	OnCode  EdgeKind = "code"  // a code hash
	OnEntry EdgeKind = "entry" // an entry ID
)

// ID identifies the variant: its code, kind, backend, target, guards and edges.
// The blobs are left out, since two C compilers give different bytes for one
// variant and a repeated load must not add a second entry.
func (e *Entry) ID() Digest {
	// A list of plain values, so that a field added to Entry changes no stored ID.
	fields := []any{e.Code, e.Kind, e.Backend, e.Target.String(), e.Target.ABI, e.Guards}
	for _, edge := range e.Edges {
		fields = append(fields, edge.Kind, edge.To)
	}
	text, err := json.Marshal(fields)
	if err != nil { // guards that are not JSON, which Validate refuses
		return Digest{}
	}
	return Sum(text)
}

// Blobs lists every blob that the entry needs.
func (e *Entry) Blobs() []Blob {
	return slices.Concat([]Blob{e.Program}, e.Libraries, e.Constants)
}

// Validate checks what can be checked without reading guards or blobs.
func (e *Entry) Validate() error {
	switch {
	case e.Format != EntryFormat:
		return fmt.Errorf("entry format %d is unknown; this build reads format %d", e.Format, EntryFormat)
	case e.Code.IsZero():
		return errors.New("the entry names no code")
	case e.Kind != Precompiled && e.Kind != JIT:
		return fmt.Errorf("entry kind %.40q is unknown", e.Kind)
	case e.Target.OS == "" || e.Target.Arch == "":
		return errors.New("the entry names no target")
	case !utf8.ValidString(e.Backend + " " + e.Target.String()): // its ID would change on the way to a store
		return errors.New("the entry's backend or target is not UTF-8")
	case !json.Valid(e.Guards):
		return errors.New("the entry's guards are missing or not JSON")
	}
	for _, blob := range e.Blobs() {
		if blob.Digest.IsZero() || blob.Size < 0 {
			return fmt.Errorf("the entry names an invalid blob (%s, %d bytes)", blob.Digest.Short(), blob.Size)
		}
	}
	for _, edge := range e.Edges {
		if !slices.Contains([]EdgeKind{OnName, OnCode, OnEntry}, edge.Kind) || edge.To == "" {
			return fmt.Errorf("the entry has an invalid edge (kind %.40q, to %.80q)", edge.Kind, edge.To)
		}
	}
	return e.Origin.validate()
}
