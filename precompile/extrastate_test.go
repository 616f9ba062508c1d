package precompile_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/precompile"
)

type (
	extraState = precompile.ExtraState[string]
	entry      = precompile.Entry[string]
)

var here = artifact.Target{OS: "linux", Arch: "amd64", Features: []string{"avx2"}}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(err error) { must(0, err) }

func newEntry(name string, guards ...guard.Guard) entry {
	return entry{ID: artifact.Sum([]byte(name)), Backend: "ours", Target: here, Guards: must(guard.New(guards...)), Program: name, Annotation: "trace " + name}
}

func is(n int) guard.Guard { return guard.Arg(0).Equals(n) }

func stateOf(precompiled []entry, cached ...entry) *extraState {
	s := precompile.NewExtraState[string](here, nil)
	for _, e := range precompiled {
		check(s.Load(e))
	}
	for _, e := range cached {
		check(s.Insert(e))
	}
	return s
}

var ours = precompile.Query{Backend: "ours"}

func find(s *extraState, q precompile.Query, args ...any) string {
	switch e, err := s.Lookup(&guard.Frame{Args: args}, q); {
	case errors.Is(err, precompile.ErrMiss):
		return "error"
	case must(e, err) == nil:
		return "miss"
	default:
		return e.Program
	}
}

func order(s *extraState) string {
	precompiled, cached := s.Entries()
	var names []string
	for _, e := range slices.Concat(precompiled, []entry{{Program: "|"}}, cached) {
		names = append(names, e.Program)
	}
	return strings.Join(names, " ")
}

func expect[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPrecompileEntriesComeFirstInLoadOrderAndAreNeverReordered(t *testing.T) {
	s := stateOf([]entry{newEntry("a", is(1)), newEntry("b"), newEntry("c")}, newEntry("d"))
	expect(t, find(s, ours, 2), "b")
	expect(t, find(s, precompile.Query{Backend: "theirs"}, 1), "a")
	expect(t, order(s), "a b c | d")
}

func TestCacheEntryCountsOnlyForItsBackendUnlessRunOnly(t *testing.T) {
	s := stateOf(nil, newEntry("a"))
	expect(t, find(s, precompile.Query{Backend: "theirs"}), "miss")
	expect(t, find(s, precompile.Query{Backend: "theirs", RunOnly: true}), "a")
}

func TestNewEntriesAndHitsGoInFront(t *testing.T) {
	s := stateOf(nil, newEntry("a", is(1)), newEntry("b", is(2)), newEntry("c", is(3)))
	expect(t, order(s), "| c b a")
	expect(t, must(s.Lookup(&guard.Frame{Args: []any{1}}, ours)).Annotation, "trace a")
	expect(t, order(s), "| a c b")
}

func TestTargetIsCheckedForEveryEntry(t *testing.T) {
	wide := newEntry("wide")
	wide.Target.Features = []string{"avx512f"}
	s := stateOf([]entry{wide}, wide)
	expect(t, find(s, precompile.Query{RunOnly: true}), "miss")
	expect(t, s.Compiles("ours"), 0)
}

var diffOnly = precompile.Query{Backend: "ours", DiffOnly: true}

func TestInvalidatedEntryNeverMatchesAgainAndIsReclaimed(t *testing.T) {
	a, b := newEntry("a", is(1)), newEntry("b", is(2))
	s := stateOf(nil, a, b)
	s.Invalidate(b.ID)
	expect(t, order(s), "| a")
	expect(t, find(s, ours, 2), "miss")
	// a's guard once told it from b, so it remains a diff guard.
	expect(t, find(s, diffOnly, 2), "error")
}

func TestUnsafeModeRunsOnlyDiffGuardsAndAMissIsAnError(t *testing.T) {
	common := guard.Arg(1).Equals("same")
	s := stateOf([]entry{newEntry("p", is(0), common)}, newEntry("a", is(1), common), newEntry("b", is(2), common))
	expect(t, find(s, ours, 1, "other"), "miss")
	expect(t, find(s, diffOnly, 1, "other"), "a")
	expect(t, find(s, diffOnly, 3, "same"), "error")
	expect(t, find(s, diffOnly, 0, "other"), "error") // precompile entries keep their full guards
}

func TestGuardErrorCallsTheHookAndEndsTheLookUp(t *testing.T) {
	failure := errors.New("no answer")
	broken := newEntry("broken", guard.Arg(0).Func("broken", func(any) (bool, error) { return false, failure }))
	for want, fill := range map[string]func(*extraState) error{
		"broken [7] 1 false": func(s *extraState) error {
			return errors.Join(s.Insert(newEntry("later")), s.Insert(broken), s.Insert(newEntry("first", is(1))))
		},
		"broken [7] 0 true": func(s *extraState) error { return errors.Join(s.Load(broken), s.Insert(newEntry("later"))) },
	} {
		var heard string
		s := precompile.NewExtraState(here, func(e *precompile.GuardError[string]) {
			heard += fmt.Sprint(e.Entry.Program, " ", e.Frame.Args, e.Index, e.Last)
			expect(t, e.Entry.Guards, broken.Guards)
		})
		check(fill(s))
		if e, err := s.Lookup(&guard.Frame{Args: []any{7}}, ours); e != nil || !errors.Is(err, failure) {
			t.Errorf("got %v, %v", e, err)
		}
		expect(t, heard, want)
	}
}

func TestLoadValidatesAppendsAndIsIdempotent(t *testing.T) {
	s := stateOf([]entry{newEntry("a"), newEntry("b"), newEntry("a")})
	unguarded := newEntry("c")
	unguarded.Guards = nil
	if s.Load(unguarded) == nil {
		t.Error("an entry without guards was loaded")
	}
	expect(t, order(s), "a b |")
}

func TestResetClearsThePrecompileEntriesOnly(t *testing.T) {
	s := stateOf([]entry{newEntry("a")}, newEntry("b"))
	s.Observe(artifact.FrameState{{Sizes: []int64{1}}})
	s.Reset()
	expect(t, order(s), "| b")
	expect(t, fmt.Sprint(s.Observe(nil)), "[{0 [1]}]")
}

func TestFrameStateMarksTheSizesThatChanged(t *testing.T) {
	s := stateOf(nil)
	for _, sizes := range [][]int64{{1, 8}, {5}, {1, 9}, {1, 8}} {
		s.Observe(artifact.FrameState{{Sizes: sizes}})
	}
	expect(t, fmt.Sprint(s.Observe(nil)), "[{0 [5]} {0 [1 -1]}]")
}

func TestStrategyIsSeparateForACodeAndWhatItCalls(t *testing.T) {
	caller, callee, stubborn := stateOf(nil), stateOf(nil), stateOf(nil)
	caller.SetStrategy(artifact.Strategy{Calls: artifact.RunOnly})
	stubborn.SetStrategy(artifact.Strategy{Own: artifact.Skip})
	var actions []artifact.Action
	ctx := t.Context()
	for _, s := range []*extraState{caller, callee, stubborn, callee} {
		var action artifact.Action
		action, ctx = s.Enter(ctx)
		actions = append(actions, action)
	}
	expect(t, fmt.Sprint(actions), "[default run-only skip run-only]")
}

// The model is two plain lists, and a guard is the number that it accepts.
func TestExtraStateAgreesWithAModel(t *testing.T) {
	type row struct {
		name, backend string
		accepts       int
		fits          bool
	}
	property.Check(t, func(t *rapid.T) {
		s := stateOf(nil)
		var precompiled, cached []row
		backends, numbers := rapid.SampledFrom([]string{"x", "y"}), rapid.IntRange(0, 2)
		draw := func(t *rapid.T) (row, entry) {
			r := row{"", backends.Draw(t, "backend"), numbers.Draw(t, "accepts"), numbers.Draw(t, "fits") > 0}
			r.name = fmt.Sprint(r.backend, r.accepts, r.fits)
			r.name = strings.ReplaceAll(r.name, " ", "")
			e := newEntry(r.name, is(r.accepts))
			if e.Backend = r.backend; !r.fits {
				e.Target.Arch = "arm64"
			}
			return r, e
		}
		t.Repeat(map[string]func(*rapid.T){
			"load": func(t *rapid.T) {
				r, e := draw(t)
				if check(s.Load(e)); !slices.Contains(precompiled, r) {
					precompiled = append(precompiled, r)
				}
			},
			"insert": func(t *rapid.T) {
				r, e := draw(t)
				if check(s.Insert(e)); !slices.Contains(cached, r) {
					cached = slices.Insert(cached, 0, r)
				}
			},
			"invalidate": func(t *rapid.T) {
				r, e := draw(t)
				s.Invalidate(e.ID)
				same := func(other row) bool { return other == r }
				precompiled, cached = slices.DeleteFunc(precompiled, same), slices.DeleteFunc(cached, same)
			},
			"reset": func(*rapid.T) {
				s.Reset()
				precompiled = nil
			},
			"look up": func(t *rapid.T) {
				n, q := numbers.Draw(t, "n"), precompile.Query{Backend: backends.Draw(t, "backend"), RunOnly: rapid.Bool().Draw(t, "run-only")}
				want := "miss"
				if i := slices.IndexFunc(precompiled, func(r row) bool { return r.fits && r.accepts == n }); i >= 0 {
					want = precompiled[i].name
				} else if i := slices.IndexFunc(cached, func(r row) bool {
					return r.fits && r.accepts == n && (q.RunOnly || r.backend == q.Backend)
				}); i >= 0 {
					hit := cached[i]
					want, cached = hit.name, slices.Insert(slices.Delete(cached, i, i+1), 0, hit)
				}
				if got := find(s, q, n); got != want {
					t.Fatalf("found %s, want %s", got, want)
				}
			},
			"": func(t *rapid.T) {
				var names []string
				for _, r := range slices.Concat(precompiled, []row{{name: "|"}}, cached) {
					names = append(names, r.name)
				}
				if got := order(s); got != strings.Join(names, " ") {
					t.Fatalf("the order is %s, want %s", got, names)
				}
			},
		})
	})
}

func TestMovesToFrontNeitherLoseNorReviveEntries(t *testing.T) {
	s := stateOf(nil)
	var wg sync.WaitGroup
	for n := range 4 {
		wg.Go(func() {
			name := fmt.Sprint(n)
			e := newEntry(name, is(n))
			for range 2000 {
				check(s.Insert(e))
				expect(t, find(s, ours, n), name)
				s.Invalidate(e.ID)
				expect(t, find(s, ours, n), "miss")
			}
		})
	}
	wg.Wait()
}

func TestHitOnTheFirstEntryDoesNotAllocate(t *testing.T) {
	s := stateOf(nil, newEntry("a", guard.Input(0).Tensor(artifact.Int8, 2)))
	inputs := []artifact.Tensor{{DType: artifact.Int8, Shape: []int64{2}}}
	expect(t, testing.AllocsPerRun(100, func() {
		expect(t, must(s.Lookup(&guard.Frame{Inputs: inputs}, ours)).Program, "a")
	}), 0)
}
