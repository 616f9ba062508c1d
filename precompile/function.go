package precompile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
)

// An Origin says where the code that served a call came from.
type Origin string

// The origins of a [Result].
const (
	Precompiled Origin = "precompiled" // an entry that load put there
	Cached      Origin = "cached"      // an entry compiled after an earlier miss, anywhere
	Compiled    Origin = "compiled"    // an entry that this call compiled
	Interpreted Origin = "interpreted" // no entry
)

// RunOptions are the choices for one call.
type RunOptions struct {
	exec.RunOptions
	RunOnly bool // never compile: a miss is an error that matches [ErrMiss]
}

// A Result is what a call produced, and how.
type Result struct {
	exec.Result
	Origin  Origin
	Entry   *artifact.Entry // nil if interpreted
	Reason  string          // why it was interpreted
	Elapsed time.Duration   // computing alone, without the look-up or any compile
}

// A Function is one code with its entries in memory. It is safe for concurrent use.
type Function struct {
	d     *Dispatcher
	hash  artifact.Digest
	state *ExtraState[*program]
	users int // opens not yet closed; guarded by d.mu

	code        atomic.Pointer[artifact.Code]
	local       atomic.Pointer[func() (Source, error)]
	closed      atomic.Bool
	used        atomic.Bool // it is queued in the dispatcher's tally.used
	interpreter *resource[Source]

	missLock   chan struct{} // held while a miss is handled; guards noCompiler
	noCompiler error

	mu                   sync.Mutex      // guards the rest, and orders changes to state; see freshness.go
	stored               *artifact.State // the newest read
	readBegan, readEnded moment          // of that read
	localsDropped        moment
	programs             map[artifact.Digest]*program
	outage               error // why the store last failed to answer
	outageEnd            time.Time
}

func newFunction(d *Dispatcher, hash artifact.Digest) *Function {
	f := &Function{
		d: d, hash: hash, state: NewExtraState[*program](d.host, nil),
		missLock: make(chan struct{}, 1), stored: new(artifact.State), programs: map[artifact.Digest]*program{},
	}
	f.interpreter = newResource(f.openSource)
	return f
}

// Code describes what the function computes.
func (f *Function) Code() artifact.Code { return *f.code.Load() }

// Run computes the outputs for inputs, given in the code's order. A call that
// has found its entry finishes with it, whatever is reset or invalidated meanwhile.
func (f *Function) Run(ctx context.Context, inputs []artifact.Tensor, opts RunOptions) (*Result, error) {
	if f.closed.Load() {
		return nil, fmt.Errorf("the function is %w", exec.ErrClosed)
	}
	c := &call{Function: f, inputs: inputs, runOnly: opts.RunOnly || f.d.config.Compiler == nil}
	c.runOnly = c.runOnly || f.Code().Language == artifact.BundleLanguage
	chosen, executable, err := c.choose(ctx)
	defer c.count(chosen)
	if err != nil {
		return nil, err
	}
	_, ctx = f.state.Enter(ctx) // for the codes that this one calls
	if chosen.program == nil {
		return f.interpret(ctx, inputs, opts.Seed, chosen.reason)
	}
	defer chosen.program.release()
	began := time.Now()
	result, err := executable.Run(ctx, f.d.config.Runtime, inputs, opts.RunOptions)
	if err != nil {
		return nil, err
	}
	return &Result{Result: *result, Origin: chosen.origin, Entry: &chosen.program.entry, Elapsed: time.Since(began)}, nil
}

// A call is the state of one Run.
type call struct {
	*Function
	inputs  []artifact.Tensor
	runOnly bool

	lost      []artifact.Digest  // entries that lack a blob in the store
	missCause artifact.MissCause // set once the store's latest entries have missed too
}

// choose decides how to serve the call. The caller must release a chosen program.
func (c *call) choose(ctx context.Context) (choice, Executable, error) {
	for {
		chosen, err := c.lookUp(ctx)
		if chosen.program == nil && err == nil {
			err = checkInputs(c.Code(), c.inputs)
		}
		if !settled(chosen, err) {
			chosen, err = c.miss(ctx)
		}
		p := chosen.program
		if p == nil || err != nil {
			return chosen, nil, err
		}
		executable, err := p.acquire(ctx)
		if chosen.origin == Compiled {
			p.release() // held since the compile, so that it stays loaded even if it was not kept
		}
		if err == nil {
			return chosen, executable, nil
		}
		if !c.withdraw(ctx, p, err) {
			return choice{}, nil, fmt.Errorf("load entry %s: %w", p.id.Short(), err)
		}
	}
}

// A choice is how to serve a call. The zero choice is a miss.
type choice struct {
	origin  Origin
	program *program
	reason  string
}

// settled reports whether a step has ended the search, with a choice or an error.
func settled(c choice, err error) bool { return c.origin != "" || err != nil }

func interpretBecause(format string, args ...any) choice {
	return choice{origin: Interpreted, reason: fmt.Sprintf(format, args...)}
}

func (c *call) lookUp(ctx context.Context) (choice, error) {
	switch action, _ := c.state.Enter(ctx); action {
	case artifact.Skip:
		return interpretBecause("its strategy is skip"), nil
	case artifact.RunOnly:
		c.runOnly = true
	}
	hit, err := c.state.Lookup(&guard.Frame{Inputs: c.inputs}, Query{Backend: c.d.backend, RunOnly: c.runOnly})
	switch {
	case hit == nil:
		return choice{}, err
	case slices.Contains(c.lost, hit.ID) && !hit.Program.isOpen():
		c.discard(hit.Program) // until the next hydration, when its blobs may be back
		return c.lookUp(ctx)
	case hit.Program.entry.Kind == artifact.Precompiled:
		return choice{origin: Precompiled, program: hit.Program}, nil
	}
	return choice{origin: Cached, program: hit.Program}, nil
}

// withdraw excludes a program that failed to load. It returns false if the call must fail instead.
func (c *call) withdraw(ctx context.Context, p *program, cause error) bool {
	switch {
	case errors.Is(cause, artifact.ErrNotFound):
		// This is no fault if the entry was evicted since it was hydrated.
		stillValid := func(r artifact.Record) bool { return r.Published == p.published && r.ID() == p.id }
		if c.hydrate(ctx) == nil && slices.ContainsFunc(c.lastState().Entries, stillValid) {
			c.d.config.Log.Warn("skipped the damaged entry "+p.id.Short()+"; if this repeats, reset --all the code and load it again", "cause", cause)
		}
		c.lost = append(c.lost, p.id)
	case errors.Is(cause, artifact.ErrUnavailable) && c.local.Load() != nil && !c.runOnly:
		c.goOffline(cause)
		c.discard(p)
	default:
		return false
	}
	return true
}

func (f *Function) interpret(ctx context.Context, inputs []artifact.Tensor, seed uint64, reason string) (*Result, error) {
	source, err := f.interpreter.acquire(ctx)
	if err != nil {
		return nil, fmt.Errorf("interpret, since %s: %w", reason, err)
	}
	defer f.interpreter.release()
	began := time.Now()
	outputs, err := source.Interpret(ctx, inputs, seed)
	if err != nil {
		return nil, err
	}
	return &Result{Result: exec.Result{Outputs: outputs}, Origin: Interpreted, Reason: reason, Elapsed: time.Since(began)}, nil
}

// Close undoes one Open. The last Close unloads the function's programs, each once
// the calls that use it have ended. Opening the code again then makes a new function.
func (f *Function) Close() { f.release(false) }

// release removes one user, or all of them, and closes the function if none is left.
func (f *Function) release(all bool) {
	f.d.mu.Lock()
	f.users--
	last := (all || f.users == 0) && !f.closed.Swap(true)
	if last {
		delete(f.d.functions, f.hash)
	}
	f.d.mu.Unlock()
	if last {
		f.locked(f.dropAll)
		f.interpreter.retire()
	}
}
