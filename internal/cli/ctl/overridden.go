package ctl

import (
	"context"
	"errors"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/worker/binding"
)

// Overridden lists the stored codes that serve a model's calls with [binding.Overrides].
// What a command does to the model, it does to these as well.
func (s *Session) Overridden(ctx context.Context, code artifact.Digest) (codes []artifact.Digest, _ error) {
	model, err := s.Store.State(ctx, code)
	if err != nil || model.Code.Language != "onnx" {
		return nil, ignoreNotFound(err)
	}
	summaries, err := s.Store.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, summary := range summaries {
		if len(summary.Names) > 0 || IsJobLanguage(summary.Language) {
			continue
		}
		other, err := s.Store.State(ctx, summary.Code)
		if err := ignoreNotFound(err); err != nil { // it may have been collected meanwhile
			return nil, err
		}
		if err == nil && binding.OverriddenHash(code, binding.Overrides(model.Code.Inputs, binding.Names(other.Code.Inputs))) == summary.Code {
			codes = append(codes, summary.Code)
		}
	}
	return codes, nil
}

func ignoreNotFound(err error) error {
	if errors.Is(err, artifact.ErrNotFound) {
		return nil
	}
	return err
}

// Remove deletes a code together with its [Session.Overridden] ones, whose entries count as its own.
func (s *Session) Remove(ctx context.Context, code artifact.Digest, opts artifact.RemoveOptions) (*artifact.Removal, error) {
	overridden, err := s.Overridden(ctx, code)
	if err != nil {
		return nil, err
	}
	if len(overridden) == 0 {
		return s.Store.RemoveCode(ctx, code, opts)
	}
	removal, err := s.Store.RemoveCode(ctx, code, artifact.RemoveOptions{DryRun: true})
	if err != nil {
		return nil, err
	}
	countAsOwn(removal, overridden)
	if opts.DryRun {
		return removal, nil
	}
	if removal.Count > 0 && !opts.Force {
		return nil, artifact.Refuse(artifact.Conflict, "other codes depend on code %s", code.Short())
	}
	// The model goes last, so that a command that was interrupted can be repeated.
	for _, each := range append(overridden, code) {
		removed, err := s.Store.RemoveCode(ctx, each, opts)
		if each != code && errors.Is(err, artifact.ErrNotFound) { // only a shared scope has it
			continue
		} else if err != nil {
			return nil, err
		}
		removal.Revision = removed.Revision
	}
	return removal, nil
}

// countAsOwn moves the entries of some codes from a removal's dependents to its count of entries.
func countAsOwn(r *artifact.Removal, codes []artifact.Digest) {
	const root = -1
	others, moved := []artifact.Fallen{}, map[int]int{root: root}
	for i, entry := range r.Fallen {
		if slices.Contains(codes, entry.Code) {
			moved[i], r.Entries, r.Count = root, r.Entries+1, r.Count-1
			continue
		}
		entry.After = moved[entry.After]
		moved[i], others = len(others), append(others, entry)
	}
	r.Fallen = others
}
