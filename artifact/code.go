package artifact

import (
	"strconv"
	"strings"
)

// BundleLanguage is the language of a code that came as native libraries. No
// compiler reads it, so every call to such a code is run-only.
const BundleLanguage = "bundle"

// A Code is something to compile. Its source is stored with it, so a worker
// that has only its name can compile another variant.
type Code struct {
	Hash     Digest  `json:"hash"`
	Language string  `json:"language"` // such as "onnx"
	Inputs   []Param `json:"inputs"`
	Outputs  []Param `json:"outputs"`
	Source   []File  `json:"source"` // the main file first

	Signatures []Signature `json:"signatures,omitzero" since:"2"` // of the fields above
}

// A File is one part of a code's source.
type File struct {
	Path string `json:"path"` // relative to the main file's folder, with forward slashes
	Blob Blob   `json:"blob"`
}

// A Param is an input or output as the source declares it.
type Param struct {
	Name  string `json:"name"`
	DType DType  `json:"dtype"`
	Axes  []Axis `json:"axes"` // nil if even the rank is open; empty for a scalar
}

// An Axis is one declared dimension. Open axes with equal names usually have equal sizes, but nothing requires it.
type Axis struct {
	Size int64  `json:"size"` // -1 if open
	Name string `json:"name,omitempty"`
}

// String gives the type and shape, as in "int64[batch x seq]".
func (p Param) String() string {
	if p.Axes == nil {
		return p.DType.String() + "[...]"
	}
	sizes := make([]string, len(p.Axes))
	for i, axis := range p.Axes {
		switch {
		case axis.Size >= 0:
			sizes[i] = strconv.FormatInt(axis.Size, 10)
		case axis.Name != "":
			sizes[i] = axis.Name
		default:
			sizes[i] = "?"
		}
	}
	return p.DType.String() + "[" + strings.Join(sizes, " x ") + "]"
}

// A Variant says what to compile a code for.
type Variant struct {
	// Inputs are examples, in the code's order. Data may be nil, unless the
	// input's values decide a shape.
	Inputs []Tensor
	// Dynamic lists the axes to leave open; all others keep the example's size.
	Dynamic []Range
	// Target is the machine to compile for; the entry may require less.
	Target Target
}

// A Range leaves one axis of one input open between two sizes, both included.
type Range struct {
	Input, Axis int
	Min, Max    int64
}

// A Build is a compiler's answer: an entry and the bytes of every blob it names.
type Build struct {
	Entry Entry
	Blobs map[Digest][]byte
	// Narrowed is empty if the entry's guards accept every size that the variant asked for.
	Narrowed []Narrowing
}

// A Narrowing is a condition on sizes that an entry needs, and its variant did not ask for.
type Narrowing struct {
	Asked     string `json:"asked"`     // the variant's shapes, as in "x=1x1..1024"
	Condition string `json:"condition"` // as in "x.shape[1] <= 512"
	Node      string `json:"node"`      // the name of the model's node that needs it
}
