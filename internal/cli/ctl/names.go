package ctl

import (
	"context"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// Tag points a name at a stored CODE.
func (s *Session) Tag(ctx context.Context, ref, name string) (*artifact.Move, error) {
	code, err := s.resolveTrusted(ctx, ref)
	if err != nil {
		return nil, err
	}
	// With the arguments swapped, the new name would hide that hash from every later command.
	if hashPrefix().MatchString(name) {
		if other, err := s.StoredState(ctx, name, 0); err == nil && other.Code.Hash != code && !slices.Contains(other.Names, name) {
			return nil, fmt.Errorf("%s starts the hash of another code, so it cannot be the name; the order is tag CODE NAME", name)
		}
	}
	if s.Keys.Signs() { // first, so that no worker finds the name unsigned
		if _, err := s.Store.Sign(ctx, s.nameSignature(name, code)); err != nil {
			return nil, err
		}
	}
	return s.Store.Tag(ctx, code, name)
}

// Rollback points a name at the code before. Unless from is "", the name must point at that CODE now.
func (s *Session) Rollback(ctx context.Context, name, from string) (move *artifact.Move, err error) {
	var current artifact.Digest
	if from != "" {
		current, err = s.Resolve(ctx, from)
	}
	if err != nil {
		return nil, err
	}
	return s.Store.Rollback(ctx, name, current)
}

// EarlierCodes returns the stored codes that a name has pointed at, newest first. It is only a hint, and empty on any error.
func (s *Session) EarlierCodes(ctx context.Context, name string) (codes []artifact.Digest) {
	history, _ := s.Store.History(ctx, name)
	for _, b := range history {
		if !b.Removed && !slices.Contains(codes, b.Code) {
			codes = append(codes, b.Code)
		}
	}
	return codes
}
