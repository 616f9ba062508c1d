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
	Elapsed time.Duration   // computing alone, without the look-up, any compile or any download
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
	rejected             map[artifact.Digest]bool // entries of stored that failed their check; false if they are due another
	outage               error                    // why the store last failed to answer
	outageEnd            time.Time
}

func newFunction(d *Dispatcher, hash artifact.Digest) *Function {
	f := &Function{
		d: d, hash: hash, state: NewExtraState[*program](d.host, nil),
		missLock: make(chan struct{}, 1), stored: new(artifact.State), programs: map[artifact.Digest]*program{},
		rejected: map[artifact.Digest]bool{},
	}
	f.interpreter = newResource(f.OpenSource)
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
	c := &call{Function: f, inputs: inputs, caches: opts.Caches, runOnly: opts.RunOnly || f.d.config.Compiler == nil}
	c.runOnly = c.runOnly || f.Code().Language == artifact.BundleLanguage
	for {
		chosen, err := c.choose(ctx)
		if err != nil {
			c.count(choice{})
			return nil, err
		}
		result, loadErr, err := c.serve(ctx, chosen, opts.RunOptions)
		if loadErr == nil {
			c.count(chosen)
			return result, err
		}
		if chosen.origin == Compiled || !c.withdraw(ctx, chosen.program, loadErr) {
			c.count(choice{})
			return nil, fmt.Errorf("load entry %s: %w", chosen.program.id.Short(), loadErr)
		}
		opts.Allocate = nil // it may have been called for each output already
	}
}

// A call is the state of one Run.
type call struct {
	*Function
	inputs  []artifact.Tensor
	caches  []exec.Cache
	runOnly bool

	lost      []artifact.Digest  // entries that lack a blob in the store
	missCause artifact.MissCause // set once the store's latest entries have missed too
}

// choose decides how to serve the call. [call.serve] must follow.
func (c *call) choose(ctx context.Context) (choice, error) {
	chosen, err := c.lookUp(ctx)
	if chosen.program == nil && err == nil {
		err = c.readCaches()
	}
	if chosen.program == nil && err == nil {
		if cause := checkInputs(c.Code(), c.inputs); cause != nil {
			err = inputError{cause}
		}
	}
	if !settled(chosen, err) {
		return c.miss(ctx)
	}
	return chosen, err
}

// readCaches gives the inputs that caches hold their data, which a compile and the interpreter need.
func (c *call) readCaches() (err error) {
	c.inputs = slices.Clone(c.inputs)
	for _, cache := range c.caches {
		if cache.Input >= 0 && cache.Input < len(c.inputs) && err == nil {
			c.inputs[cache.Input], err = cache.Read(c.inputs[cache.Input])
		}
	}
	return err
}

// serve computes the call as chosen. loadErr says that the chosen program could not
// be loaded, which may show only in the run, since its constants arrive meanwhile.
func (c *call) serve(ctx context.Context, chosen choice, opts exec.RunOptions) (result *Result, loadErr, err error) {
	_, inner := c.state.Enter(ctx) // for the codes that this one calls
	p := chosen.program
	if p == nil {
		result, err = c.interpret(inner, c.inputs, opts.Seed, chosen.reason)
		return result, nil, err
	}
	executable, err := p.acquire(ctx)
	if chosen.origin == Compiled {
		p.release() // held since the compile, so that it stays loaded even if it was not kept
	}
	if err != nil {
		return nil, err, nil
	}
	defer p.release()
	began := time.Now()
	ran, err := executable.Run(inner, c.d.config.Runtime, c.inputs, opts)
	if failed, ok := errors.AsType[fetchError](err); ok {
		p.complete.Store(false)
		return nil, failed, nil
	}
	switch broken := errors.Is(err, exec.ErrAssumption); {
	case broken && c.runOnly:
		return nil, nil, fmt.Errorf("%w the inputs %v, and the call is run-only: %w", ErrMiss, c.inputs, err)
	case broken:
		reason := err.Error()
		if err = c.readCaches(); err == nil {
			result, err = c.interpret(inner, c.inputs, opts.Seed, reason)
		}
		return result, nil, err
	case err != nil:
		return nil, nil, err
	}
	if !p.complete.Load() { // a store on every call would make threads contend
		p.complete.Store(true)
	}
	return &Result{Result: *ran, Origin: chosen.origin, Entry: &p.entry, Elapsed: time.Since(began) - ran.Waited}, nil, nil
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
	case c.rejects(hit, err):
		return c.lookUp(ctx)
	case hit == nil:
		return choice{}, err
	case slices.Contains(c.lost, hit.ID) && !hit.Program.complete.Load():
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
