package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func hasModelExtension(ref string) bool { return strings.EqualFold(filepath.Ext(ref), ".onnx") }

// either takes a CODE argument as a file or as something stored. A bare word is
// looked for in the store first, so that a stray file cannot hide a name.
func either[T any](ref string, stored, file func(string) (T, error)) (T, error) {
	if isBundlePath(ref) {
		return storedBundle(ref, stored)
	}
	if (hasModelExtension(ref) || strings.ContainsRune(ref, filepath.Separator)) && isFile(ref) {
		return file(ref)
	}
	result, err := stored(ref)
	switch {
	case !errors.Is(err, artifact.ErrNotFound):
	case isFile(ref):
		return file(ref)
	case hasModelExtension(ref):
		err = fmt.Errorf("there is no file %s, and %w", ref, err)
	}
	return result, err
}

// A modelFile is a file whose hash is known, and that is parsed only when needed.
type modelFile struct {
	path     string
	hash     artifact.Digest
	compiler *onnxbackend.Compiler
	parsed   precompile.Source
}

func (s *Session) modelFile(path string) (*modelFile, error) {
	m := &modelFile{path: path, compiler: s.compiler(compiler.DefaultOptLevel)}
	var err error
	m.hash, err = s.Cache.CodeHash(path, m.compiler.Backend(), func() (code artifact.Code, err error) {
		if _, err = m.open(); err != nil {
			return code, err
		}
		return m.parsed.Code(), nil
	})
	return m, err
}

// open parses the file once, however often a command needs it.
func (m *modelFile) open() (_ precompile.Source, err error) {
	if m.parsed == nil {
		m.parsed, err = m.compiler.OpenFile(m.path)
	}
	return lent{m.parsed}, err
}

// A lent source stays open for its next user.
type lent struct{ precompile.Source }

func (lent) Close() error { return nil }

func (m *modelFile) close() {
	if m != nil && m.parsed != nil {
		m.parsed.Close()
	}
}

func (s *Session) hashFile(path string) (artifact.Digest, error) {
	m, err := s.modelFile(path)
	m.close()
	return m.hash, err
}

// Resolve returns the hash of a CODE: a model file, a name or a prefix of a hash.
func (s *Session) Resolve(ctx context.Context, ref string) (artifact.Digest, error) {
	return either(ref, func(ref string) (artifact.Digest, error) { return s.Store.Resolve(ctx, ref) }, s.hashFile)
}

// State returns what the store holds for a CODE.
func (s *Session) State(ctx context.Context, ref string) (*artifact.State, error) {
	code, err := s.Resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	return s.Store.State(ctx, code)
}

// storedState returns the state of a name or hash, as it was meant at a revision or
// else now. Only a revision needs the timeline, which has every closed entry too.
func (s *Session) storedState(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	if at != 0 {
		return s.Store.Timeline(ctx, ref, at)
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		if code, err = s.Store.Resolve(ctx, ref); err != nil {
			return nil, err
		}
	}
	return s.Store.State(ctx, code)
}

// edges reads DEP arguments. A model file or a prefix of a hash gives an edge on
// that code. Anything else is a name, whether a code has it or not.
func (s *Session) edges(ctx context.Context, deps []string) ([]artifact.Edge, error) {
	var edges []artifact.Edge
	for _, dep := range deps {
		edge, err := s.edge(ctx, dep)
		if err != nil {
			return nil, err
		}
		edges = append(edges, edge)
	}
	return edges, nil
}

func (s *Session) edge(ctx context.Context, dep string) (artifact.Edge, error) {
	if text, ok := strings.CutPrefix(dep, storeapi.EntryPrefix); ok {
		id, err := artifact.ParseDigest(text)
		if err != nil {
			id, err = s.findEntry(ctx, text)
		}
		return artifact.Edge{Kind: artifact.OnEntry, To: id.String()}, err
	}
	// Other files, such as the header that a dependency is named after, are not codes.
	if hasModelExtension(dep) {
		code, err := s.Resolve(ctx, dep)
		if err != nil || isFile(dep) {
			return artifact.Edge{Kind: artifact.OnCode, To: code.String()}, err
		}
	}
	if code, err := artifact.ParseDigest(dep); err == nil {
		return artifact.Edge{Kind: artifact.OnCode, To: code.String()}, nil
	}
	state, err := s.storedState(ctx, dep, 0)
	if errors.Is(err, artifact.ErrNotFound) || err == nil && slices.Contains(state.Names, dep) {
		return artifact.Edge{Kind: artifact.OnName, To: dep}, nil
	}
	if err != nil {
		return artifact.Edge{}, err
	}
	return artifact.Edge{Kind: artifact.OnCode, To: state.Code.Hash.String()}, nil
}

// findEntry returns the ID of the entry, valid or closed, that starts with some hexadecimal digits.
func (s *Session) findEntry(ctx context.Context, digits string) (artifact.Digest, error) {
	timeline, err := s.Store.Timeline(ctx, storeapi.EntryPrefix+digits, 0)
	if err != nil {
		return artifact.Digest{}, err
	}
	for i := range timeline.Entries {
		if id := timeline.Entries[i].ID(); strings.HasPrefix(id.String(), strings.ToLower(digits)) {
			return id, nil
		}
	}
	return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no entry has the ID %.300q", digits)
}
