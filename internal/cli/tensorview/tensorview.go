// Package tensorview sums up a tensor for a person: its values when they are
// few, and the largest ones of a vector of scores.
package tensorview

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/x448/float16"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/kernel"
)

const (
	fewValues = 32
	topCount  = 3
	maxRows   = 8
	minScores = 2
)

// A Value is an element as text. In JSON it is a number or a boolean, or a
// string for "NaN", "+Inf" and "-Inf".
type Value string

// MarshalJSON implements [json.Marshaler].
func (v Value) MarshalJSON() ([]byte, error) {
	if json.Valid([]byte(v)) {
		return []byte(v), nil
	}
	return json.Marshal(string(v))
}

// A Score is one element of a vector.
type Score struct {
	Index int   `json:"index"`
	Value Value `json:"value"`
}

// A View is the summary of a tensor.
type View struct {
	Values []Value   `json:"values,omitempty"`  // all of them in row-major order, if few
	Top    [][]Score `json:"largest,omitempty"` // for each row of a float vector or small matrix
}

// Of sums up t. Its cost is small beside that of computing t.
func Of(t artifact.Tensor) View {
	var v View
	n := len(t.Data) / t.DType.Size()
	if n <= fewValues {
		for i := range n {
			v.Values = append(v.Values, text(t, i, -1))
		}
	}
	if width := scoreWidth(t, n); width > 0 {
		for start := 0; start < n; start += width {
			v.Top = append(v.Top, largest(t, start, width))
		}
	}
	return v
}

// scoreWidth returns the length of t's rows if they may be scores, or 0.
func scoreWidth(t artifact.Tensor, n int) int {
	if !t.DType.IsFloat() || n == 0 || len(t.Shape) == 0 {
		return 0
	}
	width := int(t.Shape[len(t.Shape)-1])
	if width >= minScores && (width == n || len(t.Shape) == 2 && n/width <= maxRows) {
		return width
	}
	return 0
}

func largest(t artifact.Tensor, start, width int) []Score {
	var best []int
	for i := start; i < start+width; i++ {
		x, at := number(t, i), len(best)
		for at > 0 && x > number(t, best[at-1]) {
			at--
		}
		if at < topCount && !math.IsNaN(x) {
			best = slices.Insert(best, at, i)
			best = best[:min(len(best), topCount)]
		}
	}
	scores := make([]Score, len(best))
	for rank, i := range best {
		scores[rank] = Score{i - start, text(t, i, -1)}
	}
	return scores
}

// Lines describes t in a few lines of text.
func Lines(t artifact.Tensor) []string {
	view, n := Of(t), len(t.Data)/t.DType.Size()
	var lines []string
	if n > 0 {
		var values []string
		for i := range min(n, fewValues) {
			values = append(values, string(text(t, i, 4)))
		}
		if n > fewValues {
			values = append(values[:maxRows], "...")
		}
		lines = append(lines, "values:  "+strings.Join(values, " "))
	}
	for row, scores := range view.Top {
		var parts []string
		for _, s := range scores {
			parts = append(parts, fmt.Sprintf("[%d] %s", s.Index, text(t, row*n/len(view.Top)+s.Index, 4)))
		}
		label := "largest: "
		if len(view.Top) > 1 {
			label = fmt.Sprintf("largest in row %d: ", row)
		}
		lines = append(lines, label+strings.Join(parts, ", "))
	}
	return lines
}

// text gives element i with so many digits, or with -1 all that it has.
func text(t artifact.Tensor, i, digits int) Value {
	switch t.DType {
	case artifact.Bool:
		return Value(strconv.FormatBool(t.Data[i] != 0))
	case artifact.Float64:
		return Value(strconv.FormatFloat(number(t, i), 'g', digits, 64))
	case artifact.Float16, artifact.BFloat16, artifact.Float32:
		return Value(strconv.FormatFloat(number(t, i), 'g', digits, 32))
	case artifact.Uint64:
		return Value(strconv.FormatUint(artifact.Values[uint64](t)[i], 10))
	}
	element := artifact.Tensor{DType: t.DType, Data: t.Data[i*t.DType.Size():]}
	return Value(strconv.FormatInt(kernel.Ints(element)[0], 10))
}

// number returns element i of a float tensor. Unlike [kernel.Floats], it does not allocate.
func number(t artifact.Tensor, i int) float64 {
	switch t.DType {
	case artifact.Float64:
		return artifact.Values[float64](t)[i]
	case artifact.Float32:
		return float64(artifact.Values[float32](t)[i])
	case artifact.BFloat16:
		return float64(math.Float32frombits(uint32(artifact.Values[uint16](t)[i]) << 16))
	}
	return float64(float16.Frombits(artifact.Values[uint16](t)[i]).Float32())
}
