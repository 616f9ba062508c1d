package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// SignOptions say what the sign command signs.
type SignOptions struct {
	Entries   []string // prefixes of IDs; with none, every valid entry
	Untrusted bool     // also what no trusted key has signed
}

// A SignReport is the result of the sign command.
type SignReport struct {
	Key      string            `json:"key"`
	Codes    []artifact.Digest `json:"codes"`
	Name     string            `json:"name,omitempty"`
	Entries  []artifact.Digest `json:"entries"`
	Revision artifact.Revision `json:"revision"`
}

// Sign signs what the store holds for a CODE or a label: the codes, their valid entries, and the
// name if ref is one. With trusted keys it signs only what one of them has signed.
func (s *Session) Sign(ctx context.Context, ref string, opts SignOptions) (*SignReport, error) {
	keys := s.Keys
	if opts.Untrusted {
		keys.Trusted = nil
	}
	states, name, err := s.statesToSign(ctx, ref, keys)
	if err != nil {
		return nil, err
	}
	if err := s.keepEntriesToSign(states, opts.Entries, keys); err != nil {
		return nil, err
	}
	report := &SignReport{Key: keys.Public(), Name: name, Entries: []artifact.Digest{}}
	for _, state := range states {
		if err := s.signState(ctx, state, name, report); err != nil {
			return nil, err
		}
		name = "" // it points at the first
	}
	return report, nil
}

const untrustedAdvice = "once you know where it came from, sign it with --untrusted"

// statesToSign also returns ref if that is a model's name. Jobs look nothing up by name.
func (s *Session) statesToSign(ctx context.Context, ref string, keys signing.Keys) (states []*artifact.State, name string, err error) {
	states, err = s.JobCodes(ctx, ref, 0)
	// Any writer can give a model's entry a job's label, and must not get the model signed that way.
	states = slices.DeleteFunc(states, func(state *artifact.State) bool { return !IsJobLanguage(state.Code.Language) })
	if err != nil || len(states) > 0 {
		return states, "", err
	}
	state, storeRef, err := s.stateOfArg(ctx, ref)
	if err != nil {
		return nil, "", err
	}
	if err := keys.CheckState(storeRef, state); err != nil {
		return nil, "", fmt.Errorf("%w; %s", err, untrustedAdvice)
	}
	if slices.Contains(state.Names, storeRef) {
		name = storeRef
	}
	overridden, err := s.Overridden(ctx, state.Code.Hash)
	if err != nil {
		return nil, "", err
	}
	states = append(states, state)
	for _, code := range overridden {
		other, err := s.Store.State(ctx, code)
		if err != nil {
			return nil, "", err
		}
		if err := keys.CheckState(code.String(), other); err != nil {
			s.Printer.Say("artifactctl: left out, since %v", err)
			continue
		}
		states = append(states, other)
	}
	return states, name, nil
}

// keepEntriesToSign drops the other entries from states.
func (s *Session) keepEntriesToSign(states []*artifact.State, prefixes []string, keys signing.Keys) error {
	matches, kept, refused := make([]int, len(prefixes)), 0, 0
	for _, state := range states {
		state.Entries = slices.DeleteFunc(state.Entries, func(r artifact.Record) bool {
			wanted := len(prefixes) == 0
			for i, prefix := range prefixes {
				if r.Closed == 0 && strings.HasPrefix(r.ID().String(), strings.ToLower(prefix)) {
					wanted = true
					matches[i]++
				}
			}
			if !wanted || r.Closed != 0 {
				return true
			}
			isRefused := s.leavesOut(keys, &r.Entry, state.Code.Hash)
			if isRefused {
				refused++
			}
			return isRefused
		})
		kept += len(state.Entries)
	}
	for i, count := range matches {
		if count != 1 {
			return fmt.Errorf("--entry %q must start the ID of one valid entry, and starts %d", prefixes[i], count)
		}
	}
	if refused > 0 && (kept == 0 || len(prefixes) > 0) {
		return errors.New("an entry is not trusted; " + untrustedAdvice)
	}
	return nil
}

// signState sends the entries first, so that a worker that accepts the name finds them signed.
func (s *Session) signState(ctx context.Context, state *artifact.State, name string, report *SignReport) (err error) {
	code := state.Code.Hash
	for batch := range slices.Chunk(state.Entries, storeapi.MaxSigned) {
		set := artifact.SignatureSet{Code: code, OfEntries: map[artifact.Digest][]artifact.Signature{}}
		for _, r := range batch {
			set.OfEntries[r.ID()] = s.Keys.Sign(signing.EntryMessage(&r.Entry), nil)
			report.Entries = append(report.Entries, r.ID())
		}
		if report.Revision, err = s.Store.Sign(ctx, set); err != nil {
			return err
		}
	}
	report.Codes = append(report.Codes, code)
	if IsJobLanguage(state.Code.Language) { // a job reads nothing of its code but the hash
		return nil
	}
	set := s.nameSignature(name, code)
	set.OfCode = s.Keys.Sign(signing.CodeMessage(&state.Code), nil)
	report.Revision, err = s.Store.Sign(ctx, set)
	return err
}

// nameSignature returns a set that has the sign key's signature of a name, unless the name is "".
func (s *Session) nameSignature(name string, code artifact.Digest) artifact.SignatureSet {
	set := artifact.SignatureSet{Code: code}
	if name != "" {
		set.OfNames = map[string][]artifact.Signature{name: s.Keys.Sign(signing.NameMessage(name, code), nil)}
	}
	return set
}

// stateOfArg returns the state of a CODE, and the name or hash by which the store was asked for it.
func (s *Session) stateOfArg(ctx context.Context, text string) (state *artifact.State, ref string, err error) {
	arg, err := s.ResolveArg(ctx, text, 0)
	if err != nil {
		return nil, "", err
	}
	defer arg.Close()
	state, err = s.StoredState(ctx, arg.Ref, 0)
	return state, arg.Ref, arg.Annotate(err)
}

// resolveTrusted is like Resolve, and does not take the store's word if there are trusted keys.
func (s *Session) resolveTrusted(ctx context.Context, text string) (artifact.Digest, error) {
	if !s.Keys.Checks() {
		return s.Resolve(ctx, text)
	}
	state, ref, err := s.stateOfArg(ctx, text)
	if err != nil {
		return artifact.Digest{}, err
	}
	return state.Code.Hash, s.Keys.CheckRef(ref, state)
}

// WarnIfUntrusted says so if a worker with the same trusted keys would not follow a name.
func (s *Session) WarnIfUntrusted(ctx context.Context, name string) {
	if !s.Keys.Checks() {
		return
	}
	if state, err := s.StoredState(ctx, name, 0); err == nil {
		if err := s.Keys.CheckState(name, state); err != nil {
			s.Printer.Say("artifactctl: workers with these trusted keys will miss, since %v", err)
		}
	}
}
