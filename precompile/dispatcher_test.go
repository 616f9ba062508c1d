package precompile_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/precompile"
)

func TestOneFunctionPerCodeMadeOnFirstUse(t *testing.T) {
	f := newFleet(t)
	f.load(nil)
	d := f.worker()
	first := must(d.Open(t.Context(), "m"))
	expect(t, must(d.Open(t.Context(), first.Code().Hash.Short())), first)
	first.Close()
	first.Close()
	expect(t, call(t.Context(), first, 1, 1), "error: the function is closed")
	expect(t, call(t.Context(), must(d.Open(t.Context(), "m")), 1, 1), "compiled #1")
}

func TestAFunctionStaysOpenUntilItsLastUserClosesIt(t *testing.T) {
	f, ctx := newFleet(t), t.Context()
	f.load(nil, variant(1, 1))
	d := f.worker()
	openLocal := func() (*precompile.Function, error) {
		return d.OpenLocal(ctx, f.source().Code().Hash, func() (precompile.Source, error) { return f.source(), nil })
	}
	first, second := must(d.Open(ctx, "m")), must(openLocal())
	first.Close()
	expect(t, call(ctx, second, 1, 1), "precompiled #1")
	second.Close()
	expect(t, f.loaded.Load(), 0)

	next := must(d.Open(ctx, "m"))
	second.Close() // one too many, which must not reach the new function
	expect(t, must(d.Open(ctx, "m")), next)
	expect(t, call(ctx, next, 1, 1), "precompiled #1")
	d.Close()
	expect(t, call(ctx, next, 1, 1), "error: the function is closed")
}

func TestAFailedOpenCountsNoUser(t *testing.T) {
	f, ctx := newFleet(t), t.Context()
	d, code := f.worker(), f.source().Code().Hash
	_, err := d.OpenLocal(ctx, code, func() (precompile.Source, error) { return nil, os.ErrNotExist })
	expect(t, errors.Is(err, os.ErrNotExist), true)
	f.load(nil)
	function := must(d.Open(ctx, "m"))
	function.Close()
	expect(t, call(ctx, function, 1, 1), "error: the function is closed")
}

func TestFrameStateIsSharedSoAChangedSizeIsCompiledOpen(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 8))
	for _, step := range []struct {
		rows, columns int64
		want          string
	}{{1, 8, "precompiled #1"}, {1, 9, "compiled #2"}, {1, 1, "cached #2"}, {2, 9, "compiled #3"}, {7, 0, "cached #3"}} {
		expect(t, call(t.Context(), f.open(), step.rows, step.columns), step.want)
	}
}

func TestSizesThatCannotBeLeftOpenAreCompiledFixed(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 8))
	f.onCompile = func(context.Context) error {
		f.onCompile = nil
		return errors.New("the size must be known")
	}
	expect(t, call(t.Context(), f.open(), 1, 9), "compiled #2")
	expect(t, call(t.Context(), f.open(), 1, 10, runOnly), "miss")
}

// collected is a store that has freed the toy's first program.
type collected struct{ precompile.Store }

func (c collected) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	if blob == artifact.BlobOf([]byte("#1")) {
		return nil, artifact.ErrNotFound
	}
	return c.Store.OpenBlob(ctx, blob)
}

// emptied is a store that has lost every blob, and notes which it has found so.
type emptied struct {
	precompile.Store
	found sync.Map
}

func (e *emptied) OpenBlob(ctx context.Context, blob artifact.Blob) (io.ReadCloser, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	e.found.Store(blob, true)
	return nil, artifact.ErrNotFound
}

// A store asks a publisher again only for the blobs that it knows it has lost.
func TestOneLostBlobDoesNotKeepTheStoreFromFindingTheOthers(t *testing.T) {
	f := newFleet(t)
	for i := range 20 {
		f.libraries = append(f.libraries, fmt.Append(nil, "library ", i))
	}
	f.load(nil, variant(1, 1))
	store := &emptied{Store: f.store}
	expect(t, call(t.Context(), f.open(func(c *precompile.Config) { c.Store = store }), 1, 1, runOnly), "miss")
	for _, library := range f.libraries {
		if _, found := store.found.Load(artifact.BlobOf(library)); !found {
			t.Errorf("%s was not asked for", library)
		}
	}
}

func TestEntryWhoseBlobIsGoneIsAMissUntilTheBlobIsBack(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 1))
	store := &link{collected{f.store}, &f.down}
	through := func(c *precompile.Config) { c.Store = store }
	patient := f.open(through)
	expect(t, call(t.Context(), patient, 1, 1, runOnly), "miss")
	expect(t, call(t.Context(), f.open(through), 1, 1), "compiled #2")
	expect(t, call(t.Context(), f.open(through), 1, 1), "cached #2")
	store.Store = f.store
	expect(t, call(t.Context(), patient, 1, 1, runOnly), "precompiled #1")
}

func TestBlobThatFailsToLoadIsFetchedOnceMore(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 1))
	for failures, want := range map[int]string{1: "precompiled #1", 2: "is damaged"} {
		worker := f.open(func(c *precompile.Config) {
			c.Loader = func(e *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
				if failures--; failures >= 0 {
					return nil, &exec.DamagedError{Blob: e.Program}
				}
				return f.loadProgram(e, open)
			}
		})
		expect(t, strings.Contains(call(t.Context(), worker, 1, 1), want), true)
	}
}

func TestAnotherHistoryReplacesEveryEntry(t *testing.T) {
	f, restored := newFleet(t), newFleet(t)
	f.load(nil, variant(2, 2))
	f.load(nil, variant(1, 1))
	restored.load(nil, variant(1, 1))
	store := &link{f.store, &f.down}
	d := f.worker(func(c *precompile.Config) { c.Store = store })
	expect(t, call(t.Context(), must(d.Open(t.Context(), "m")), 1, 1), "precompiled #2")
	store.Store = restored.store
	expect(t, call(t.Context(), must(d.Open(t.Context(), "m")), 1, 1), "precompiled #1")
}

func TestRunOnlyNeverCompilesAndAcceptsAnyBackend(t *testing.T) {
	f := newFleet(t)
	expect(t, call(t.Context(), f.openLocal(), 1, 1, runOnly), "miss")
	expect(t, call(t.Context(), f.openLocal(), 1, 1), "compiled #1")
	f.load(nil)
	newer := f.open(func(c *precompile.Config) { c.Compiler = toy{fleet: f, version: "2"} })
	expect(t, call(t.Context(), newer, 1, 1, runOnly), "cached #1")
	expect(t, call(t.Context(), newer, 1, 1), "compiled #2")
	expect(t, call(t.Context(), f.open(func(c *precompile.Config) { c.Compiler = nil }), 2, 2), "miss")
}

func TestPastTheRecompileLimitOrWithNoCompilerACallIsInterpreted(t *testing.T) {
	f := newFleet(t)
	limit := func(c *precompile.Config) { c.RecompileLimit = 1 }
	expect(t, call(t.Context(), f.openLocal(limit), 1, 1), "compiled #1")
	expect(t, call(t.Context(), f.openLocal(limit), 1, 2), "interpreted: it has reached the recompile limit of 1")
	f.onCompile = func(context.Context) error { return precompile.ErrNoCompiler }
	expect(t, call(t.Context(), f.openLocal(), 1, 2), "interpreted: this machine cannot compile")
}

func TestReplicatedStrategyIsHonoured(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 1))
	code := f.source().Code().Hash
	must(f.store.SetStrategy(t.Context(), code, artifact.Strategy{Own: artifact.Skip}))
	expect(t, call(t.Context(), f.open(), 1, 1), "interpreted: its strategy is skip")
	must(f.store.SetStrategy(t.Context(), code, artifact.Strategy{Own: artifact.RunOnly}))
	expect(t, call(t.Context(), f.open(), 1, 1), "precompiled #1")
	expect(t, call(t.Context(), f.open(), 1, 2), "miss")
}

func TestHostTakesTheBestTargetThatFits(t *testing.T) {
	if len(artifact.Host().Features) == 0 {
		t.Skip("this CPU has only the portable target")
	}
	f, portable, foreign := newFleet(t), variant(1, 1), variant(1, 1)
	portable.Target.Features, foreign.Target.Features = nil, append(foreign.Target.Features, "teleport")
	f.load(nil, foreign, portable)
	expect(t, call(t.Context(), f.open(), 1, 1), "precompiled #2")
	f.load(nil, variant(1, 1))
	expect(t, call(t.Context(), f.open(), 1, 1), "precompiled #3")
}

func TestJITEntriesInheritDependenciesAndALoadAfterAnInvalidationIsNew(t *testing.T) {
	f := newFleet(t)
	first := f.load(named("cudnn"), variant(1, 1))
	expect(t, f.load(nil, variant(1, 1)), first)
	expect(t, call(t.Context(), f.open(), 1, 2), "compiled #3")
	expect(t, f.invalidate("cudnn"), 2)
	expect(t, call(t.Context(), f.open(), 1, 1, runOnly), "miss")
	f.load(nil, variant(1, 1))
	expect(t, call(t.Context(), f.open(), 1, 1), "precompiled #4")
}

func TestCompileThatBeganBeforeAnInvalidationServesOnlyItsOwnCall(t *testing.T) {
	f := newFleet(t)
	f.load(named("cudnn"))
	f.onCompile = func(context.Context) error {
		f.invalidate("cudnn")
		return nil
	}
	worker := f.open()
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
	_, err := f.worker().Load(t.Context(), f.source(), precompile.LoadOptions{Variants: []artifact.Variant{variant(1, 1)}})
	expect(t, errors.Is(err, artifact.Stale), true)
}

func TestPinnedJobKeepsItsRevision(t *testing.T) {
	f := newFleet(t)
	revision := f.load(named("cudnn"), variant(1, 1))
	pin := func(c *precompile.Config) { c.Revision = revision }
	f.invalidate("cudnn")
	other := toy{fleet: f, text: "other"}
	_, err := f.worker().Load(t.Context(), other, precompile.LoadOptions{Name: "m", Variants: []artifact.Variant{variant(1, 1)}})
	check(err)
	expect(t, call(t.Context(), f.open(), 1, 1), "precompiled #2")
	pinned := f.open(pin)
	expect(t, call(t.Context(), pinned, 1, 1), "precompiled #1")
	expect(t, call(t.Context(), pinned, 1, 2), "compiled #3")
	expect(t, call(t.Context(), pinned, 1, 2), "cached #3")
	expect(t, len(must(f.store.State(t.Context(), f.source().Code().Hash)).Entries), 0)
}

// watch returns a worker's function, and a channel that hears of each update.
func (f *fleet) watch() (*precompile.Function, <-chan struct{}) {
	d, updates := f.worker(), make(chan struct{}, 100)
	function := must(d.Open(f.t.Context(), "m"))
	var wg sync.WaitGroup
	wg.Go(func() { _ = d.Watch(f.t.Context(), f.store, func(*precompile.Function) { updates <- struct{}{} }) })
	f.t.Cleanup(wg.Wait)
	return function, updates
}

func TestWatchBringsChangesAndNeverUnloadsCodeInUse(t *testing.T) {
	f := newFleet(t)
	f.load(named("cudnn"))
	worker, updates := f.watch()
	for i, drop := range []func(){
		func() { f.invalidate("cudnn") },
		func() { _, _, _ = f.store.Reset(t.Context(), worker.Code().Hash, false) },
	} {
		f.load(nil, variant(1, 1))
		<-updates
		f.onRun = func() {
			drop()
			<-updates
			expect(t, f.loaded.Load(), 1)
		}
		expect(t, call(t.Context(), worker, 1, 1, runOnly), fmt.Sprint("precompiled #", i+1))
		expect(t, f.loaded.Load(), 0)
		expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
	}
}

func TestWatcherThatCannotReadAnInvalidationStopsServing(t *testing.T) {
	f := newFleet(t)
	f.load(named("cudnn"), variant(1, 1))
	worker, _ := f.watch()
	f.down.Store(true)
	f.invalidate("cudnn")
	for call(t.Context(), worker, 1, 1, runOnly) != "error: unavailable" {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestWorkersThatMissTogetherCompileOnce(t *testing.T) {
	f := newFleet(t)
	f.onCompile = func(context.Context) error {
		<-f.waiting
		return nil
	}
	var wg sync.WaitGroup
	for range 4 {
		worker := f.openLocal()
		for range 2 {
			wg.Go(func() { expect(t, strings.HasSuffix(call(t.Context(), worker, 3, 3), "ed #1"), true) })
		}
	}
	wg.Wait()
	expect(t, f.compiles.Load(), 1)
}

// An input's values may be what made the compile fail, however many there are.
func TestHoldersFailureReachesOnlyWaitersWithTheSameInputs(t *testing.T) {
	otherValues := matrix(1, 1000)
	otherValues[0].Data[999] = 1
	for _, c := range []struct {
		cancel bool
		inputs []artifact.Tensor
		want   string
	}{
		{false, matrix(1, 1000), "failed: bad operator"},
		{false, matrix(1, 2), "compiled #1"},
		{false, otherValues, "compiled #1"},
		{true, matrix(1, 1000), "compiled #1"},
	} {
		f := newFleet(t)
		ctx, cancel := context.WithCancel(t.Context())
		waiter, result := f.openLocal(), make(chan string)
		f.onCompile = func(context.Context) error {
			f.onCompile = nil
			go func() { result <- describe(waiter.Run(t.Context(), c.inputs, precompile.RunOptions{})) }()
			if <-f.waiting; c.cancel {
				cancel()
			}
			return errors.New("bad operator")
		}
		expect(t, call(ctx, f.openLocal(), 1, 1000), "error: bad operator")
		if got := <-result; !strings.HasSuffix(got, c.want) {
			t.Errorf("the waiter got %q, want %q", got, c.want)
		}
		cancel()
	}
}

// tallies is a store that keeps what workers report.
type tallies struct {
	precompile.Store
	heard chan artifact.Tally
}

func (s tallies) Report(_ context.Context, tally artifact.Tally) error {
	s.heard <- tally
	return nil
}

func TestAMissUnderAnotherBackendIsReportedAsSuch(t *testing.T) {
	f, heard := newFleet(t), make(chan artifact.Tally, 1)
	expect(t, call(t.Context(), f.openLocal(), 1, 1), "compiled #1")
	newer := f.openLocal(func(c *precompile.Config) { c.Store, c.Compiler = tallies{c.Store, heard}, toy{fleet: f, version: "2"} })
	expect(t, call(t.Context(), newer, 1, 1), "compiled #2")
	expect(t, fmt.Sprint((<-heard).Misses), "map[backend:1]")
}

func TestWithTheStoreUnreachable(t *testing.T) {
	f, machine := newFleet(t), t.TempDir()
	f.load(nil, variant(1, 1), variant(2, 2))
	warm := func(c *precompile.Config) { c.CacheDir = machine }
	stale := func(c *precompile.Config) { c.AllowStale = true }
	expect(t, call(t.Context(), f.open(warm), 1, 1), "precompiled #1")
	hydrated := f.openLocal()
	f.down.Store(true)

	for _, d := range []*precompile.Dispatcher{f.worker(warm), f.worker(stale)} {
		_, err := d.Open(t.Context(), "m")
		expect(t, errors.Is(err, artifact.ErrUnavailable), true)
	}
	expect(t, call(t.Context(), f.open(warm, stale), 1, 1), "precompiled #1")
	expect(t, call(t.Context(), f.open(warm, stale), 9, 9, runOnly), "miss")
	expect(t, call(t.Context(), f.openLocal(warm), 1, 1, runOnly), "error: unavailable")
	alone := f.openLocal(warm)
	expect(t, call(t.Context(), alone, 1, 1), "compiled #3")
	expect(t, call(t.Context(), alone, 1, 1), "cached #3")
	expect(t, call(t.Context(), hydrated, 2, 2), "compiled #4") // its entry's blobs are out of reach
}

// corrupt is a store whose first entry has guards from the future.
type corrupt struct{ precompile.Store }

func (c corrupt) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	state, err := c.Store.State(ctx, code)
	state.Entries[0].Guards = []byte(`{"version":2,"guards":[]}`)
	return state, err
}

func TestUnreadableGuardsAreRefusedAtHydration(t *testing.T) {
	f := newFleet(t)
	f.load(nil, variant(1, 1), variant(2, 2))
	worker := f.open(func(c *precompile.Config) { c.Store = corrupt{c.Store} })
	expect(t, call(t.Context(), worker, 1, 1, runOnly), "miss")
	expect(t, call(t.Context(), worker, 2, 2), "precompiled #2")
}

func TestExplainGivesEveryReason(t *testing.T) {
	f, foreign := newFleet(t), variant(2, 2)
	foreign.Target.Features = []string{"teleport"}
	f.load(named("cudnn"), variant(2, 2), variant(3, 3)) // only the first is loaded again
	f.invalidate("cudnn")
	invalidated := must(f.store.Status(t.Context())).Revision
	call(t.Context(), f.open(func(c *precompile.Config) { c.Compiler = toy{fleet: f, version: "0"} }), 2, 2)
	f.load(nil, variant(1, 1), foreign, variant(2, 2))

	var got []string
	for _, v := range must(f.open().Explain(t.Context(), matrix(2, 2), precompile.RunOptions{})) {
		got = append(got, fmt.Sprint(v.Hit, v.Reasons, v.Guards))
	}
	expect(t, strings.Join(got, "\n"), fmt.Sprintf(`false [] [tensor guard on input[0]: expected int8[1x1], saw int8[2x2]]
false [target: needs teleport, which this CPU lacks] []
true [] []
false [backend: expected "toy0", and this is "toy"] []
false [invalidated by name cudnn at revision %d] [tensor guard on input[0]: expected int8[3x3], saw int8[2x2]]`, invalidated))
}
