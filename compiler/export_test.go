package compiler

import (
	"context"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler/internal/cc"
	"github.com/artifactd/artifactd/compiler/internal/codegen"
)

// Emit is Compile without a C compiler: each library holds the flags and the source that one would get.
func (m *Model) Emit(ctx context.Context, v artifact.Variant, o Options) (*artifact.Build, error) {
	machine := codegen.Best(v.Target)
	return m.compile(ctx, v, o, recordingCC(append(cc.Flags(machine.On(v.Target), machine.Flags), cc.Libraries)))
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
