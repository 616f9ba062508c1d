package precompile

import (
	"errors"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// ErrInput is matched by the error of a call whose inputs are not what its code declares.
var ErrInput = errors.New("invalid input")

// inputError keeps the message that names the input.
type inputError struct{ error }

func (e inputError) Unwrap() []error { return []error{e.error, ErrInput} }

// checkInputs refuses inputs that the code's declaration rules out. A hit needs
// no such check: its guards are stricter.
func checkInputs(code artifact.Code, inputs []artifact.Tensor) error {
	if len(inputs) < len(code.Inputs) {
		return fmt.Errorf("the code takes %d inputs, not %d: input %q is missing", len(code.Inputs), len(inputs), code.Inputs[len(inputs)].Name)
	}
	if len(inputs) > len(code.Inputs) {
		return fmt.Errorf("the code takes %d inputs, not %d", len(code.Inputs), len(inputs))
	}
	type use struct {
		input string
		size  int64
	}
	firstUse := map[string]use{}
	for i, param := range code.Inputs {
		t := inputs[i]
		if err := t.Validate(); err != nil {
			return fmt.Errorf("input %q: %w", param.Name, err)
		}
		if problem := mismatch(param, t); problem != "" {
			return fmt.Errorf("input %q has the wrong %s: expected %v, got %v", param.Name, problem, param, t)
		}
		for a, axis := range param.Axes {
			if axis.Size >= 0 || axis.Name == "" {
				continue
			}
			if first, ok := firstUse[axis.Name]; ok && first.size != t.Shape[a] {
				return fmt.Errorf("input %q has the wrong shape: its dimension %q is %d, but that of input %q is %d",
					param.Name, axis.Name, t.Shape[a], first.input, first.size)
			}
			firstUse[axis.Name] = use{param.Name, t.Shape[a]}
		}
	}
	return nil
}

func mismatch(param artifact.Param, t artifact.Tensor) string {
	if t.DType != param.DType {
		return "dtype"
	}
	fits := func(axis artifact.Axis, size int64) bool { return axis.Size < 0 || axis.Size == size }
	if param.Axes != nil && !slices.EqualFunc(param.Axes, t.Shape, fits) {
		return "shape"
	}
	return ""
}
