package precompile_test

import (
	"context"
	"errors"
	"iter"
	"os"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/precompile"
)

// These tests look for ways in which an entry could be served after its invalidation.

// A hooked store lets a test act between the store's answer and the worker's use of it.
type hooked struct {
	precompile.Store
	afterState, afterPublish func() // each runs once
}

func once(hook *func()) {
	if run := *hook; run != nil {
		*hook = nil
		run()
	}
}

func (h *hooked) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	defer once(&h.afterState)
	return h.Store.State(ctx, code)
}

func (h *hooked) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	defer once(&h.afterPublish)
	return h.Store.Publish(ctx, p, open)
}

func (h *hooked) wrap(c *precompile.Config) { h.Store, c.Store = c.Store, h }

// readOnly is a store as a token that may only read sees it.
type readOnly struct{ precompile.Store }

func (readOnly) Claim(context.Context, artifact.Claim) (artifact.Lease, error) {
	return artifact.Lease{}, artifact.Forbidden
}

// A feed is a watch whose events a test sends by hand.
type feed chan artifact.Event

func (events feed) Watch(ctx context.Context, _ artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return func(yield func(artifact.Event, error) bool) {
		for {
			select {
			case event := <-events:
				if !yield(event, nil) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

// follow returns a function that tells d of an event at a store's latest revision,
// and returns once d has dealt with it.
func (f *fleet) follow(d *precompile.Dispatcher) func(*embedded.Store, artifact.EventKind) {
	events := make(feed)
	var wg sync.WaitGroup
	wg.Go(func() { _ = d.Watch(f.t.Context(), events, nil) })
	f.t.Cleanup(wg.Wait)
	tell := func(store *embedded.Store, kind artifact.EventKind) {
		status := must(store.Status(f.t.Context()))
		now := artifact.Cursor{History: status.History, Revision: status.Revision}
		events <- artifact.Event{Cursor: now, Kind: kind, Code: f.source().Code().Hash}
		events <- artifact.Event{Cursor: now, Kind: artifact.EventProgress}
		events <- artifact.Event{Cursor: now, Kind: artifact.EventProgress}
	}
	tell(f.store, artifact.EventProgress)
	return tell
}

func (f *fleet) resetAll() {
	_, _, err := f.store.Reset(f.t.Context(), f.source().Code().Hash, true)
	check(err)
}

func TestAStoreThatWasCopiedBackReplacesEveryEntry(t *testing.T) {
	f, dir := newFleet(t), t.TempDir()
	f.load(nil)
	check(os.CopyFS(dir, os.DirFS(f.dir)))
	f.load(nil, variant(1, 1))
	store := &link{f.store, &f.down}
	d := f.worker(func(c *precompile.Config) { c.Store = store })
	worker, tell := must(d.Open(t.Context(), "m")), f.follow(d)
	expect(t, call(t.Context(), worker, 1, 1), "precompiled #1")

	older := must(embedded.Open(dir))
	store.Store = older
	tell(older, artifact.EventResync)
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

func TestASlowReadOfTheOldStoreBringsNothingBack(t *testing.T) {
	for _, hasCode := range []bool{true, false} {
		f, other, h := newFleet(t), newFleet(t), new(hooked)
		if f.load(nil, variant(1, 1)); hasCode {
			other.load(nil)
		}
		d := f.worker(h.wrap)
		worker, tell := must(d.Open(t.Context(), "m")), f.follow(d)
		expect(t, call(t.Context(), worker, 1, 1), "precompiled #1")
		h.afterState = func() {
			h.Store = other.store
			tell(other.store, artifact.EventResync)
		}
		expect(t, call(t.Context(), worker, 9, 9, runOnly), "miss") // a miss reads the state
		expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
	}
}

func TestAResetRightAfterAPublishReachesThePublisher(t *testing.T) {
	f := newFleet(t)
	f.load(nil)
	worker := f.open((&hooked{afterPublish: f.resetAll}).wrap)
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

func TestWhatAWorkerCouldNotPublishIsInvalidatedToo(t *testing.T) {
	f := newFleet(t)
	d := f.worker(func(c *precompile.Config) { c.Store = readOnly{c.Store} })
	code, tell := f.source().Code().Hash, f.follow(d)
	worker := must(d.OpenLocal(t.Context(), code, func() (precompile.Source, error) { return f.source(), nil }))
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	expect(t, call(t.Context(), worker, 1, 1), "cached #1")

	// The store has never had the code.
	must(f.store.Invalidate(t.Context(), artifact.Invalidation{Roots: []artifact.Edge{{Kind: artifact.OnCode, To: code.String()}}}))
	tell(f.store, artifact.EventInvalidate)
	expect(t, call(t.Context(), worker, 1, 1), "compiled #2")

	f.load(named("cudnn"))
	f.resetAll()
	tell(f.store, artifact.EventReset)
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

// With no stored entry to invalidate, the store has no event for the code.
func TestAnUnpublishedEntryIsInvalidatedWithWhatItsCodeDependsOn(t *testing.T) {
	f := newFleet(t)
	f.load(named("cudnn"))
	d := f.worker(func(c *precompile.Config) { c.Store = readOnly{c.Store} })
	worker, tell := must(d.Open(t.Context(), "m")), f.follow(d)
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	f.invalidate("another")
	tell(f.store, artifact.EventProgress)
	expect(t, call(t.Context(), worker, 1, 1), "cached #1")
	expect(t, f.invalidate("cudnn"), 0)
	tell(f.store, artifact.EventProgress)
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

// failing is a watch that ends with each of its errors in turn.
type failing []error

func (errs *failing) Watch(context.Context, artifact.Cursor) iter.Seq2[artifact.Event, error] {
	return func(yield func(artifact.Event, error) bool) {
		err := (*errs)[0]
		*errs = (*errs)[1:]
		yield(artifact.Event{}, err)
	}
}

func TestOnlyARefusedTokenEndsAWatchAndThenNothingIsServedUnread(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 1))
	d := f.worker()
	worker := must(d.Open(t.Context(), "m"))
	err := d.Watch(t.Context(), &failing{errors.New("a proxy's error page"), artifact.Unauthorized}, nil)
	expect(t, errors.Is(err, artifact.Unauthorized), true)
	f.resetAll()
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

func TestAllowStaleDoesNotReviveWhatTheMachineSawRemoved(t *testing.T) {
	f, machine := newFleet(t), t.TempDir()
	f.load(nil, variant(1, 1))
	on := func(store precompile.Store) func(*precompile.Config) {
		return func(c *precompile.Config) { c.Store, c.CacheDir, c.AllowStale = link{store, &f.down}, machine, true }
	}
	expect(t, call(t.Context(), f.open(on(f.store)), 1, 1), "precompiled #1")
	emptied := on(newFleet(t).store)
	expect(t, call(t.Context(), f.openLocal(emptied), 1, 1, runOnly), "miss")
	f.down.Store(true)
	expect(t, call(t.Context(), f.openLocal(emptied), 1, 1, runOnly), "miss")
}

// A caller is a program that calls another code.
type caller struct{ callee *precompile.Function }

func (c caller) Run(ctx context.Context, _ *exec.Runtime, _ []artifact.Tensor, _ exec.RunOptions) (*exec.Result, error) {
	return &exec.Result{Outputs: []artifact.Tensor{{Data: []byte(call(ctx, c.callee, 1, 1))}}}, nil
}

func (caller) Close() error { return nil }

func TestReplicatedStrategyReachesWhatAProgramCalls(t *testing.T) {
	f, inner := newFleet(t), newFleet(t)
	f.load(nil, variant(1, 1))
	must(f.store.SetStrategy(t.Context(), f.source().Code().Hash, artifact.Strategy{Calls: artifact.RunOnly}))
	outer := f.open(func(c *precompile.Config) {
		c.Loader = func(*artifact.Entry, func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
			return caller{inner.openLocal()}, nil
		}
	})
	expect(t, call(t.Context(), outer, 1, 1), "precompiled miss")
}

func TestAPinnedWorkerRefusesAnotherStoreThatHasItsRevision(t *testing.T) {
	f, other := newFleet(t), newFleet(t)
	pin := f.load(nil, variant(1, 1))
	expect(t, other.load(nil, variant(1, 1)), pin)
	store := &link{f.store, &f.down}
	d := f.worker(func(c *precompile.Config) { c.Store, c.Revision = store, pin })
	must(d.Open(t.Context(), "m"))
	store.Store = other.store
	_, err := d.Open(t.Context(), "m")
	expect(t, errors.Is(err, artifact.Conflict), true)
}

func TestAnUnpublishedCompileIsNotKeptIfAReadDuringItShowsAnInvalidation(t *testing.T) {
	f := newFleet(t)
	f.load(named("cudnn"))
	worker := f.open(func(c *precompile.Config) { c.Store = readOnly{c.Store} })
	f.onCompile = func(ctx context.Context) error {
		f.invalidate("cudnn")
		expect(t, call(ctx, worker, 9, 9, runOnly), "miss") // a miss reads the state
		return nil
	}
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}

func TestAPublishedEntryIsNotServedAgainUntilAStateListsIt(t *testing.T) {
	f := newFleet(t)
	f.load(nil)
	worker := f.open((&hooked{afterPublish: func() { f.down.Store(true) }}).wrap)
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	f.down.Store(false)
	f.resetAll()
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
}
