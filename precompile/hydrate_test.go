package precompile_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/precompile"
)

// fixed is a store that gives one state for every code.
type fixed struct {
	precompile.Store
	state *artifact.State
}

func (s fixed) State(context.Context, artifact.Digest) (*artifact.State, error) { return s.state, nil }

func (s fixed) Timeline(context.Context, string, artifact.Revision) (*artifact.State, error) {
	return s.state, nil
}

// Work is counted in bytes allocated. Copying a list allocates, and so does finding that a target does not fit.
func TestHydratingExplainingAndDroppingAreLinearInACodesEntries(t *testing.T) {
	f := newFleet(t)
	allocated := func(variants int) float64 {
		state := &artifact.State{History: "h", Revision: 1, Code: f.source().Code()}
		for i := range variants {
			e := must(f.source().Compile(t.Context(), variant(1, int64(i)))).Entry
			e.Kind = []artifact.Kind{artifact.Precompiled, artifact.JIT}[i%2]
			e.Target.Features = nil
			state.Entries = append(state.Entries, artifact.Record{Entry: e, Published: 1})
			if e.Target.Features = []string{"teleport"}; i%16 == 0 {
				state.Entries = append(state.Entries, artifact.Record{Entry: e, Published: 1})
			}
		}
		d := f.worker(func(c *precompile.Config) { c.Store, c.StoreName = fixed{state: state}, "" })
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		function := must(d.Open(t.Context(), state.Code.Hash.String()))
		expect(t, len(must(function.Explain(t.Context(), nil, runOnly))), len(state.Entries))
		function.Close()
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc-before.TotalAlloc) / float64(variants)
	}
	few, many := allocated(250), allocated(2000)
	if t.Logf("bytes for each entry: %.0f of 250, %.0f of 2000", few, many); many > 1.25*few {
		t.Error("the work for each entry grows with their number")
	}
}

func TestAWorkerKeepsReportingTheCodesWhoseJITEntriesItRuns(t *testing.T) {
	f, heard := newFleet(t), make(chan artifact.Tally, 4)
	expect(t, call(t.Context(), f.openLocal(), 1, 1), "compiled #1")
	worker := f.openLocal(func(c *precompile.Config) { c.Store = tallies{c.Store, heard} })
	for _, hits := range []int64{1, 0} {
		expect(t, call(t.Context(), worker, 1, 1), "cached #1")
		tally := <-heard
		expect(t, fmt.Sprint(tally.Hits, tally.Used), fmt.Sprint(hits, []artifact.Digest{worker.Code().Hash}))
	}
}

// counting is a store that logs the calls of a miss.
type counting struct {
	precompile.Store
	calls []string
}

func (s *counting) State(ctx context.Context, code artifact.Digest) (*artifact.State, error) {
	s.calls = append(s.calls, "read")
	return s.Store.State(ctx, code)
}

func (s *counting) Publish(ctx context.Context, p artifact.Publication, open artifact.BlobOpener) (artifact.Revision, error) {
	s.calls = append(s.calls, "publish")
	return s.Store.Publish(ctx, p, open)
}

func TestAMissReadsTheStateOnceBeforeItDecides(t *testing.T) {
	nothing := func(*fleet) {}
	for name, c := range map[string]struct {
		option    func(*precompile.Config)
		afterOpen func(*fleet)
		want      string
	}{
		// The second read finds a reset that follows the publish.
		"it compiles": {func(*precompile.Config) {}, nothing, "compiled #1 [read publish read]"},
		"another worker has compiled": {func(*precompile.Config) {}, func(f *fleet) {
			call(t.Context(), f.openLocal(), 1, 1)
		}, "cached #1 [read]"},
		"it has no compiler": {func(c *precompile.Config) { c.Compiler = nil }, nothing, "miss [read]"},
		"it may only read":   {func(c *precompile.Config) { c.Store = readOnly{c.Store} }, nothing, "compiled #1 [read]"},
		"it may only read, and a load has come": {func(c *precompile.Config) { c.Store = readOnly{c.Store} }, func(f *fleet) {
			f.load(nil, variant(1, 1))
		}, "precompiled #1 [read]"},
	} {
		t.Run(name, func(t *testing.T) {
			f, store := newFleet(t), new(counting)
			worker := f.openLocal(c.option, func(c *precompile.Config) { store.Store, c.Store = c.Store, store })
			c.afterOpen(f)
			store.calls = nil
			result := call(t.Context(), worker, 1, 1)
			expect(t, fmt.Sprint(result, " ", store.calls), c.want)
		})
	}
}

func TestAPublishedProgramIsLoadedOnce(t *testing.T) {
	f, loads := newFleet(t), 0
	worker := f.openLocal(func(c *precompile.Config) {
		c.Loader = func(e *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
			loads++
			return f.loadProgram(e, open)
		}
	})
	expect(t, call(t.Context(), worker, 1, 1), "compiled #1")
	expect(t, call(t.Context(), worker, 1, 1), "cached #1")
	expect(t, loads, 1)
}
