package compiler

import (
	"context"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler/internal/cc"
)

// Emit is Compile without a C compiler: each library holds the flags and the source that one would get.
func (m *Model) Emit(ctx context.Context, v artifact.Variant, o Options) (*artifact.Build, error) {
	return m.compile(ctx, v, o, func(_ context.Context, _ Options, target artifact.Target, flags []string) (cCompiler, error) {
		return recordingCC(append(cc.Flags(target, flags), cc.Libraries)), nil
	})
}

type recordingCC []string

func (flags recordingCC) Build(_ context.Context, files []string) ([]byte, error) {
	return fmt.Append(nil, flags, files), nil
}

// ForgetShapes makes the model take inputs of any shape, as if its file declared none.
func (m *Model) ForgetShapes() {
	for i := range m.code.Inputs {
		m.code.Inputs[i].Axes = nil
	}
}
