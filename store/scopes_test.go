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

// A layeredEntry is an entry in the model of a reader who has the scopes pr, team and main.
type layeredEntry struct {
	layer, serial int
	code          string
	self, edge    artifact.Edge
	resetBefore   int // the next serial when it was reset, or 0
	stale         bool
}

// markStale marks the entries that reach a root. An entry is built on those of its own layer and of later ones.
func markStale(entries []*layeredEntry, root artifact.Edge) {
	isOn := func(edge artifact.Edge, e *layeredEntry) bool {
		return edge == e.self || edge == onCode(e.code) || edge == onName(e.code)
	}
	var reached []*layeredEntry
	for _, e := range entries {
		if !e.stale && (e.edge == root || isOn(root, e) && e.resetBefore == 0) {
			e.stale, reached = true, append(reached, e)
		}
	}
	for i := 0; i < len(reached); i++ {
		for _, e := range entries {
			if base := reached[i]; !e.stale && isOn(e.edge, base) && e.layer <= base.layer && (base.resetBefore == 0 || e.serial < base.resetBefore) {
				e.stale, reached = true, append(reached, e)
			}
		}
	}
}

// Layers may hide more than the model does, which costs only a miss.
func TestNoStaleEntryIsServedThroughLayers(t *testing.T) {
	codes, lists := []string{"a", "b", "c", "d"}, []string{"pr,team,main", "team,main", "main"}
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t).upgrade()
		pr, edges := w.in(lists[0]), []artifact.Edge{onName("x"), onName("y")}
		var entries []*layeredEntry
		build := func(layer int, code, name string, edge artifact.Edge) {
			by := w.in(lists[layer])
			p := by.compile(code, fmt.Sprint(len(entries)), edge)
			if p.Name = name; by.publish(p) == nil {
				entries = append(entries, &layeredEntry{layer: layer, serial: len(entries), code: code, self: onEntry(p), edge: edge})
				edges = append(edges, onEntry(p), onCode(code), onName(code))
			}
		}
		buildAny := func(layer int) {
			build(layer, rapid.SampledFrom(codes).Draw(t, "code"), "", rapid.SampledFrom(edges).Draw(t, "edge"))
		}
		for _, code := range codes {
			build(2, code, code, onName("unchanged"))
		}
		for layer := range slices.Backward(lists) {
			for range rapid.IntRange(0, 4).Draw(t, "entries") {
				buildAny(layer)
			}
		}
		// A worker reads a code again only when its watch tells it to.
		worker, stalePinned := map[string][]string{}, map[artifact.Revision][]layeredEntry{}
		for _, code := range codes {
			worker[code] = pr.valid(code, 0)
		}
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			before, layer := w.status().Revision, rapid.IntRange(0, 2).Draw(t, "layer")
			switch rapid.IntRange(0, 3).Draw(t, "change") {
			case 0:
				buildAny(0)
			case 1:
				code := rapid.SampledFrom(codes).Draw(t, "reset")
				w.in(lists[layer]).reset(code)
				for _, e := range entries {
					if e.code == code && e.layer == layer && e.resetBefore == 0 {
						e.resetBefore = len(entries)
					}
				}
			default:
				root, list := rapid.SampledFrom(edges).Draw(t, "root"), lists[layer]
				if root.Kind == artifact.OnEntry { // which a later layer may not know
					list = lists[0]
				} else if (root.Kind == artifact.OnCode || !slices.Contains(codes, root.To)) && rapid.Bool().Draw(t, "alone") {
					list, _, _ = strings.Cut(list, ",")
				}
				w.in(list).invalidate(root)
				markStale(entries, root)
			}
			for _, code := range codes {
				if pr.told(code, before) {
					worker[code] = pr.valid(code, 0)
				}
			}
			now := w.status().Revision
			for _, e := range entries {
				if !e.stale {
					continue
				}
				stalePinned[now] = append(stalePinned[now], *e)
				if read, variant := pr.valid(e.code, 0), fmt.Sprint(e.serial); slices.Contains(read, variant) || slices.Contains(worker[e.code], variant) {
					t.Fatalf("entry %s is stale, but a read gets %v and the worker has %v", variant, read, worker[e.code])
				}
			}
		}
		for pin, stale := range stalePinned {
			for _, e := range stale {
				if slices.Contains(pr.valid(e.code, pin), fmt.Sprint(e.serial)) {
					t.Fatalf("entry %d was stale at revision %d, but that pin gets it", e.serial, pin)
				}
			}
		}
	})
}
