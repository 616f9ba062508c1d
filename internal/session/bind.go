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
	bound, err := binding.ByName(params, names, inputs, func(name string) error { return fmt.Errorf("the model has no input %.200q", name) })
	if err != nil {
		return nil, bindError{err.Error(), params}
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
