package remote

import (
	"context"
	"errors"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/precompile"
)

// compileOnly is a compiler that will not interpret, since that would compute in
// the daemon's own process, outside every limit.
type compileOnly struct{ precompile.Compiler }

func (c compileOnly) Open(code artifact.Code, open func(artifact.Blob) (*os.File, error)) (precompile.Source, error) {
	source, err := c.Compiler.Open(code, open)
	return uninterpreted{source}, err
}

type uninterpreted struct{ precompile.Source }

func (uninterpreted) Interpret(context.Context, []artifact.Tensor, uint64) ([]artifact.Tensor, error) {
	return nil, errors.New("the call would be interpreted, which a daemon does not do; load a variant for it, or run it without --remote")
}
