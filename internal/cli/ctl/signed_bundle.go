package ctl

import (
	"context"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/signing"
)

// An untrustedError refuses a bundle for its signatures.
type untrustedError struct{ error }

// A bundleLoad says how a bundle comes to be published.
type bundleLoad struct {
	revive bool // even if it has been invalidated
	named  bool // the user gave its name
}

// signBundle signs a bundle's publication. With trusted keys, it first checks an export as it would a store.
func (s *Session) signBundle(b *bundle.Bundle, p artifact.Publication, how bundleLoad) (artifact.Publication, error) {
	if s.Keys.Checks() && b.IsExport() {
		if err := s.checkExport(&p, how); err != nil {
			return p, untrustedError{err}
		}
	}
	return s.Keys.SignPublication(p), nil
}

// checkExport drops the entries that are not trusted.
func (s *Session) checkExport(p *artifact.Publication, how bundleLoad) error {
	if err := s.Keys.CheckCode(&p.Code); err != nil {
		return err
	}
	if p.Name != "" && !how.named {
		if err := s.Keys.Check(signing.NameMessage(p.Name, p.Code.Hash), p.NameSignatures); err != nil {
			return fmt.Errorf("its name %.300q is not trusted: %w; give one with --name", p.Name, err)
		}
	}
	p.Entries = slices.DeleteFunc(p.Entries, func(e artifact.Entry) bool { return s.leavesOut(s.Keys, &e, p.Code.Hash) })
	return nil
}

// leavesOut reports whether keys refuse an entry, and if so tells the user why.
func (s *Session) leavesOut(keys signing.Keys, e *artifact.Entry, code artifact.Digest) bool {
	err := keys.CheckEntry(e, code)
	if err != nil {
		s.Printer.Say("artifactctl: left out entry %s, since %v", e.ID().Short(), err)
	}
	return err != nil
}

// stateToExport returns the state of a CODE, without the names and entries that are not trusted.
func (s *Session) stateToExport(ctx context.Context, text string) (*artifact.State, error) {
	state, ref, err := s.stateOfArg(ctx, text)
	if err != nil {
		return nil, err
	}
	if err := s.Keys.CheckState(ref, state); err != nil {
		return nil, err
	}
	code := state.Code.Hash
	state.Names = slices.DeleteFunc(state.Names, func(name string) bool {
		return s.Keys.Check(signing.NameMessage(name, code), state.NameSignatures[name]) != nil
	})
	state.Entries = slices.DeleteFunc(state.Entries, func(r artifact.Record) bool { return s.leavesOut(s.Keys, &r.Entry, code) })

	// An export makes every entry a precompiled one, and the kind is signed.
	var precompiled, cached []artifact.Record
	for _, r := range state.Entries {
		switch {
		case r.Kind == artifact.Precompiled:
			precompiled = append(precompiled, r)
			continue
		case s.Keys.Checks() && s.Keys.Signs():
			r.Kind = artifact.Precompiled
			r.Signatures = s.Keys.Sign(signing.EntryMessage(&r.Entry), nil)
		case len(r.Signatures) > 0:
			s.Printer.Say("artifactctl: entry %s came from a miss, and loses its signature; export signs it again given both --sign-key and --trusted-keys", r.ID().Short())
		}
		cached = append(cached, r)
	}
	state.Entries = slices.Concat(precompiled, cached)
	return state, nil
}
