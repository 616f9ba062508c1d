package jsontensor

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/element"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// MaxRank is the limit on the axes of a tensor.
const MaxRank = 64

// JSON has no such numbers. As strings they are valid, and NumPy, JavaScript and protobuf all read them.
const nan, infinity = "NaN", "Infinity"

// An Array is a JSON value that should be a number, a boolean, or nested lists of them.
type Array struct{ text []byte }

// UnmarshalJSON implements [json.Unmarshaler].
func (a *Array) UnmarshalJSON(text []byte) error {
	a.text = bytes.Clone(text)
	return nil
}

// tokens yields each bracket and each element. The text is known to be valid JSON.
func (a Array) tokens() iter.Seq[[]byte] {
	isSeparator := func(c byte) bool { return c <= ' ' || c == ',' }
	return func(yield func([]byte) bool) {
		for start, end := 0, 1; start < len(a.text); start, end = end, end+1 {
			switch c := a.text[start]; {
			case isSeparator(c):
				continue
			case c == '"':
				end += bytes.IndexByte(a.text[end:], '"') + 1
			case c != '[' && c != ']':
				for end < len(a.text) && !isSeparator(a.text[end]) && a.text[end] != ']' {
					end++
				}
			}
			if !yield(a.text[start:end]) {
				return
			}
		}
	}
}

// ListsObjects reports whether the value is a list that starts with an object, and so no tensor.
func (a Array) ListsObjects() bool {
	rest, isList := bytes.CutPrefix(a.text, []byte("["))
	return isList && bytes.HasPrefix(bytes.TrimSpace(rest), []byte("{"))
}

// Shape returns the lengths of the nested lists. Those at one depth must be equally long.
func (a Array) Shape() ([]int64, error) {
	const unknown = -1
	shape, elements := []int64{}, 0
	var lengths []int64 // so far, of the lists that are open
	mixed := func() error { return fmt.Errorf("lists and numbers are mixed at element %d", elements) }
	for token := range a.tokens() {
		depth := len(lengths)
		if token[0] == ']' {
			if first := shape[depth-1]; first != unknown && first != lengths[depth-1] {
				return nil, fmt.Errorf("the lists along axis %d differ in length: %d and %d", depth-1, first, lengths[depth-1])
			}
			shape[depth-1], lengths = lengths[depth-1], lengths[:depth-1]
			continue
		}
		if depth > 0 {
			lengths[depth-1]++
		}
		switch token[0] {
		case '[':
			if depth == MaxRank {
				return nil, fmt.Errorf("the lists are nested over %d deep", MaxRank)
			}
			if depth == len(shape) && elements > 0 {
				return nil, mixed()
			}
			if depth == len(shape) {
				shape = append(shape, unknown)
			}
			lengths = append(lengths, 0)
		case '{':
			return nil, fmt.Errorf("element %d is an object, not a number", elements)
		case '"':
			if _, err := parse(token); err != nil { // before the rest of the string is taken for tokens
				return nil, fmt.Errorf("element %d is %w", elements, err)
			}
			fallthrough
		default:
			if depth != len(shape) {
				return nil, mixed()
			}
			elements++
		}
	}
	return shape, nil
}

// Fill stores the elements in t, which must have as many as [Array.Shape] gives.
//
// A decimal has no precision of its own, so a float takes the nearest value. Overflow, or
// a number that an integer cannot hold, is an [*element.LossError] unless lossy is set.
func (a Array) Fill(t artifact.Tensor, lossy bool) error {
	i := 0
	for token := range a.tokens() {
		if token[0] == '[' || token[0] == ']' {
			continue
		}
		v, err := parse(token)
		if err != nil {
			return fmt.Errorf("element %d is %w", i, err)
		}
		element.Set(t, i, v)
		stored := element.Get(t, i)
		held := stored.Equal(v) || t.DType.IsFloat() && !math.IsInf(stored.Float64(), 0)
		if !held && !lossy {
			return &element.LossError{Index: i, Value: string(token), DType: t.DType}
		}
		i++
	}
	return nil
}

func parse(token []byte) (element.Value, error) {
	switch string(token) {
	case "true":
		return element.Uint(1), nil
	case "false":
		return element.Uint(0), nil
	case `"` + nan + `"`:
		return element.Float(math.NaN()), nil
	case `"` + infinity + `"`:
		return element.Float(math.Inf(1)), nil
	case `"-` + infinity + `"`:
		return element.Float(math.Inf(-1)), nil
	}
	f, err := strconv.ParseFloat(string(token), 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return element.Value{}, fmt.Errorf("%.40s, which no dtype can hold", token)
	case err != nil:
		return element.Value{}, fmt.Errorf("%.40s, not a number", token)
	case math.Abs(f) < 1<<53 || math.Abs(f) > 1<<64:
		return element.Float(f), nil
	}
	// Here a float64 may have rounded an integer.
	digits, _ := bytes.CutSuffix(token, []byte(".0"))
	if n, err := strconv.ParseUint(string(digits), 10, 64); err == nil {
		return element.Uint(n), nil
	}
	n, err := strconv.ParseInt(string(digits), 10, 64)
	switch {
	case err == nil:
		return element.Int(n), nil
	case errors.Is(err, strconv.ErrRange) && f == math.MinInt64:
		f = math.Nextafter(f, math.Inf(-1)) // it was rounded into the range of int64
	}
	return element.Float(f), nil
}

// Append appends the elements of t as one flat list. It fails once text is past [MaxBytes].
func Append(text []byte, t artifact.Tensor) ([]byte, error) {
	const longestElement = 25
	count := len(t.Data) / t.DType.Size()
	if err := memory.Check(2 * min(int64(count)*longestElement, MaxBytes)); err != nil { // the text is copied as it grows
		return nil, artifact.Refuse(artifact.TooLarge, "as JSON it does not fit: %v", err)
	}
	text = append(text, '[')
	for i := range count {
		if i > 0 {
			text = append(text, ',')
		}
		switch v := element.Get(t, i); {
		case t.DType == artifact.Bool:
			text = strconv.AppendBool(text, v.Float64() != 0)
		case math.IsNaN(v.Float64()):
			text = append(text, `"`+nan+`"`...)
		case math.IsInf(v.Float64(), 1):
			text = append(text, `"`+infinity+`"`...)
		case math.IsInf(v.Float64(), -1):
			text = append(text, `"-`+infinity+`"`...)
		case t.DType.IsFloat():
			text = appendFloat(text, v.Float64())
		default:
			text = v.Append(text)
		}
		if len(text) > MaxBytes {
			return nil, artifact.Refuse(artifact.TooLarge, "as JSON it is over the limit of %d MiB", MaxBytes>>20)
		}
	}
	return append(text, ']'), nil
}

// appendFloat gives a whole number a fraction, so that readers take it for a float, and -0 keeps its sign.
func appendFloat(text []byte, f float64) []byte {
	start := len(text)
	text = strconv.AppendFloat(text, f, 'g', -1, 64)
	if !bytes.ContainsAny(text[start:], ".e") {
		text = append(text, ".0"...)
	}
	return text
}
