package ctl

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/worker/isolate"
	"github.com/artifactd/artifactd/precompile"
)

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// isBundlePath reports whether a CODE is the path of a bundle. A bare word is a
// name, since a bundle's folder is usually called what the bundle is.
func isBundlePath(ref string) bool {
	return strings.ContainsAny(ref, "./") && !hasModelExtension(ref) && bundle.Is(ref)
}

// storedBundle finds a bundle's code in the store.
func storedBundle[T any](path string, stored func(string) (T, error)) (result T, err error) {
	b, err := bundle.Open(path)
	if err != nil {
		return result, fmt.Errorf("bundle %s: %w", path, err)
	}
	defer b.Close()
	if result, err = stored(b.Code.Hash.String()); errors.Is(err, artifact.ErrNotFound) {
		err = fmt.Errorf("bundle %s has not been loaded: %w", path, err)
	}
	return result, err
}

func (s *Session) loadBundle(ctx context.Context, path string, opts LoadOptions) (*LoadReport, error) {
	if len(opts.Shapes)+len(opts.Targets) > 0 {
		return nil, errors.New("a bundle states its own shapes and targets; leave out --shape and --target")
	}
	b, err := bundle.Open(path)
	if err != nil {
		return nil, fmt.Errorf("bundle %s: %w", path, err)
	}
	defer b.Close()
	b.Name, b.Depends = cmp.Or(opts.Name, b.Name), append(b.Depends, opts.Depends...)
	return s.publishBundle(ctx, path, b, opts.Revive)
}

func (s *Session) publishBundle(ctx context.Context, path string, b *bundle.Bundle, revive bool) (*LoadReport, error) {
	world, err := s.Store.Timeline(ctx, b.Code.Hash.String(), 0)
	if err != nil {
		return nil, err
	}
	depends, err := s.edges(ctx, b.Depends)
	if err != nil {
		return nil, err
	}
	p, err := b.Publication(ctx)
	if err != nil {
		return nil, fmt.Errorf("bundle %s: %w", path, err)
	}
	p.Began, p.Depends = world.Revision, artifact.JoinEdges(p.Depends, depends)
	if !revive {
		if p.Began, err = lastTrusted(&p, b.Origin, world); err != nil {
			return nil, revivalError{path, err}
		}
	}
	report := &LoadReport{Code: p.Code.Hash, Name: p.Name, Entries: []Loaded{}}
	s.Printer.Progress("publishing", 0, 0)
	defer s.Printer.Progress("publishing", 1, 1)
	if report.Revision, err = s.Store.Publish(ctx, p, b.OpenBlob); errors.Is(err, artifact.Stale) && p.Began < world.Revision {
		return nil, revivalError{path, err}
	} else if err != nil {
		return nil, fmt.Errorf("publish %s: %w", path, err)
	}
	for _, e := range p.Entries {
		report.Entries = append(report.Entries, Loaded{e.ID(), e.Target.String(), e.Annotation})
	}
	return report, nil
}

// loadIfBundle lets a bundle run by its path with no load first, as a model file
// does. It points no name at it. A code that the store has is left alone, or any run
// would hand the fleet again the very libraries that were reset or invalidated.
func (s *Session) loadIfBundle(ctx context.Context, call Call) error {
	if !isBundlePath(call.Code) || call.Options.RunOnly || call.Config.Revision != 0 {
		return nil
	}
	b, err := bundle.Open(call.Code)
	if err != nil {
		return fmt.Errorf("bundle %s: %w", call.Code, err)
	}
	defer b.Close()
	if _, err := s.Store.Resolve(ctx, b.Code.Hash.String()); errors.Is(err, artifact.ErrNotFound) {
		b.Name = ""
		if _, err = s.publishBundle(ctx, call.Code, b, false); errors.As(err, new(revivalError)) {
			return fmt.Errorf("%w: %w", precompile.ErrMiss, err)
		}
		return err
	}
	return nil // the run meets any other error itself, and may get by without the store
}

// isolateBundles runs kernels that came in a bundle in a child process, so that a
// crash is a message and not a traceback. Our compiler's kernels stay in this
// one, which is quicker to start.
func (s *Session) isolateBundles(ctx context.Context, config *precompile.Config, threads int) (stop func()) {
	supervisor := isolate.New(isolate.Config{Threads: threads, Output: os.Stderr})
	config.Loader = func(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
		if entry.Backend == bundle.Backend {
			return supervisor.Load(entry, open)
		}
		return exec.Load(entry, open)
	}
	unwatch := context.AfterFunc(ctx, supervisor.Close)
	return func() {
		unwatch()
		supervisor.Close()
	}
}

// An ExportReport is the result of the export command.
type ExportReport struct {
	Code    artifact.Digest `json:"code"`
	Name    string          `json:"name,omitempty"`
	File    string          `json:"file"`
	Entries int             `json:"entries"`
	Bytes   int64           `json:"bytes"`
}

// Export writes a code and its entries as a bundle. The file appears whole or not at all.
func (s *Session) Export(ctx context.Context, ref, path string) (*ExportReport, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s exists and is not a regular file", path)
	}
	state, err := s.State(ctx, ref)
	if err != nil {
		return nil, err
	}
	report := &ExportReport{Code: state.Code.Hash, File: path}
	if len(state.Names) > 0 {
		report.Name = state.Names[max(slices.Index(state.Names, ref), 0)]
	}
	f, err := os.Create(filepath.Join(filepath.Dir(path), ".export-"+rand.Text()))
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	defer f.Close()
	s.Printer.Progress("exporting", 0, 0)
	defer s.Printer.Progress("exporting", 1, 1)
	report.Entries, err = bundle.Export(f, report.Name, state, func(blob artifact.Blob) (io.ReadCloser, error) {
		return s.Store.OpenBlob(ctx, blob)
	})
	if err == nil {
		report.Bytes, err = f.Seek(0, io.SeekCurrent)
	}
	if err = cmp.Or(err, context.Cause(ctx), f.Sync()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return nil, fmt.Errorf("export to %s: %w", path, err)
	}
	return report, nil
}
