package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// ExplainSharedCode rewords the "not found" of a change to a code that the session can read, since only a shared scope has it.
func (s *Session) ExplainSharedCode(ctx context.Context, code artifact.Digest, err error) error {
	if errors.Is(err, artifact.ErrNotFound) {
		if _, absent := s.Store.State(ctx, code); absent == nil {
			return onlyShared("code " + code.Short())
		}
	}
	return err
}

// ExplainSharedName is the same for a name.
func (s *Session) ExplainSharedName(ctx context.Context, name string, err error) error {
	if errors.Is(err, artifact.ErrNotFound) {
		if _, absent := s.Store.History(ctx, name); absent == nil {
			return onlyShared("the name " + name)
		}
	}
	return err
}

func onlyShared(what string) error {
	return fmt.Errorf("%s is only in a shared scope, which is never changed; name that scope first in --scope, or use invalidate to hide its entries from your own", what)
}

// WarnOfSharedEntries says so if shared scopes still serve a code, after a change that has dropped its entries.
func (s *Session) WarnOfSharedEntries(ctx context.Context, code artifact.Digest) {
	if s.ScopeKey() == "" {
		return
	}
	state, err := s.Store.State(ctx, code)
	if err != nil { // it is only a hint
		return
	}
	var scopes []string
	for i := range state.Entries {
		if scope := state.Entries[i].Scope; scope != "" && !slices.Contains(scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	if len(scopes) > 0 {
		s.Printer.Say("artifactctl: code %s keeps its entries in shared scope %s; invalidate hides them from your own", code.Short(), strings.Join(scopes, ", "))
	}
}

// HasSharedEntries reports whether a shared scope has a valid entry that matches. It is only a hint, and false on any error.
func (s *Session) HasSharedEntries(ctx context.Context, filter artifact.OriginFilter) bool {
	records, _ := s.Store.Entries(ctx, filter, storeapi.MaxListed)
	return slices.ContainsFunc(records, func(r artifact.Record) bool { return r.Scope != "" && r.Closed == 0 })
}
