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

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/workspace"
	"github.com/artifactd/artifactd/precompile"
)

func (s *Session) loadBundle(ctx context.Context, path string, opts LoadOptions) (*LoadReport, error) {
	if len(opts.Shapes)+len(opts.Targets) > 0 {
		return nil, errors.New("a bundle states its own shapes and targets; leave out --shape and --target")
	}
	if len(opts.Values) > 0 {
		return nil, errors.New("a bundle is compiled already; leave out --value")
	}
	b, err := workspace.OpenBundle(path)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	b.Name, b.Depends = cmp.Or(opts.Name, b.Name), append(b.Depends, opts.Depends...)
	return s.publishBundle(ctx, path, b, bundleLoad{revive: opts.Revive, named: opts.Name != ""})
}

func (s *Session) publishBundle(ctx context.Context, path string, b *bundle.Bundle, how bundleLoad) (*LoadReport, error) {
	timeline, err := s.Store.Timeline(ctx, b.Code.Hash.String(), 0)
	if err != nil {
		return nil, err
	}
	depends, err := s.edges(ctx, b.Depends)
	if err != nil {
		return nil, err
	}
	p, err := b.Publication(ctx)
	if err == nil {
		p, err = s.signBundle(b, p, how)
	}
	if err != nil {
		return nil, fmt.Errorf("bundle %s: %w", path, err)
	}
	p.Began, p.Depends = timeline.Revision, artifact.JoinEdges(p.Depends, depends)
	if !how.revive {
		p.Began, err = lastAccepted(&p, b.Origin, timeline)
		if err != nil {
			return nil, revivalError{path, err}
		}
	}
	report := &LoadReport{Code: p.Code.Hash, Name: p.Name, Entries: []Loaded{}}
	s.Printer.Progress("publishing", 0, 0)
	defer s.Printer.Progress("publishing", 1, 1)
	report.Revision, err = s.Store.Publish(ctx, p, b.OpenBlob)
	if errors.Is(err, artifact.Stale) && p.Began < timeline.Revision {
		return nil, revivalError{path, err}
	} else if err != nil {
		return nil, fmt.Errorf("publish %s: %w", path, err)
	}
	for _, e := range p.Entries {
		report.Entries = append(report.Entries, Loaded{e.ID(), e.Target.String(), e.Annotation})
	}
	return report, nil
}

// loadIfBundle publishes a bundle that is run by its path, without a name, if the store lacks
// its code. A code that the store has is left alone, or every run would undo a reset.
func (s *Session) loadIfBundle(ctx context.Context, arg *workspace.CodeArg, call Call) error {
	if arg.Bundle == nil || call.Options.RunOnly || call.Config.Revision != 0 {
		return nil
	}
	if _, err := s.Store.Resolve(ctx, arg.Ref); !errors.Is(err, artifact.ErrNotFound) {
		return nil // the run meets any other error itself, and may not need the store
	}
	if s.Keys.Checks() && !arg.Bundle.IsExport() { // a run does not vouch for it, so not even the linker gets its files
		return fmt.Errorf("%w: bundle %s is not signed; load it with --sign-key", precompile.ErrMiss, arg.Text)
	}
	arg.Bundle.Name = ""
	_, err := s.publishBundle(ctx, arg.Text, arg.Bundle, bundleLoad{})
	if errors.As(err, new(revivalError)) || errors.As(err, new(untrustedError)) {
		return fmt.Errorf("%w: %w", precompile.ErrMiss, err)
	}
	return err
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
	state, err := s.stateToExport(ctx, ref)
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
	err = cmp.Or(err, context.Cause(ctx), f.Sync())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return nil, fmt.Errorf("export to %s: %w", path, err)
	}
	return report, nil
}
