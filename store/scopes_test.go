package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

// in returns the same store as a job with some scopes uses it.
func (w *world) in(text string) *world {
	scopes, err := storeapi.ParseScopes(text)
	w.equal(err, nil)
	return &world{TB: w.TB, store: w.store, now: w.now, scopes: scopes}
}

func seen[T any](w *world, read func(storeapi.View) (T, error)) (T, error) {
	return storeapi.Read(w.store, func(v storeapi.View) (T, error) { return read(v.Through(w.scopes)) })
}

func (w *world) resolve(name string) artifact.Digest {
	code, _ := seen(w, func(v storeapi.View) (artifact.Digest, error) { return v.Resolve(name) })
	return code
}

func (w *world) canFetch(text string) bool {
	_, err := seen(w, func(v storeapi.View) (artifact.Blob, error) { return v.Blob(codeOf(text)) })
	return err == nil
}

func TestAJobReadsThroughSharedScopesAndWritesItsOwn(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr, other := w.in("main"), w.in("pr,main"), w.in("other")
	main.add("model", main.compile("a", "main's"))
	pr.add("", pr.compile("a", "pr's"))
	w.equal(pr.valid("a", 0), []string{"main's", "pr's"})
	w.equal(pr.resolve("model"), codeOf("a"))

	before := w.status().Revision
	pr.add("model", pr.compile("b", "v"))
	w.equal(pr.resolve("model"), codeOf("b"))
	pinned, err := pr.timeline("model", before)
	w.equal(err, nil)
	w.equal(pinned.Code.Hash, codeOf("a"))
	w.equal(main.resolve("model"), codeOf("a"))
	w.equal(main.valid("a", 0), []string{"main's"})
	for _, stranger := range []*world{other, w} {
		w.equal(stranger.valid("a", 0), []string(nil))
		w.equal(stranger.resolve("model"), artifact.Digest{})
	}
}

func TestKnowingADigestNeitherFetchesNorClaimsABlob(t *testing.T) {
	w := newWorld(t)
	w.add("", w.compile("from version 1", "v"))
	main, pr, other := w.upgrade().in("main"), w.in("pr,main"), w.in("other")
	main.add("", main.compile("secret", "v"))
	payload, blob, err := w.store.PackStream(strings.NewReader("an object"), -1)
	w.equal(err, nil)
	_, err = change(w, payload, func(tx storeapi.Tx) (any, error) {
		return nil, tx.PutObject(storeapi.ObjectKey{Namespace: "n", Key: "k"}, blob)
	})
	w.equal(err, nil)
	w.equal([]bool{pr.canFetch("secret"), other.canFetch("secret"), w.canFetch("secret")}, []bool{true, false, false})
	w.equal([]bool{w.canFetch("from version 1"), pr.canFetch("from version 1"), w.canFetch("an object")}, []bool{true, false, false})

	claim := func(by *world) error {
		p := by.compile("secret", "claimed")
		_, packErr := w.store.Pack(storeapi.NewID(), p, by.scopes...)
		_, err := change(by, storeapi.Payload{}, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(p) })
		w.equal(errors.Is(packErr, artifact.MissingBlobs), errors.Is(err, artifact.MissingBlobs))
		return err
	}
	w.equal(errors.Is(claim(other), artifact.MissingBlobs), true)
	w.equal(claim(pr), nil)
	other.add("", other.compile("secret", "uploaded"))
	w.equal(other.canFetch("secret"), true)
	_, err = other.remove("secret", true)
	w.equal([]any{err, other.canFetch("secret"), main.canFetch("secret")}, []any{nil, false, true})
}

func TestInvalidatingInASharedScopeReachesItsDependentsInOthers(t *testing.T) {
	changes := map[string]func(main *world){
		"its name":     func(main *world) { main.equal(main.invalidate(onName("lib")).Count, 1) },
		"its own edge": func(main *world) { main.invalidate(onName("header")) },
		"a new code":   func(main *world) { main.add("lib", main.compile("newer", "v")) },
		"its removal": func(main *world) {
			removal, err := main.remove("lib", false)
			main.equal([]any{err, removal.Count}, []any{nil, 0})
		},
		"its edge, after a reset": func(main *world) {
			succeed(main, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("lib"), true) })
			main.invalidate(onName("header"))
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t).upgrade()
			main, team, pr, other := w.in("main"), w.in("team,main"), w.in("pr,team"), w.in("other")
			main.add("lib", main.compile("lib", "v", onName("header")))
			team.add("app", team.compile("app", "v", onName("lib")))
			pr.add("", pr.compile("test", "v", onName("app")))
			other.add("", other.compile("app", "v", onName("lib"), onName("header")))
			late := team.compile("late", "v", onName("lib"))
			change(main)
			w.equal([][]string{team.valid("app", 0), pr.valid("test", 0), other.valid("app", 0)}, [][]string{nil, nil, {"v"}})
			w.equal(team.isStale(late), true)
			state, _ := pr.timeline(codeOf("test").String(), 0)
			if cause := state.Entries[0].Cause; strings.Contains(cause, "lib") || strings.Contains(cause, "header") {
				t.Errorf("a job that does not read main is told %q", cause)
			}
		})
	}
}

func TestAJobsOwnChangesHideSharedEntriesFromItAlone(t *testing.T) {
	changes := map[string]func(pr *world){
		"invalidating a name": func(pr *world) { pr.invalidate(onName("header")) },
		"invalidating a code": func(pr *world) { pr.invalidate(onCode("lib")) },
		"a shared name":       func(pr *world) { pr.invalidate(onName("lib")) },
		"taking a name":       func(pr *world) { pr.add("lib", pr.compile("patched", "v")) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t).upgrade()
			main, pr := w.in("main"), w.in("pr,main")
			main.add("lib", main.compile("lib", "v", onName("header")))
			app := main.add("", main.compile("app", "v", onName("lib")))
			main.add("", main.compile("test", "v", onEntry(app)))
			main.add("", main.compile("unrelated", "v"))
			pr.add("", pr.compile("own", "v", onEntry(app)))
			change(pr)
			w.equal([][]string{pr.valid("app", 0), pr.valid("test", 0), pr.valid("own", 0), pr.valid("unrelated", 0)}, [][]string{nil, nil, nil, {"v"}})
			w.equal([][]string{main.valid("app", 0), main.valid("test", 0)}, [][]string{{"v"}, {"v"}})
			w.equal(pr.isStale(pr.compile("late", "v", onEntry(app))), true)
			pr.add("", pr.compile("app", "rebuilt", onName("lib")))
			w.equal(pr.valid("app", 0), []string{"rebuilt"})
		})
	}
}

func TestANewNameInTheMiddleInvalidatesWhatWasBuiltForTheOneBehind(t *testing.T) {
	w := newWorld(t).upgrade()
	main, team, pr := w.in("main"), w.in("team"), w.in("pr,team,main")
	main.add("lib", main.compile("lib", "v"))
	pr.add("", pr.compile("app", "v", onName("lib")))
	team.add("lib", team.compile("fork", "v"))
	w.equal(pr.valid("app", 0), []string(nil))
}

// anyChange draws a change to a few codes and names.
func anyChange(t *rapid.T) func(*world) {
	code, name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "code"), rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name")
	edge, variant := rapid.SampledFrom([]artifact.Edge{onName("x"), onName("y"), onCode("a"), onCode("b")}).Draw(t, "edge"), rapid.SampledFrom([]string{"1", "2"}).Draw(t, "variant")
	return rapid.SampledFrom([]func(*world){
		func(w *world) { _ = w.publish(w.compile(code, variant, edge)) },
		func(w *world) { _ = w.publish(fromJob(w.compile(code, "job"+variant), "job", name)) },
		func(w *world) { p := w.compile(code, variant); p.Name = name; _ = w.publish(p) },
		func(w *world) { w.invalidate(edge) },
		func(w *world) { _, _ = w.tag(code, name) },
		func(w *world) { _, _ = w.untag(name) },
		func(w *world) { _, _ = w.rollback(name) },
		func(w *world) { _, _ = w.remove(code, true) },
		func(w *world) { w.reset(code) },
	}).Draw(t, "change")
}

// A scope must behave as a store of its own would, whatever the jobs that read it or ignore it do.
func TestAScopeIsAsGoodAsAStoreOfItsOwn(t *testing.T) {
	describe := func(w *world) string {
		return fmt.Sprint(w.valid("a", 0), w.valid("b", 0), w.valid("c", 0), w.resolve("x"), w.resolve("y"))
	}
	property.Check(t, func(t *rapid.T) {
		alone, w := newWorld(t).upgrade(), newWorld(t).upgrade()
		main, others := w.in("main"), []*world{w, w.in("pr,main"), w.in("mai"), w.in("pr2,pr,main")}
		for range rapid.IntRange(1, 40).Draw(t, "changes") {
			change := anyChange(t)
			if i := rapid.IntRange(-3, 3).Draw(t, "job"); i < 0 {
				change(alone)
				change(main)
			} else {
				change(others[i])
			}
			if rapid.IntRange(0, 9).Draw(t, "collect") == 0 {
				alone.collectAll()
				w.collectAll()
			}
			w.equal(describe(main), describe(alone))
		}
		w.evict(0)
		for _, job := range append(slices.Clone(others), main) {
			for _, code := range []string{"a", "b", "c"} {
				_, _ = job.remove(code, true)
			}
		}
		w.equal(w.collectAll(), artifact.Usage{})
		w.equal([]bool{main.canFetch("a"), w.canFetch("b")}, []bool{false, false})
	})
}

// told reports whether a watch from a revision has the worker of a code read it again.
func (w *world) told(code string, since artifact.Revision) (told bool) {
	from := artifact.Cursor{History: w.status().History, Revision: since}
	_ = w.store.Watch(context.Background(), storeapi.CodeFeed, from, func(events []artifact.Event) error {
		told = slices.ContainsFunc(events, func(e artifact.Event) bool { return e.Code == codeOf(code) || e.Kind == artifact.EventResync })
		return context.Canceled
	}, w.scopes...)
	return told
}

func (w *world) reset(code string) {
	_, _ = change(w, storeapi.Payload{}, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf(code), true) })
}

func TestWhatAChangeHidesIsReportedAndCanBeBuiltAgain(t *testing.T) {
	changes := map[string]func(writer *world, lib *artifact.Publication){
		"its edge":  func(w *world, _ *artifact.Publication) { w.invalidate(onName("header")) },
		"its ID":    func(w *world, lib *artifact.Publication) { w.invalidate(onEntry(lib)) },
		"its label": func(w *world, _ *artifact.Publication) { w.invalidate(onName("label")) },
		"its name":  func(w *world, _ *artifact.Publication) { w.add("base", w.compile("fork", "v")) },
	}
	for name, change := range changes {
		for _, writer := range []string{"pr,team,main", "pr", "team,main", "team"} {
			t.Run(name+" in "+writer, func(t *testing.T) {
				w := newWorld(t).upgrade()
				main, team, pr := w.in("main"), w.in("team,main"), w.in("pr,team,main")
				build := func(by *world) *artifact.Publication {
					return by.add("", fromJob(by.compile("lib", "v", onName("header"), onName("base")), "job", "label"))
				}
				main.add("base", main.compile("base", "v"))
				lib := build(main)
				app := team.add("", team.compile("app", "v", onEntry(lib)))
				pr.add("", pr.compile("test", "v", onEntry(app)))
				before, late := w.status().Revision, pr.compile("late", "v", onCode("app"))
				change(w.in(writer), lib)
				for _, code := range []string{"lib", "app", "test"} {
					w.equal([]any{code, pr.valid(code, 0), pr.told(code, before), pr.valid(code, before)}, []any{code, "[]", true, "[v]"})
				}
				w.equal([]any{pr.isStale(late), main.valid("lib", 0), main.told("lib", before)}, "[true [v] false]")

				build(pr)
				pr.add("", pr.compile("app", "v", onEntry(lib)))
				pr.add("", pr.compile("test", "v", onEntry(app)))
				w.equal([][]string{pr.valid("lib", 0), pr.valid("app", 0), pr.valid("test", 0)}, "[[v] [v] [v]]")
			})
		}
	}
}

func TestAPinSeesTheScopesAsTheyWere(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	main.add("model", main.compile("first", "v", onName("header")))
	main.add("", main.compile("kept", "v"))
	pr.invalidate(onName("header"))
	pin := w.status().Revision
	for _, later := range []func(){
		func() { pr.invalidate(onName("header")) },
		func() { pr.invalidate(onName("header")) },
		func() { main.reset("first") },
		func() { pr.add("", pr.compile("kept", "v")) },
		func() { main.add("model", main.compile("second", "v")) },
		func() { pr.add("model", pr.compile("third", "v")) },
		func() { pr.add("model", pr.compile("fourth", "v")) },
	} {
		later()
		state, err := pr.timeline("model", pin)
		w.equal([]any{err, state.Code.Language, pr.valid("first", pin), pr.valid("kept", pin)}, "[<nil> first [] [v]]")
	}
}

func TestASharedCopyDoesNotTakeThePlaceOfAnInvalidatedEntry(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	p := main.add("", main.compile("m", "v"))
	p.Depends = []artifact.Edge{onName("cudnn")}
	pr.add("", p).Depends = nil
	pr.invalidate(onName("cudnn"))
	w.equal([][]string{pr.valid("m", 0), main.valid("m", 0)}, "[[] [v]]")
}

func TestMovingANameLeavesTheEntriesWithThatLabelInEveryScope(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	main.add("f", fromJob(main.compile("a", "v"), "job", "f"))
	pr.add("f", fromJob(pr.compile("b", "v"), "job", "f"))
	main.add("f", fromJob(main.compile("c", "v"), "job", "f"))
	w.equal([][]string{pr.valid("a", 0), pr.valid("b", 0)}, "[[v] [v]]")
	main.invalidate(onName("f"))
	w.equal([][]string{pr.valid("a", 0), pr.valid("b", 0)}, "[[] []]")
}

func TestANameThatIsGivenToASharedCodeLinksItsEarlierDependents(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	main.add("", main.compile("lib", "v"))
	pr.add("", pr.compile("app", "v", onName("lib")))
	_, err := pr.tag("lib", "lib")
	main.invalidate(onCode("lib"))
	w.equal([]any{err, pr.valid("app", 0)}, "[<nil> []]")
}

func TestAnotherScopesDependentsDoNotCountTowardsTheLimitOnTransfers(t *testing.T) {
	w := newWorld(t).upgrade()
	main, pr := w.in("main"), w.in("pr,main")
	main.add("", main.compile("lib", "v", manyEdges(4096)...))
	main.add("", main.compile("app", "v", onCode("lib")))
	for i := range 64 {
		pr.add("", pr.compile("top", fmt.Sprint(i), onCode("lib")))
	}
	main.reset("lib")
	w.equal([][]string{main.valid("app", 0), pr.valid("top", 0)}, "[[v] []]")
}

// The model is one store to which all three scopes' changes are made. Layers may serve less than it, but never more.
func TestLayersServeNothingThatOneStoreWouldHaveInvalidated(t *testing.T) {
	codes := []string{"a", "b", "c", "d"}
	property.Check(t, func(t *rapid.T) {
		model, w := newWorld(t).upgrade(), newWorld(t).upgrade()
		main, pr := w.in("main"), w.in("pr,team,main")
		edges := []artifact.Edge{onName("x"), onName("y")}
		for _, code := range codes {
			main.add(code, main.compile(code, "first"))
			edges = append(edges, onName(code), onCode(code), onEntry(model.add(code, model.compile(code, "first"))))
		}
		built := 0
		build := func(by *world) {
			built++
			code, edge := rapid.SampledFrom(codes).Draw(t, "code"), rapid.SampledFrom(edges).Draw(t, "edge")
			if p := by.compile(code, fmt.Sprint(built), edge); by.publish(p) == nil {
				edges = append(edges, onEntry(model.add("", model.compile(code, fmt.Sprint(built), edge))))
			}
		}
		writers := []*world{main, w.in("team,main"), pr}
		for _, by := range writers {
			for range rapid.IntRange(0, 4).Draw(t, "entries") {
				build(by)
			}
		}
		served := func(at artifact.Revision) map[string][]string {
			byCode := map[string][]string{}
			for _, code := range codes {
				byCode[code] = pr.valid(code, at)
			}
			return byCode
		}
		lacks := func(all, some []string) bool {
			return slices.ContainsFunc(some, func(variant string) bool { return !slices.Contains(all, variant) })
		}
		pins, worker := map[artifact.Revision]map[string][]string{}, served(0) // which reads again only when it is told
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			revision := w.status().Revision
			pins[revision] = served(0)
			switch kind := rapid.IntRange(0, 4).Draw(t, "kind"); kind {
			case 0:
				build(pr)
			case 1:
				code := rapid.SampledFrom(codes).Draw(t, "reset")
				for _, by := range append(writers, model) {
					by.reset(code)
				}
			default:
				root, by := rapid.SampledFrom(edges).Draw(t, "root"), rapid.SampledFrom([]string{"pr,team,main", "team,main", "main", "pr"}).Draw(t, "by")
				if by == "pr" || root.Kind != artifact.OnName && by != "pr,team,main" { // it may not know the entry, or the name
					root = edges[kind%2]
				}
				w.in(by).invalidate(root)
				model.invalidate(root)
			}
			for code, now := range served(0) {
				if pr.told(code, revision) {
					worker[code] = now
				}
				if valid := model.valid(code, 0); lacks(valid, now) || lacks(valid, worker[code]) {
					t.Fatalf("code %s has %v, and its worker %v; the model has %v", code, now, worker[code], valid)
				}
			}
		}
		for pin, then := range pins {
			for code, now := range served(pin) {
				if lacks(then[code], now) {
					t.Fatalf("code %s had %v at revision %d, but a pin gets %v", code, then[code], pin, now)
				}
			}
		}
	})
}
