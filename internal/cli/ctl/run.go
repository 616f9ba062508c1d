package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/cli/tensorview"
	"github.com/artifactd/artifactd/precompile"
)

// A Call is a CODE and what to call it with.
type Call struct {
	Code    string
	Inputs  []string          // each [NAME=]FILE
	Config  precompile.Config // the session fills in the store, cache and compiler
	Options precompile.RunOptions
}

// withFunction hydrates the call's code for the time of use.
func (s *Session) withFunction(ctx context.Context, call Call, use func(*precompile.Function) error) error {
	call.Config.Compiler = s.compiler(compiler.DefaultOptLevel)
	d := s.dispatcher(call.Config)
	defer d.Close()
	var file *modelFile
	defer func() { file.close() }()
	f, err := either(call.Code, func(ref string) (*precompile.Function, error) {
		return d.Open(ctx, ref)
	}, func(path string) (f *precompile.Function, err error) {
		if file, err = s.modelFile(path); err != nil {
			return nil, err
		}
		return d.OpenLocal(ctx, file.hash, file.open)
	})
	if err != nil {
		return err
	}
	return use(f)
}

// RunOptions say how to repeat a call, and where its outputs go.
type RunOptions struct {
	Threads int
	Repeat  int
	Output  string // a folder; "" for none
}

func (opts RunOptions) makeFolder() error {
	if opts.Output == "" {
		return nil
	}
	if err := os.MkdirAll(opts.Output, 0o777); err != nil {
		return fmt.Errorf("make the output folder: %w", err)
	}
	return nil
}

// A RunReport is the result of the run command.
type RunReport struct {
	Code       artifact.Digest   `json:"code"`
	Source     precompile.Origin `json:"source"`
	Reason     string            `json:"reason,omitempty"` // why it was interpreted
	Entry      artifact.Digest   `json:"entry,omitzero"`
	Compiles   int               `json:"compiles"`
	ArenaBytes int64             `json:"arena_bytes"`
	FirstMS    float64           `json:"first_ms"` // to the first result, with hydration and any compile
	MinMS      float64           `json:"min_ms"`   // of computing alone
	MedianMS   float64           `json:"median_ms"`
	Outputs    []Output          `json:"outputs"`
	Profile    *Profile          `json:"profile,omitempty"`

	Last *precompile.Result `json:"-"`
}

// An Output describes one output of a run.
type Output struct {
	Name  string         `json:"name"`
	DType artifact.DType `json:"dtype"`
	Shape []int64        `json:"shape"`
	File  string         `json:"file,omitempty"`
	tensorview.View
}

// Run makes a call one or more times.
func (s *Session) Run(ctx context.Context, call Call, opts RunOptions) (*RunReport, error) {
	began := time.Now()
	if err := opts.makeFolder(); err != nil {
		return nil, err
	}
	call.Config.Runtime = exec.NewRuntime(opts.Threads)
	defer call.Config.Runtime.Close()
	if err := s.loadIfBundle(ctx, call); err != nil {
		return nil, err
	}
	defer s.isolateBundles(ctx, &call.Config, opts.Threads)()
	report := new(RunReport)
	err := s.withFunction(ctx, call, func(f *precompile.Function) error {
		inputs, err := readInputs(f.Code().Inputs, call.Inputs)
		if err != nil {
			return err
		}
		err = report.measure(began, opts.Repeat, s.Printer.Progress, func() (*precompile.Result, error) {
			call.Options.Allocate = report.reuseOutputs()
			return f.Run(ctx, inputs, call.Options)
		})
		if err != nil {
			return err
		}
		return report.describe(f.Code(), opts.Output)
	})
	if errors.Is(err, precompile.ErrMiss) {
		err = fmt.Errorf("%w; artifactctl explain says why", err)
	}
	return report, err
}

// measure calls run repeat times, and records how it went.
func (r *RunReport) measure(began time.Time, repeat int, progress func(string, int64, int64), run func() (*precompile.Result, error)) (err error) {
	var times []float64
	for i := range max(repeat, 1) {
		if r.Last, err = run(); err != nil {
			return err
		}
		if i == 0 {
			r.FirstMS, r.Source, r.Reason = milliseconds(time.Since(began)), r.Last.Origin, r.Last.Reason
		}
		if r.Last.Origin == precompile.Compiled {
			r.Compiles++
		}
		times = append(times, milliseconds(r.Last.Elapsed))
		progress("running", int64(i+1), int64(repeat))
	}
	slices.Sort(times)
	r.MinMS, r.MedianMS = times[0], (times[(len(times)-1)/2]+times[len(times)/2])/2
	return nil
}

// describe records the last result's outputs, and writes them to a folder unless that is "".
func (r *RunReport) describe(code artifact.Code, folder string) (err error) {
	r.Code, r.ArenaBytes, r.Outputs = code.Hash, r.Last.ArenaBytes, []Output{}
	if r.Last.Entry != nil {
		r.Entry = r.Last.Entry.ID()
	}
	if len(r.Last.Outputs) != len(code.Outputs) {
		return fmt.Errorf("the code declares %d outputs, and its entry gave %d", len(code.Outputs), len(r.Last.Outputs))
	}
	files := make([]string, len(r.Last.Outputs))
	if folder != "" {
		if files, err = writeOutputs(folder, r.Last.Outputs); err != nil {
			return err
		}
	}
	for i, t := range r.Last.Outputs {
		r.Outputs = append(r.Outputs, Output{code.Outputs[i].Name, t.DType, append([]int64{}, t.Shape...), files[i], tensorview.Of(t)})
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// An Explanation is the result of the explain command.
type Explanation struct {
	Code    artifact.Digest      `json:"code"`
	Hit     artifact.Digest      `json:"hit,omitzero"` // the entry that would run
	Entries []precompile.Verdict `json:"entries"`

	Inputs []artifact.Param `json:"-"`
}

// Explain says why each entry of a code would or would not serve a call.
func (s *Session) Explain(ctx context.Context, call Call) (*Explanation, error) {
	e := new(Explanation)
	err := s.withFunction(ctx, call, func(f *precompile.Function) (err error) {
		e.Code, e.Inputs = f.Code().Hash, f.Code().Inputs
		var inputs []artifact.Tensor
		if len(call.Inputs) > 0 || len(e.Inputs) == 0 {
			if inputs, err = readInputs(e.Inputs, call.Inputs); err != nil {
				return err
			}
		}
		e.Entries, err = f.Explain(ctx, inputs, call.Options)
		return err
	})
	if i := slices.IndexFunc(e.Entries, func(v precompile.Verdict) bool { return v.Hit }); i >= 0 {
		e.Hit = e.Entries[i].Entry
	}
	return e, err
}
