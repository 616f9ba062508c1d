package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func hasModelExtension(ref string) bool { return strings.EqualFold(filepath.Ext(ref), ".onnx") }

// isModelPath reports whether a CODE is a model file, whatever the store holds.
func isModelPath(ref string) bool {
	return isFile(ref) && (hasModelExtension(ref) || strings.ContainsRune(ref, filepath.Separator))
}

// isBundlePath reports whether a CODE is the path of a bundle. A bare word is a
// name, since a bundle's folder is usually called what the bundle is.
func isBundlePath(ref string) bool {
	return strings.ContainsAny(ref, "./") && !hasModelExtension(ref) && bundle.Is(ref)
}

// A codeArg is a resolved CODE argument: a model file, a bundle, or a name or hash in the store.
type codeArg struct {
	text   string // as typed
	ref    string // what to ask the store for
	file   *modelFile
	bundle *bundle.Bundle
}

// resolveArg decides what a CODE means at a revision, or with 0 now. The caller closes the result.
func (s *Session) resolveArg(ctx context.Context, text string, at artifact.Revision) (*codeArg, error) {
	if isBundlePath(text) {
		b, err := openBundle(text)
		if err != nil {
			return nil, err
		}
		return &codeArg{text: text, ref: b.Code.Hash.String(), bundle: b}, nil
	}
	if !s.meansFile(ctx, text, at) {
		return &codeArg{text: text, ref: text}, nil
	}
	file, err := s.modelFile(text)
	if err != nil {
		return nil, err
	}
	return &codeArg{text: text, ref: file.hash.String(), file: file}, nil
}

// meansFile reports whether a CODE is a model file. A bare word is one only if the
// store has no such code, so that a stray file cannot hide a name.
func (s *Session) meansFile(ctx context.Context, text string, at artifact.Revision) bool {
	if !isFile(text) {
		return false
	}
	if isModelPath(text) {
		return true
	}
	_, err := s.storedState(ctx, text, at)
	return errors.Is(err, artifact.ErrNotFound)
}

// annotate adds to a store's "not found" what the argument seems to have meant.
func (a *codeArg) annotate(err error) error {
	switch {
	case !errors.Is(err, artifact.ErrNotFound):
	case a.bundle != nil:
		return fmt.Errorf("bundle %s has not been loaded: %w", a.text, err)
	case hasModelExtension(a.text):
		return fmt.Errorf("there is no file %s, and %w", a.text, err)
	}
	return err
}

// open returns the code's function, which lasts until d is closed.
func (a *codeArg) open(ctx context.Context, d *precompile.Dispatcher) (*precompile.Function, error) {
	if a.file != nil {
		return d.OpenLocal(ctx, a.file.hash, a.file.open)
	}
	f, err := d.Open(ctx, a.ref)
	return f, a.annotate(err)
}

func (a *codeArg) close() {
	if a.bundle != nil {
		a.bundle.Close()
	}
	if a.file != nil && a.file.parsed != nil {
		a.file.parsed.Close()
	}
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
	m.hash, err = s.Cache.CodeHash(path, m.compiler.Backend(), func() (artifact.Code, error) {
		if _, err := m.open(); err != nil {
			return artifact.Code{}, err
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
	return keptOpen{m.parsed}, err
}

// keptOpen is a source whose Close does nothing, so that it can be used again.
type keptOpen struct{ precompile.Source }

func (keptOpen) Close() error { return nil }

// Resolve returns the hash of a CODE: a model file, a bundle, a name or a prefix of a hash.
func (s *Session) Resolve(ctx context.Context, text string) (artifact.Digest, error) {
	arg, err := s.resolveArg(ctx, text, 0)
	if err != nil {
		return artifact.Digest{}, err
	}
	defer arg.close()
	if arg.file != nil {
		return arg.file.hash, nil
	}
	code, err := s.Store.Resolve(ctx, arg.ref)
	return code, arg.annotate(err)
}

// State returns what the store holds for a CODE.
func (s *Session) State(ctx context.Context, ref string) (*artifact.State, error) {
	code, err := s.Resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	return s.Store.State(ctx, code)
}

// storedState returns the state of a name or hash at a revision, or with 0 now.
func (s *Session) storedState(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	if at != 0 {
		state, err := s.Store.Timeline(ctx, ref, at)
		if err == nil && state.Code.Hash.IsZero() {
			return nil, fmt.Errorf("code %s: %w", ref, artifact.ErrNotFound)
		}
		return state, err
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		code, err = s.Store.Resolve(ctx, ref)
	}
	if err != nil {
		return nil, err
	}
	return s.Store.State(ctx, code)
}
