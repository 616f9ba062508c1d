package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/precompile"
)

// IsFile reports whether path exists and is not a folder.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// HasModelExtension reports whether ref ends in .onnx.
func HasModelExtension(ref string) bool { return strings.EqualFold(filepath.Ext(ref), ".onnx") }

// IsModelPath reports whether a CODE is a model file, whatever the store holds.
func IsModelPath(ref string) bool {
	return IsFile(ref) && (HasModelExtension(ref) || strings.ContainsRune(ref, filepath.Separator))
}

// IsBundlePath reports whether a CODE is the path of a bundle. A bare word is a
// name, since a bundle's folder is usually called what the bundle is.
func IsBundlePath(ref string) bool {
	return strings.ContainsAny(ref, "./") && !HasModelExtension(ref) && bundle.Is(ref)
}

// OpenBundle opens the bundle at path.
func OpenBundle(path string) (*bundle.Bundle, error) {
	b, err := bundle.Open(path)
	if err != nil {
		return nil, fmt.Errorf("bundle %s: %w", path, err)
	}
	return b, nil
}

// A CodeArg is a resolved CODE argument: a model file, a bundle, or a name or hash in the store.
type CodeArg struct {
	Text   string // as typed
	Ref    string // what to ask the store for
	File   *ModelFile
	Bundle *bundle.Bundle
}

// ResolveArg decides what a CODE means at a revision, or with 0 now. The caller closes the result.
func (w *Workspace) ResolveArg(ctx context.Context, text string, at artifact.Revision) (*CodeArg, error) {
	if IsBundlePath(text) {
		b, err := OpenBundle(text)
		if err != nil {
			return nil, err
		}
		return &CodeArg{Text: text, Ref: b.Code.Hash.String(), Bundle: b}, nil
	}
	if !w.meansFile(ctx, text, at) {
		return &CodeArg{Text: text, Ref: text}, nil
	}
	file, err := w.hashFile(ctx, text)
	if err != nil {
		return nil, err
	}
	return &CodeArg{Text: text, Ref: file.Hash.String(), File: file}, nil
}

// meansFile reports whether a CODE is a model file. A bare word is one only if the
// store has no such code, so that a stray file cannot hide a name.
func (w *Workspace) meansFile(ctx context.Context, text string, at artifact.Revision) bool {
	if !IsFile(text) {
		return false
	}
	if IsModelPath(text) {
		return true
	}
	_, err := w.StoredState(ctx, text, at)
	return errors.Is(err, artifact.ErrNotFound)
}

// Annotate adds to a store's "not found" what the argument seems to have meant.
func (a *CodeArg) Annotate(err error) error {
	switch {
	case !errors.Is(err, artifact.ErrNotFound):
	case a.Bundle != nil:
		return fmt.Errorf("bundle %s has not been loaded: %w", a.Text, err)
	case a.File == nil && HasModelExtension(a.Text):
		return fmt.Errorf("there is no file %s, and %w", a.Text, err)
	}
	return err
}

// Open returns the code's function, which lasts until d is closed.
func (a *CodeArg) Open(ctx context.Context, d *precompile.Dispatcher) (*precompile.Function, error) {
	if a.File != nil {
		return d.OpenLocal(ctx, a.File.Hash, a.File.Open)
	}
	f, err := d.Open(ctx, a.Ref)
	return f, a.Annotate(err)
}

// Close releases the bundle or the parsed file.
func (a *CodeArg) Close() {
	if a.Bundle != nil {
		a.Bundle.Close()
	}
	if a.File != nil {
		a.File.Forget()
	}
}

// Resolve returns the hash of a CODE: a model file, a bundle, a name or a prefix of a hash.
func (w *Workspace) Resolve(ctx context.Context, text string) (artifact.Digest, error) {
	arg, err := w.ResolveArg(ctx, text, 0)
	if err != nil {
		return artifact.Digest{}, err
	}
	defer arg.Close()
	if arg.File != nil {
		return arg.File.Hash, nil
	}
	code, err := w.Store.Resolve(ctx, arg.Ref)
	return code, arg.Annotate(err)
}

// State returns what the store holds for a CODE.
func (w *Workspace) State(ctx context.Context, ref string) (*artifact.State, error) {
	code, err := w.Resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	return w.Store.State(ctx, code)
}

// StoredState returns the state of a name or hash at a revision, or with 0 now.
func (w *Workspace) StoredState(ctx context.Context, ref string, at artifact.Revision) (*artifact.State, error) {
	if at != 0 {
		state, err := w.Store.Timeline(ctx, ref, at)
		if err == nil && state.Code.Hash.IsZero() {
			return nil, fmt.Errorf("code %s: %w", ref, artifact.ErrNotFound)
		}
		return state, err
	}
	code, err := artifact.ParseDigest(ref)
	if err != nil {
		code, err = w.Store.Resolve(ctx, ref)
	}
	if err != nil {
		return nil, err
	}
	return w.Store.State(ctx, code)
}
