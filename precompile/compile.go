package precompile

import (
	"bytes"
	"cmp"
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

// miss serves a call that no hydrated entry matches. It reads the code's state once before it decides.
// A call that expects to compile delays that read until it holds the lease, when no other worker can publish.
func (c *call) miss(ctx context.Context) (choice, error) {
	// A run-only call must not queue behind another call's compile.
	if !c.runOnly {
		if err := lock(ctx, c.missLock); err != nil {
			return choice{}, err
		}
		defer func() { <-c.missLock }()
	}
	if chosen, err := c.lookUp(ctx); settled(chosen, err) { // the call ahead may have compiled it
		return chosen, err
	}
	if mayCompile := !settled(c.withoutCompiling()); !mayCompile || !c.canPublish() {
		if chosen, err := c.lookUpLatest(ctx); settled(chosen, err) {
			return chosen, err
		}
	}
	if !c.canPublish() {
		return c.compileAlone(ctx, nil)
	}
	return c.compileUnderLease(ctx)
}

func (c *call) canPublish() bool {
	return c.d.config.Revision == 0 && c.offline() == nil && c.d.keys.SharesCompiles()
}

// lookUpLatest reads the store and looks up again. It misses only if the call should compile.
func (c *call) lookUpLatest(ctx context.Context) (choice, error) {
	if c.offline() == nil {
		if err := c.hydrate(ctx); errors.Is(err, artifact.ErrUnavailable) {
			c.goOffline(err)
		} else if err != nil {
			return choice{}, err
		}
	}
	if chosen, err := c.lookUp(ctx); settled(chosen, err) {
		return chosen, err
	}
	c.missCause = c.whyMissed()
	return c.withoutCompiling()
}

// withoutCompiling returns an error or the interpreter if the call may not compile, and otherwise the zero choice.
func (c *call) withoutCompiling() (choice, error) {
	switch limit := c.d.config.RecompileLimit; {
	case c.runOnly && c.offline() != nil && !c.d.config.AllowStale:
		return choice{}, c.offline() // whether an entry matches is unknown
	case c.runOnly && c.d.keys.Checks():
		return choice{}, fmt.Errorf("%w the inputs %v among those that a trusted key has signed, and the call is run-only", ErrMiss, c.inputs)
	case c.runOnly:
		return choice{}, fmt.Errorf("%w the inputs %v, and the call is run-only", ErrMiss, c.inputs)
	case c.lastState().Code.Hash.IsZero() && c.local.Load() == nil: // compiling from the cached source would bring it back
		return choice{}, artifact.Refuse(artifact.NotFound, "code %s is no longer in the store", c.hash.Short())
	case len(c.Code().Source) == 0:
		return choice{}, fmt.Errorf("no entry matches %v, and the code has no source to compile", c.inputs)
	case c.state.Compiles(c.d.backend) >= limit:
		return interpretBecause("it has reached the recompile limit of %d", limit), nil
	case c.noCompiler != nil:
		return interpretBecause("%v", c.noCompiler), nil
	}
	return choice{}, nil
}

// compileAlone compiles without a lease, and does not publish. claimErr is why a claim failed, if one did.
func (c *call) compileAlone(ctx context.Context, claimErr error) (choice, error) {
	outage := c.offline()
	if outage != nil && c.local.Load() == nil && !c.d.config.AllowStale {
		return choice{}, outage
	}
	if cause := cmp.Or(outage, claimErr); cause != nil {
		c.d.config.Log.Warn("compiling alone, for this process only", "cause", cause)
	}
	return c.compile(ctx, nil)
}

// compile builds an entry for the call. Given the store's answer to a claim, it also publishes it.
func (c *call) compile(ctx context.Context, lease *artifact.Lease) (choice, error) {
	began, stored := c.d.now(), c.lastState()
	source, localSource, err := c.openSource(ctx)
	if err != nil {
		return choice{}, err
	}
	defer source.Close()
	variant := artifact.Variant{Inputs: c.inputs, Target: c.d.host}
	seen := artifact.FrameOf(variant)
	variant.Dynamic = openAxes(c.state.Observe(stored.Frame.Merge(seen)), c.inputs)
	build, err := timedCompile(ctx, source, variant)
	if err != nil && variant.Dynamic != nil && !errors.Is(err, ErrNoCompiler) && ctx.Err() == nil {
		cause := err
		variant.Dynamic = nil
		build, err = timedCompile(ctx, source, variant)
		if err == nil {
			c.d.config.Log.Warn("compiled for these sizes only", "cause", cause)
		}
	}
	if errors.Is(err, ErrNoCompiler) {
		c.noCompiler = err
		return interpretBecause("%v", err), nil
	}
	if err != nil {
		return choice{}, blameInputs(c.Code(), c.inputs, &compileError{err})
	}
	build.Entry.Kind = artifact.JIT

	p, err := c.loadBuild(ctx, build)
	if err != nil {
		return choice{}, err
	}
	if lease != nil {
		_, err = c.d.config.Store.Publish(ctx, c.d.signCompile(artifact.Publication{
			Code: source.Code(), Entries: []artifact.Entry{build.Entry}, Began: max(lease.Revision, stored.Revision), Frame: seen,
		}, localSource), blobOpener(source, build.Blobs))
	}
	published := lease != nil && err == nil
	if published {
		_ = c.hydrate(ctx) // later calls get the entry only once a state lists it
	} else if err != nil {
		c.d.config.Log.Warn("compiled, but could not publish", "cause", err)
	}
	if errors.Is(err, artifact.Stale) {
		p.retire()
	} else {
		// The stored copy is of no use to a worker that does not trust its own key.
		c.keep(p, began, published && (!c.d.keys.Checks() || c.d.keys.Trusts(c.d.keys.Public())))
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

// loadBuild checks that a build accepts the call and loads it, so that a bad one
// is never published. The caller must release the program.
func (c *call) loadBuild(ctx context.Context, build *artifact.Build) (*program, error) {
	p := &program{entry: build.Entry, id: build.Entry.ID()}
	guards, err := parseEntry(&p.entry, c.hash)
	if err != nil {
		return nil, fmt.Errorf("the compiler gave an invalid entry: %w", err)
	}
	if failures, err := guards.Explain(&guard.Frame{Inputs: c.inputs}); len(failures) > 0 || err != nil {
		return nil, errors.Join(fmt.Errorf("the compiler gave an entry that refuses its own inputs: %v", failures), err)
	}
	p.resource = c.d.executable(&p.entry, build.Blobs)
	p.complete.Store(true)
	p.trusted.Store(true)
	if _, err := p.acquire(ctx); err != nil {
		return nil, fmt.Errorf("load the compiled entry: %w", err)
	}
	return p, nil
}

// timedCompile compiles, and records in the entry how long that took.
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
