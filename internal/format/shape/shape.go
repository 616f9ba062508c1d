// Package shape reads the SHAPE of a command line: x=1x3x224x224, batch=1,seq=128
// or batch=1..8,seq=1..512.
package shape

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/artifactd/artifactd/artifact"
)

// A span is the sizes that an axis may take, both ends included.
type span struct{ min, max int64 }

func (s span) String() string {
	if s.min == s.max {
		return strconv.FormatInt(s.min, 10)
	}
	return fmt.Sprintf("%d..%d", s.min, s.max)
}

// anySize is the span of an open axis that the shape does not mention.
var anySize = span{1, 1 << 31}

type setting struct {
	name  string
	spans []span
}

// A Shape sets the sizes of some inputs or named dimensions. The zero Shape sets none.
type Shape struct{ settings []setting }

// Parse reads a shape, without regard to any code.
func Parse(text string) (Shape, error) {
	var s Shape
	for part := range strings.SplitSeq(text, ",") {
		at := strings.LastIndex(part, "=")
		if at <= 0 {
			return Shape{}, fmt.Errorf("shape %q: expected NAME=SIZES, as in x=1x3x224x224 or batch=1,seq=1..512", text)
		}
		set := setting{name: strings.TrimSpace(part[:at])}
		if slices.ContainsFunc(s.settings, func(other setting) bool { return other.name == set.name }) {
			return Shape{}, fmt.Errorf("shape %q sets %q twice", text, set.name)
		}
		for size := range strings.SplitSeq(strings.NewReplacer("X", "x", "×", "x").Replace(part[at+1:]), "x") {
			low, high, isRange := strings.Cut(size, "..")
			if !isRange {
				high = low
			}
			lo, errLow := strconv.ParseUint(strings.TrimSpace(low), 10, 63)
			hi, errHigh := strconv.ParseUint(strings.TrimSpace(high), 10, 63)
			if errLow != nil || errHigh != nil || lo > hi {
				return Shape{}, fmt.Errorf("shape %q: %q is neither a size nor a rising range such as 1..512", text, size)
			}
			set.spans = append(set.spans, span{int64(lo), int64(hi)})
		}
		s.settings = append(s.settings, set)
	}
	return s, nil
}

// Variant applies the shape to a code's inputs. An open axis that it does not
// set stays open, for any size from 1 up. The variant has no target.
func (s Shape) Variant(params []artifact.Param) (artifact.Variant, error) {
	given, named, err := s.bind(params)
	if err != nil {
		return artifact.Variant{}, err
	}
	var v artifact.Variant
	for i, param := range params {
		spans, isGiven := given[i]
		if !isGiven && param.Axes == nil {
			return artifact.Variant{}, fmt.Errorf("input %q has no declared rank: give its shape, as in --shape %s=1x3", param.Name, param.Name)
		}
		for _, axis := range param.Axes[min(len(spans), len(param.Axes)):] {
			size, isNamed := named[axis.Name]
			if axis.Size >= 0 {
				size = span{axis.Size, axis.Size}
			} else if !isNamed {
				size = anySize
			}
			spans = append(spans, size)
		}
		input := artifact.Tensor{DType: param.DType, Shape: make([]int64, len(spans))}
		for axis, size := range spans {
			input.Shape[axis] = min(max(typical(params, i, axis), size.min), size.max)
			if size.min != size.max {
				v.Dynamic = append(v.Dynamic, artifact.Range{Input: i, Axis: axis, Min: size.min, Max: size.max})
			}
		}
		if _, err := input.ByteSize(); err != nil {
			return artifact.Variant{}, fmt.Errorf("input %q: %w", param.Name, err)
		}
		v.Inputs = append(v.Inputs, input)
	}
	return v, nil
}

// typical returns an example size for an open axis. It is not 1, which broadcasts,
// and is small for a batch. Axes with one name get one size, unless an input has that name twice, which marks a placeholder.
func typical(params []artifact.Param, input, axis int) int64 {
	leading := axis == 0
	if axes := params[input].Axes; axes != nil && axes[axis].Name != "" && !isRepeated(params, axes[axis]) {
		leading = slices.ContainsFunc(params, func(p artifact.Param) bool {
			return len(p.Axes) > 0 && p.Axes[0].Name == axes[axis].Name
		})
	}
	if leading {
		return 2
	}
	return 128
}

func isRepeated(params []artifact.Param, axis artifact.Axis) bool {
	return slices.ContainsFunc(params, func(p artifact.Param) bool {
		return slices.Contains(p.Axes[slices.Index(p.Axes, axis)+1:], axis)
	})
}

// bind sorts the settings into whole inputs and named dimensions.
func (s Shape) bind(params []artifact.Param) (given map[int][]span, named map[string]span, err error) {
	given, named = map[int][]span{}, map[string]span{}
	dimensions, implied := dimensionsOf(params), map[string][]span{}
	for _, set := range s.settings {
		if len(set.spans) == 1 && slices.Contains(dimensions, set.name) {
			named[set.name] = set.spans[0]
			continue
		}
		i := slices.IndexFunc(params, func(p artifact.Param) bool { return p.Name == set.name })
		if i < 0 {
			return nil, nil, unknown(set, params, dimensions)
		}
		param := params[i]
		if param.Axes != nil && len(param.Axes) != len(set.spans) {
			return nil, nil, fmt.Errorf("input %q is %v, with %s, and the shape gives it %d", set.name, param, english.Plural(len(param.Axes), "axis", "axes"), len(set.spans))
		}
		for a, axis := range param.Axes {
			if axis.Size >= 0 && set.spans[a] != (span{axis.Size, axis.Size}) {
				return nil, nil, fmt.Errorf("input %q is %v, so its axis %d cannot be %v", set.name, param, a, set.spans[a])
			}
			if axis.Size < 0 && axis.Name != "" {
				implied[axis.Name] = append(implied[axis.Name], set.spans[a])
			}
		}
		given[i] = set.spans
	}
	// A name carries an input's size to the other inputs, unless the shape shows its axes to differ.
	for _, dimension := range dimensions {
		sizes := slices.Compact(implied[dimension])
		size, isSet := named[dimension]
		if other := slices.IndexFunc(sizes, func(s span) bool { return s != size }); isSet && other >= 0 {
			return nil, nil, fmt.Errorf("the shape makes dimension %q both %v and %v", dimension, sizes[other], size)
		}
		if len(sizes) == 1 {
			named[dimension] = sizes[0]
		}
	}
	return given, named, nil
}

func dimensionsOf(params []artifact.Param) []string {
	var names []string
	for _, param := range params {
		for _, axis := range param.Axes {
			if axis.Size < 0 && axis.Name != "" && !slices.Contains(names, axis.Name) {
				names = append(names, axis.Name)
			}
		}
	}
	return names
}

func unknown(set setting, params []artifact.Param, dimensions []string) error {
	if slices.Contains(dimensions, set.name) {
		return fmt.Errorf("%q is one dimension, and the shape gives it %d sizes", set.name, len(set.spans))
	}
	inputs := make([]string, len(params))
	for i, param := range params {
		inputs[i] = param.Name + " " + param.String()
	}
	return fmt.Errorf("the model has no input or dimension %q; its inputs are %s", set.name, strings.Join(inputs, ", "))
}
