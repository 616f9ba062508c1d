package ctl

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bundle"
	"github.com/artifactd/artifactd/internal/format/shape"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// LoadOptions say what the load command compiles.
type LoadOptions struct {
	Name     string            // "" for the file's base name
	Shapes   []shape.Shape     // with none, every open axis stays open
	Targets  []artifact.Target // with none, this machine
	Values   []string          // each NAME=FILE
	Depends  []string
	OptLevel int
	Revive   bool // load a bundle even if it has been invalidated
}

// A LoadReport is the result of the load command.
type LoadReport struct {
	Code     artifact.Digest   `json:"code"`
	Name     string            `json:"name"`
	Previous artifact.Digest   `json:"previous,omitzero"` // the code that the name pointed at, if this load repointed it
	Revision artifact.Revision `json:"revision"`
	Entries  []Loaded          `json:"entries"`
	Narrowed []Narrowed        `json:"narrowed,omitempty"`
	// Overridden is the load of the code that serves calls which pass inputs that have defaults.
	Overridden *LoadReport `json:"overridden,omitempty"`
	Inputs     []string    `json:"inputs,omitempty"` // of such a load: those inputs
}

// Narrowed is one reason why an entry serves fewer sizes than the command asked for.
type Narrowed struct {
	Entry artifact.Digest `json:"entry"`
	artifact.Narrowing
}

// A narrowingRecorder keeps the narrowings of each build, by the guards of its entry.
type narrowingRecorder struct {
	precompile.Source
	narrowed map[string][]artifact.Narrowing
}

func (s narrowingRecorder) Compile(ctx context.Context, v artifact.Variant) (*artifact.Build, error) {
	build, err := s.Source.Compile(ctx, v)
	if err == nil && len(build.Narrowed) > 0 {
		s.narrowed[string(build.Entry.Guards)] = build.Narrowed
	}
	return build, err
}

// A Loaded entry is one that the load command published or found there.
type Loaded struct {
	ID         artifact.Digest `json:"id"`
	Target     string          `json:"target"`
	Annotation string          `json:"annotation"`
}

// defaultName returns a file's base name without its extension.
func defaultName(path string) string {
	base := filepath.Base(path)
	return cmp.Or(strings.TrimSuffix(base, filepath.Ext(base)), base)
}

// Load publishes a model file or a bundle, and points a name at it.
func (s *Session) Load(ctx context.Context, path string, opts LoadOptions) (*LoadReport, error) {
	load := s.loadModel
	if info, err := os.Stat(path); err == nil && info.IsDir() || bundle.Is(path) {
		load = s.loadBundle
	}
	before, err := s.Store.Timeline(ctx, artifact.Digest{}.String(), 0) // no code has that hash, so it gives only the revision
	if err != nil {
		return nil, err
	}
	report, err := load(ctx, path, opts)
	if err == nil && report.Revision > before.Revision { // otherwise it changed nothing
		report.Previous = s.replacedBy(ctx, report)
	}
	if err == nil {
		s.WarnIfUntrusted(ctx, report.Name)
	}
	return report, err
}

// replacedBy returns the other code that a load's name pointed at until then, or zero. It asks
// afterwards, for the revision before, since another load may have moved the name during the compile.
func (s *Session) replacedBy(ctx context.Context, report *LoadReport) artifact.Digest {
	state, err := s.Store.Timeline(ctx, report.Name, report.Revision-1)
	if err != nil { // the load itself has succeeded
		s.Printer.Say("cannot tell whether %s was repointed: %v", report.Name, err)
	}
	if err != nil || state.Code.Hash == report.Code {
		return artifact.Digest{}
	}
	return state.Code.Hash
}

// loadModel precompiles a model file, for each shape, value and target.
func (s *Session) loadModel(ctx context.Context, path string, opts LoadOptions) (*LoadReport, error) {
	source, err := s.Compiler(opts.OptLevel).OpenFile(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if len(opts.Shapes) == 0 {
		opts.Shapes = []shape.Shape{{}}
	}
	if len(opts.Targets) == 0 {
		opts.Targets = []artifact.Target{artifact.Host()}
	}
	values, err := readValues(slices.Concat(source.Code().Inputs, source.Defaults()), opts.Values)
	if err != nil {
		return nil, err
	}
	variants, err := variantsOf(ctx, source, source.Defaults(), opts, values)
	if err != nil {
		return nil, err
	}
	// The other code goes first, so that the name moves only if both succeed.
	var overridden *LoadReport
	if names, asked := likelyOverrides(source.Defaults(), values); len(names) > 0 {
		overridden, err = s.loadOverridden(ctx, source, names, opts, values)
		if err != nil && (asked || ctx.Err() != nil) {
			return nil, err
		}
		if err != nil {
			s.Printer.Say("a call that passes %s is not precompiled: %v", strings.Join(names, ", "), err)
		}
	}
	report, err := s.loadSource(ctx, source, cmp.Or(opts.Name, defaultName(path)), opts, variants)
	if err == nil {
		report.Overridden = overridden
	}
	return report, err
}

func (s *Session) loadOverridden(ctx context.Context, model onnxbackend.Source, names []string, opts LoadOptions, values inputValues) (*LoadReport, error) {
	source, err := model.WithInputs(names...)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	others := slices.DeleteFunc(slices.Clone(model.Defaults()), func(p artifact.Param) bool { return slices.Contains(names, p.Name) })
	variants, err := variantsOf(ctx, source, others, opts, values)
	if err != nil {
		return nil, err
	}
	report, err := s.loadSource(ctx, source, "", opts, variants)
	if err == nil {
		report.Inputs = names
	}
	return report, err
}

func (s *Session) loadSource(ctx context.Context, source precompile.Source, name string, opts LoadOptions, variants []artifact.Variant) (_ *LoadReport, err error) {
	load := precompile.LoadOptions{Name: name, Variants: variants}
	load.Depends, err = s.edges(ctx, opts.Depends)
	if err != nil {
		return nil, err
	}
	defer s.Cache.Trim() // the compile adds kernels to it
	recorder := narrowingRecorder{source, map[string][]artifact.Narrowing{}}
	loaded, err := s.Dispatcher(precompile.Config{}).Load(ctx, recorder, load)
	if err != nil {
		return nil, err
	}
	report := &LoadReport{Code: source.Code().Hash, Name: load.Name, Revision: loaded.Revision}
	for _, e := range loaded.Entries {
		report.Entries = append(report.Entries, Loaded{e.ID(), e.Target.String(), e.Annotation})
		for i, n := range recorder.narrowed[string(e.Guards)] {
			if i == 0 {
				s.Printer.Say("entry %s serves only part of %s:", e.ID().Short(), n.Asked)
			}
			s.Printer.Say("  node %q needs %s", n.Node, n.Condition)
			report.Narrowed = append(report.Narrowed, Narrowed{e.ID(), n})
		}
	}
	return report, nil
}
