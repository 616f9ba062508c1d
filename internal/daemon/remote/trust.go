package remote

import (
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/worker/binding"
)

// checkResolved refuses a call whose client has taken the store's word for a name, unless the name
// stands for the call's code, or for the model whose defaults that code overrides.
func (s *Service) checkResolved(ctx context.Context, call *artifact.Call) error {
	if !s.config.Keys.Checks() || call.ResolvedFrom == "" {
		return nil
	}
	model, err := s.describe(ctx, call.ResolvedFrom, call.Revision)
	if err != nil {
		return err
	}
	called, err := s.describe(ctx, call.Code, call.Revision)
	if err != nil {
		return err
	}
	overrides := binding.Overrides(model.Inputs, binding.Names(called.Inputs))
	if called.Hash != model.Hash && called.Hash != binding.OverriddenHash(model.Hash, overrides) {
		return artifact.Refuse(artifact.Miss, "%.300q stands for code %s, not %s", call.ResolvedFrom, model.Hash.Short(), called.Hash.Short())
	}
	// The client has put the inputs in the order of the stored description, which may have been replaced since the code was opened here.
	return s.CheckRef(ctx, called.Hash.String(), called.Hash)
}

func (s *Service) describe(ctx context.Context, ref string, at artifact.Revision) (artifact.Code, error) {
	f, release, err := s.open(ctx, &artifact.Call{Code: ref, Revision: at})
	if err != nil {
		return artifact.Code{}, err
	}
	defer release()
	return f.Code(), nil
}

// CheckRef refuses a code that ref may not stand for, if the node has trusted keys.
func (s *Service) CheckRef(ctx context.Context, ref string, code artifact.Digest) error {
	if !s.config.Keys.Checks() {
		return nil
	}
	state, err := s.store.In(access.Scopes(ctx)).State(ctx, code)
	if err != nil {
		return err
	}
	if err := s.config.Keys.CheckRef(code.String(), state); err != nil {
		return artifact.Refuse(artifact.Miss, "%v", err)
	}
	return s.CheckState(ref, state)
}

// CheckState refuses a state whose code, or whose ref for it, no trusted key has signed.
func (s *Service) CheckState(ref string, state *artifact.State) error {
	if err := s.config.Keys.CheckState(ref, state); err != nil {
		return artifact.Refuse(artifact.Miss, "%v", err)
	}
	return nil
}
