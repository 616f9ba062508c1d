package guard

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// Open stands for any size or stride in a [TensorMatch].
const Open = -1

// A View is a tensor that may be strided, or on another device. Guards take an
// [artifact.Tensor] as a View with the zero Device and Strides.
type View struct {
	artifact.Tensor
	Device  string  // "" means "cpu"
	Strides []int64 // in elements; nil means dense and row-major
}

// A TensorMatch describes the tensors that a guard accepts.
type TensorMatch struct {
	DType   artifact.DType `json:"dtype"`
	Sizes   []int64        `json:"sizes"`             // one for each axis, or [Open]
	Device  string         `json:"device,omitempty"`  // "" means "cpu"
	Strides []int64        `json:"strides,omitempty"` // one for each axis, or [Open]; nil means dense and row-major
}

// Tensor requires a dense tensor in main memory with this type and these sizes,
// any of which may be [Open].
func (p Path) Tensor(dtype artifact.DType, sizes ...int64) Guard {
	return p.Match(TensorMatch{DType: dtype, Sizes: sizes})
}

// Match requires a tensor or [View] that fits the description.
func (p Path) Match(m TensorMatch) Guard { return Guard{p, "tensor", new(tensorIs(m)).canonical()} }

// Data requires a tensor that holds exactly these bytes.
func (p Path) Data(data []byte) Guard {
	if len(data) > maxInlineData {
		return Guard{p, "data", &dataIs{SHA256: artifact.Sum(data)}}
	}
	return Guard{p, "data", &dataIs{Bytes: bytes.Clone(data)}}
}

func viewOf(value any) (View, bool) {
	switch v := value.(type) {
	case *artifact.Tensor:
		if v != nil {
			return View{Tensor: *v}, true
		}
	case artifact.Tensor:
		return View{Tensor: v}, true
	case *View:
		if v != nil {
			return *v, true
		}
	case View:
		return v, true
	}
	return View{}, false
}

type tensorIs TensorMatch

func (m *tensorIs) canonical() test {
	c := tensorIs{m.DType, append([]int64{}, m.Sizes...), m.Device, append([]int64(nil), m.Strides...)}
	if c.Device == "cpu" {
		c.Device = ""
	}
	return &c
}

func (m *tensorIs) validate() error {
	switch {
	case m.DType.Size() == 0:
		return errors.New("the dtype is missing or invalid")
	case m.Sizes == nil:
		return errors.New("the sizes are missing; a scalar has []")
	case len(m.Strides) > 0 && len(m.Strides) != len(m.Sizes):
		return fmt.Errorf("there are %d strides for %d sizes", len(m.Strides), len(m.Sizes))
	case slices.ContainsFunc(slices.Concat(m.Sizes, m.Strides), func(n int64) bool { return n < Open }):
		return errors.New("a size or stride is below -1")
	}
	return validText(m.Device)
}

func (m *tensorIs) check(value any) (bool, error) {
	v, ok := viewOf(value)
	return ok && v.DType == m.DType && cmp.Or(v.Device, "cpu") == cmp.Or(m.Device, "cpu") &&
		fits(m.Sizes, v.Shape) && m.stridesFit(v), nil
}

func fits(want, sizes []int64) bool {
	if len(want) != len(sizes) {
		return false
	}
	for i, n := range want {
		if n != sizes[i] && n != Open {
			return false
		}
	}
	return true
}

func (m *tensorIs) stridesFit(v View) bool {
	if v.Strides != nil && len(v.Strides) != len(v.Shape) {
		return false
	}
	dense := int64(1)
	for i, size := range slices.Backward(v.Shape) {
		want, seen := dense, dense
		if m.Strides != nil {
			want = m.Strides[i]
		}
		if v.Strides != nil {
			seen = v.Strides[i]
		}
		// No address depends on the stride of an axis with one element.
		if want != seen && want != Open && size != 1 {
			return false
		}
		dense *= max(size, 1)
	}
	return true
}

func (m *tensorIs) explain(v any) (string, string) { return m.String(), describe(v) }

func (m *tensorIs) String() string {
	text := m.DType.String() + sizeList(m.Sizes, "x")
	if len(m.Strides) > 0 {
		text += " with strides " + sizeList(m.Strides, " ")
	}
	if m.Device != "" {
		text += " on " + printable(m.Device)
	}
	return text
}

func sizeList(sizes []int64, separator string) string {
	texts := make([]string, len(sizes))
	for i, size := range sizes {
		texts[i] = strconv.FormatInt(size, 10)
		if size == Open {
			texts[i] = "?"
		}
	}
	return "[" + strings.Join(texts, separator) + "]"
}

// dataIs keeps short data whole, to compare it quickly and to show it.
type dataIs struct {
	Bytes  []byte          `json:"bytes,omitempty"`
	SHA256 artifact.Digest `json:"sha256,omitzero"`
}

func (d *dataIs) validate() error {
	if len(d.Bytes) > 0 && !d.SHA256.IsZero() {
		return errors.New("it has both bytes and a hash")
	}
	return nil
}

func (d *dataIs) check(value any) (bool, error) {
	v, ok := viewOf(value)
	if d.SHA256.IsZero() {
		return ok && bytes.Equal(v.Data, d.Bytes), nil
	}
	return ok && artifact.Sum(v.Data) == d.SHA256, nil
}

func (d *dataIs) String() string { return d.as(artifact.Uint8) }

func (d *dataIs) explain(value any) (string, string) {
	v, ok := viewOf(value)
	if !ok {
		return d.String(), describe(value)
	}
	return d.as(v.DType), Path("").Data(v.Data).test.(*dataIs).as(v.DType)
}

func (d *dataIs) as(dtype artifact.DType) string {
	t := artifact.Tensor{Data: d.Bytes}
	switch {
	case !d.SHA256.IsZero():
		return "data with hash " + d.SHA256.Short()
	case dtype == artifact.Int64:
		return fmt.Sprint("values ", artifact.Values[int64](t))
	case dtype == artifact.Int32:
		return fmt.Sprint("values ", artifact.Values[int32](t))
	case dtype == artifact.Float32:
		return fmt.Sprint("values ", artifact.Values[float32](t))
	}
	return fmt.Sprintf("bytes [% x]", d.Bytes)
}
