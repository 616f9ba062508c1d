package precompile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

// maxOpenSize is the largest size that an axis left open after a miss may take.
const maxOpenSize = 1 << 31

// miss finds a way to serve a call that no hydrated entry matches.
func (c *call) miss(ctx context.Context) (choice, error) {
	if err := checkInputs(c.Code(), c.inputs); err != nil {
		return choice{}, err
	}
	// A run-only call must not queue behind another call's compile.
	if !c.runOnly {
		if err := lock(ctx, c.missing); err != nil {
			return choice{}, err
		}
		defer func() { <-c.missing }()
	}
	if chosen, err := c.avoidCompiling(ctx); !chosen.missed() || err != nil {
		return chosen, err
	}
	if c.d.config.Revision != 0 || c.offline() != nil {
		return c.compileAlone(ctx)
	}
	return c.compileUnderLease(ctx)
}

// avoidCompiling looks up again with the store's latest entries, and then for
// a reason not to compile. It misses if there is none.
func (c *call) avoidCompiling(ctx context.Context) (choice, error) {
	if c.offline() == nil {
		if err := c.hydrate(ctx); errors.Is(err, artifact.ErrUnavailable) {
			c.goOffline(err)
		} else if err != nil {
			return choice{}, err
		}
	}
	chosen, err := c.lookUp(ctx)
	if chosen.missed() && err == nil {
		c.missCause = c.whyMissed()
	}
	switch limit := c.d.config.RecompileLimit; {
	case !chosen.missed() || err != nil:
		return chosen, err
	case c.runOnly && c.offline() != nil && !c.d.config.AllowStale:
		return choice{}, c.offline() // whether an entry matches is unknown
	case c.runOnly:
		return choice{}, fmt.Errorf("%w the inputs %v, and the call is run-only", ErrMiss, c.inputs)
	case len(c.Code().Source) == 0:
		return choice{}, fmt.Errorf("no entry matches %v, and the code has no source to compile", c.inputs)
	case c.state.Compiles(c.d.backend) >= limit:
		return interpretBecause("it has reached the recompile limit of %d", limit), nil
	case c.noCompiler != nil:
		return interpretBecause("%v", c.noCompiler), nil
	}
	return choice{}, nil
}

func (c *call) compileAlone(ctx context.Context) (choice, error) {
	outage := c.offline()
	if outage != nil && c.local.Load() == nil && !c.d.config.AllowStale {
		return choice{}, outage
	}
	if outage != nil {
		c.d.config.Log.Warn("compiling alone, for this process only", "cause", outage)
	}
	return c.compile(ctx, c.world().Revision, false)
}

// compile builds an entry for the call, in the world of revision began.
func (c *call) compile(ctx context.Context, began artifact.Revision, publish bool) (choice, error) {
	world, started := c.world(), c.d.now()
	source, err := c.openSource(ctx)
	if err != nil {
		return choice{}, err
	}
	defer source.Close()
	variant := artifact.Variant{Inputs: c.inputs, Target: c.d.host}
	seen := artifact.FrameOf(variant)
	variant.Dynamic = openAxes(c.state.Observe(world.Frame.Merge(seen)), c.inputs)
	build, err := timedCompile(ctx, source, variant)
	if cause := err; err != nil && variant.Dynamic != nil && !errors.Is(err, ErrNoCompiler) && ctx.Err() == nil {
		variant.Dynamic = nil
		if build, err = timedCompile(ctx, source, variant); err == nil {
			c.d.config.Log.Warn("compiled for these sizes only", "cause", cause)
		}
	}
	if errors.Is(err, ErrNoCompiler) {
		c.noCompiler = err
		return interpretBecause("%v", err), nil
	}
	if err != nil {
		return choice{}, &compileError{err}
	}
	build.Entry.Kind = artifact.JIT

	p, err := c.prove(ctx, build)
	if err != nil {
		return choice{}, err
	}
	if p.began, p.started = began, started; publish {
		publication := artifact.Publication{Code: source.Code(), Entries: []artifact.Entry{build.Entry}, Began: began, Frame: seen}
		if _, err = c.d.config.Store.Publish(ctx, publication, blobOpener(source, build.Blobs)); err != nil {
			c.d.config.Log.Warn("compiled, but could not publish", "cause", err)
		} else {
			p.accepted = c.d.now()
		}
	}
	c.keep(p, errors.Is(err, artifact.Stale))
	if publish && err == nil {
		_ = c.hydrate(ctx) // for later calls; this one has its program
	}
	return choice{origin: Compiled, program: p}, nil
}

// A compileError is the compiler's own failure, which another worker would meet too.
type compileError struct{ error }

func (e *compileError) Unwrap() error { return e.error }

// openAxes lists the axes of inputs that have had more than one size.
func openAxes(frame artifact.FrameState, inputs []artifact.Tensor) []artifact.Range {
	var open []artifact.Range
	for i, input := range inputs {
		for axis, seen := range frame.Sizes(i, len(input.Shape)) {
			if size := input.Shape[axis]; seen == artifact.Varies {
				open = append(open, artifact.Range{Input: i, Axis: axis, Min: min(size, 1), Max: max(size, maxOpenSize)})
			}
		}
	}
	return open
}

// prove checks that a build accepts the call and loads, before the fleet
// gets it. The program comes acquired.
func (c *call) prove(ctx context.Context, build *artifact.Build) (*program, error) {
	p := &program{entry: build.Entry, id: build.Entry.ID()}
	guards, err := parseEntry(&p.entry, c.hash)
	if err != nil {
		return nil, fmt.Errorf("the compiler gave an invalid entry: %w", err)
	}
	if failures, err := guards.Explain(&guard.Frame{Inputs: c.inputs}); len(failures) > 0 || err != nil {
		return nil, errors.Join(fmt.Errorf("the compiler gave an entry that refuses its own inputs: %v", failures), err)
	}
	built := build.Blobs
	p.resource = newResource(func(ctx context.Context) (Executable, error) {
		defer func() { built = nil }() // from here on the blobs are mapped from the cache
		return c.d.load(ctx, &p.entry, built)
	})
	if _, err := p.acquire(ctx); err != nil {
		return nil, fmt.Errorf("load the compiled entry: %w", err)
	}
	return p, nil
}

// keep adds an entry compiled here to the ExtraState, unless it is out of date
// or the store's copy is already there. Either way it can serve its own call.
func (f *Function) keep(p *program, stale bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if stale || !f.trusts(p) || f.programs[p.id] != nil {
		p.retire()
	} else {
		f.admit(p)
	}
}

// timedCompile notes in the entry what each later hit saves.
func timedCompile(ctx context.Context, source Source, variant artifact.Variant) (*artifact.Build, error) {
	began := time.Now()
	build, err := source.Compile(ctx, variant)
	if err == nil {
		build.Entry.CompileSeconds = float64(time.Since(began).Milliseconds()) / 1000
	}
	return build, err
}

func blobOpener(source Source, built map[artifact.Digest][]byte) artifact.BlobOpener {
	return func(blob artifact.Blob) (io.ReadCloser, error) {
		if data, ok := built[blob.Digest]; ok {
			return io.NopCloser(bytes.NewReader(data)), nil
		}
		return source.OpenBlob(blob)
	}
}
