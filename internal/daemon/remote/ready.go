package remote

import (
	"context"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/precompile"
)

// Ready returns why this node would serve no call of a code, or nil. It loads and compiles nothing.
func (s *Service) Ready(ctx context.Context, state *artifact.State) error {
	code := state.Code
	switch {
	case code.Language != onnxLanguage && len(code.Outputs) == 0:
		return artifact.Refuse(artifact.Miss, "code %s is %s, which a node does not run", code.Hash.Short(), code.Language)
	case code.Language == onnxLanguage && len(code.Source) > 0 && state.Strategy.Own == artifact.Default:
		return nil // a miss compiles
	}
	f, err := s.dispatchers.hydrate(ctx, access.Scopes(ctx), code.Hash.String())
	if err != nil {
		return err
	}
	defer f.Close()
	verdicts, err := f.Explain(ctx, nil, precompile.RunOptions{RunOnly: true})
	if err == nil && !slices.ContainsFunc(verdicts, func(v precompile.Verdict) bool { return len(v.Reasons) == 0 }) {
		err = artifact.Refuse(artifact.Miss, "code %s has no entry that runs on this node, and cannot be compiled; artifactctl explain says why", code.Hash.Short())
	}
	return err
}

const onnxLanguage = "onnx"
