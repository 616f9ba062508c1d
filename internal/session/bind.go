package session

import (
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/worker/binding"
	"github.com/artifactd/artifactd/precompile"
)

// bind returns inputs in the order of params. Unlike the names that files hold, these are the
// caller's own, so one that the model lacks is a mistake.
func bind(params []artifact.Param, names []string, inputs []artifact.Tensor) ([]artifact.Tensor, error) {
	if names == nil || slices.EqualFunc(params, names, func(p artifact.Param, name string) bool { return p.Name == name }) {
		return inputs, nil
	}
	bound, given := make([]artifact.Tensor, len(params)), make([]bool, len(params))
	for i, name := range names {
		place := slices.IndexFunc(params, func(p artifact.Param) bool { return p.Name == name })
		switch {
		case place < 0:
			return nil, bindError{fmt.Sprintf("the model has no input %.200q", name), params}
		case given[place]:
			return nil, bindError{fmt.Sprintf("input %q is given twice", name), params}
		}
		bound[place], given[place] = inputs[i], true
	}
	if missing := slices.Index(given, false); missing >= 0 {
		return nil, bindError{fmt.Sprintf("input %q is missing", params[missing].Name), params}
	}
	return bound, nil
}

type bindError struct {
	problem string
	params  []artifact.Param
}

func (e bindError) Error() string {
	return e.problem + "; the model takes " + binding.Signature(e.params)
}

func (bindError) Unwrap() error { return precompile.ErrInput }
