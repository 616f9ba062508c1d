package store_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/store"
)

// A world is a store whose clock the test moves.
type world struct {
	rapid.TB
	store  storeapi.Store
	now    time.Time
	scopes storeapi.Scopes
	token  string
}

func newWorld(t interface {
	rapid.TB
	Cleanup(func())
}) *world {
	dir, err := os.MkdirTemp("", "world")
	if err != nil {
		t.Fatal(err)
	}
	s, err := store.Open(dir, store.Options{HasLog: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(s.Close(), os.RemoveAll(dir)) })
	return &world{TB: t, store: s, now: time.Unix(1e9, 0)}
}

func change[T any](w *world, payload storeapi.Payload, do func(storeapi.Tx) (T, error)) (result T, err error) {
	c := storeapi.Change{Index: w.store.Index() + 1, Request: storeapi.NewID(), Time: w.now, Payload: payload, Scopes: w.scopes}
	c.Actor.Token = w.token
	outcome, err := w.store.Apply(c, func(tx storeapi.Tx) (any, error) { return do(tx) })
	if err != nil {
		w.Fatal(err)
	}
	err = outcome.Result(&result)
	return result, err
}

func succeed[T any](w *world, do func(storeapi.Tx) (T, error)) T {
	result, err := change(w, storeapi.Payload{}, do)
	if err != nil {
		w.Fatal(err)
	}
	return result
}

func (w *world) status() artifact.Status {
	status, _ := w.store.Status()
	return status
}

func (w *world) equal(got, want any) {
	w.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("got %v, want %v", got, want)
	}
}

func codeOf(text string) artifact.Digest { return artifact.Sum([]byte(text)) }

func onName(name string) artifact.Edge { return artifact.Edge{Kind: artifact.OnName, To: name} }

func onCode(text string) artifact.Edge {
	return artifact.Edge{Kind: artifact.OnCode, To: codeOf(text).String()}
}

func onEntry(p *artifact.Publication) artifact.Edge {
	return artifact.Edge{Kind: artifact.OnEntry, To: p.Entries[0].ID().String()}
}

// compile starts a publication of one entry, whose program is the code's text.
func (w *world) compile(code, variant string, edges ...artifact.Edge) *artifact.Publication {
	return &artifact.Publication{
		Code: artifact.Code{Hash: codeOf(code), Language: code}, Began: w.status().Revision,
		Entries: []artifact.Entry{{
			Format: artifact.EntryFormat, Code: codeOf(code), Kind: artifact.Precompiled, Backend: variant, Edges: edges,
			Target: artifact.Target{OS: "linux", Arch: "amd64"}, Guards: json.RawMessage("{}"), Program: artifact.BlobOf([]byte(code)),
		}},
	}
}

func (w *world) publish(p *artifact.Publication) error {
	if err := storeapi.CheckPublication(p); err != nil {
		return err
	}
	payload, _, err := w.store.PackStream(strings.NewReader(p.Code.Language), -1)
	if err == nil {
		_, err = change(w, payload, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(p) })
	}
	return err
}

func (w *world) add(name string, p *artifact.Publication) *artifact.Publication {
	p.Name = name
	w.equal(w.publish(p), nil)
	return p
}

func (w *world) invalidate(roots ...artifact.Edge) *artifact.Fallout {
	return succeed(w, func(tx storeapi.Tx) (*artifact.Fallout, error) { return tx.Invalidate(roots) })
}

func (w *world) timeline(ref string, at artifact.Revision) (*artifact.State, error) {
	return storeapi.Read(w.store, func(v storeapi.View) (*artifact.State, error) { return v.Through(w.scopes).Timeline(ref, at) })
}

// valid lists the variants of a code at a revision, or now.
func (w *world) valid(code string, at artifact.Revision) (variants []string) {
	state, err := w.timeline(codeOf(code).String(), at)
	w.equal(err, nil)
	for _, r := range state.Entries {
		if r.ValidAt(at) || at == 0 && r.Closed == 0 {
			variants = append(variants, r.Backend)
		}
	}
	slices.Sort(variants)
	return variants
}

func TestInvalidationTakesAllThatReachesItAndNothingElse(t *testing.T) {
	w := newWorld(t)
	w.add("left", w.compile("left", "a", onName("cudnn"), onName("top")))
	w.add("", w.compile("left", "spared"))
	right := w.add("", w.compile("right", "a", onName("cudnn")))
	w.add("top", w.compile("top", "a", onName("left"), onEntry(right)))
	before := w.status().Revision
	dry, _ := storeapi.Read(w.store, func(v storeapi.View) (*artifact.Fallout, error) { return v.Fallout([]artifact.Edge{onName("cudnn")}) })
	fallout := w.invalidate(onName("cudnn"))
	w.equal(fallout.Fallen, dry.Fallen)
	w.equal(fallout.Fallen[2], artifact.Fallen{Code: codeOf("top"), Entry: fallout.Fallen[2].Entry, Via: onName("left"), After: 0})
	w.equal([]any{fallout.Count, fallout.Revision, w.valid("left", 0), w.valid("left", before)}, []any{3, before + 1, "[spared]", "[a spared]"})
}

func TestPointingANameAtNewCodeInvalidatesWhatDependsOnTheName(t *testing.T) {
	w := newWorld(t)
	w.add("", w.compile("user", "by name", onName("lib")))
	w.add("lib", w.compile("v1", "a"))
	w.add("", w.compile("user", "by hash", onCode("v1")))
	pinned, begun := w.status().Revision, w.compile("user", "late", onName("lib"))
	w.add("lib", w.compile("v2", "a", onName("lib")))
	w.equal([]any{w.valid("user", pinned), w.valid("user", 0), w.valid("v1", 0), w.valid("v2", 0)}, "[[by hash by name] [by hash] [a] [a]]")
	w.equal(errors.Is(w.publish(begun), artifact.Stale), true)
	then, _ := w.timeline("lib", pinned)
	w.equal(then.Code.Language, "v1")
}

func TestVariantThatGainsADependencyIsPublishedAnew(t *testing.T) {
	w := newWorld(t)
	p := w.add("m", w.compile("m", "a"))
	p.Depends = []artifact.Edge{onName("cudnn")}
	w.add("m", p)
	w.add("m", w.compile("m", "later"))
	w.equal([]any{w.valid("m", 0), w.invalidate(onName("cudnn")).Count}, "[[a later] 2]")
}

func TestEntryMayDependOnAnEarlierOneOfItsPublication(t *testing.T) {
	w := newWorld(t)
	p := w.compile("m", "a", onName("cudnn"))
	p.Entries = append(p.Entries, w.compile("m", "b", onEntry(p)).Entries...)
	w.add("m", p)
	w.equal(w.invalidate(onName("cudnn")).Count, 2)
}

func TestAnInvalidationStillReachesThroughAnEntryThatWasResetOrEvicted(t *testing.T) {
	for how, leave := range map[string]func(storeapi.Tx) (int, error){
		"evicted": func(tx storeapi.Tx) (int, error) { return tx.Evict(0) },
		"reset": func(tx storeapi.Tx) (int, error) {
			_, err := tx.Reset(codeOf("lib"), true)
			_, middleErr := tx.Reset(codeOf("middle"), true)
			return 0, errors.Join(err, middleErr)
		},
	} {
		w := newWorld(t)
		lib, middle := w.compile("lib", "a", onName("cudnn")), w.compile("middle", "a", onName("lib"))
		lib.Entries[0].Kind, middle.Entries[0].Kind = artifact.JIT, artifact.JIT
		w.add("lib", lib)
		w.add("", middle)
		w.add("", w.compile("top", "by code", onCode("lib")))
		w.add("", w.compile("top", "by entry", onEntry(lib)))
		w.add("", w.compile("top", "by way of another", onEntry(middle)))
		succeed(w, leave)
		w.add("", w.compile("top", "later", onCode("lib")))
		w.equal([]any{how, w.valid("lib", 0), len(w.valid("top", 0))}, []any{how, "[]", 4})
		w.invalidate(onName("cudnn"))
		w.equal([]any{how, w.valid("top", 0)}, []any{how, "[later]"})
	}
}

func TestACompileThatMayHaveUsedAnEntryWhichHasLeftSinceIsRefused(t *testing.T) {
	for how, leave := range map[string]func(storeapi.Tx) (int, error){
		"evicted": func(tx storeapi.Tx) (int, error) { return tx.Evict(0) },
		"reset":   func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("lib"), true) },
	} {
		for _, edge := range []artifact.Edge{onCode("lib"), onName("lib")} {
			w := newWorld(t)
			lib := w.compile("lib", "a", onName("cudnn"))
			lib.Entries[0].Kind = artifact.JIT
			w.add("lib", lib)
			top, sibling := w.compile("top", "a", edge), w.compile("lib", "b")
			succeed(w, leave)
			w.invalidate(onName("cudnn"))
			w.equal([]any{how, edge, errors.Is(w.publish(top), artifact.Stale)}, []any{how, edge, true})
			w.add("", sibling)
			w.add("", w.compile("top", "a", edge))
		}
	}
}

func TestInvalidatingAnEntryThatWasResetTakesWhatDependsOnIt(t *testing.T) {
	w := newWorld(t)
	lib := w.add("", w.compile("lib", "a"))
	w.add("", w.compile("top", "a", onEntry(lib)))
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("lib"), false) })
	w.equal(w.invalidate(onEntry(lib)).Count, 1)
}

func TestDependentsThatWouldGainTooManyEdgesAreInvalidatedInstead(t *testing.T) {
	w := newWorld(t)
	w.add("", w.compile("lib", "a", manyEdges(4096)...))
	top := w.compile("top", "0", onCode("lib"))
	for i := range 64 {
		top.Entries = append(top.Entries, w.compile("top", fmt.Sprint(i+1), onCode("lib")).Entries...)
	}
	w.add("", top)
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("lib"), false) })
	w.equal(w.valid("top", 0), "[]")
}

func TestAnEntryCannotDependOnOneThatItsOwnNameInvalidates(t *testing.T) {
	w := newWorld(t)
	w.add("lib", w.compile("v1", "a"))
	user := w.add("", w.compile("user", "a", onName("lib")))
	next := w.compile("v2", "a", onEntry(user))
	next.Name = "lib"
	w.equal(errors.Is(w.publish(next), artifact.Stale), true)
}

func TestCollectionSparesWhatAPinSeesForTheRetentionTime(t *testing.T) {
	w := newWorld(t)
	w.add("", w.compile("m", "a", onName("cudnn")))
	pinned := w.status().Revision
	w.invalidate(onName("cudnn"))
	w.now = w.now.Add(artifact.Retention - time.Second)
	w.equal([]any{succeed(w, storeapi.Tx.Collect).Blobs, w.valid("m", pinned)}, "[0 [a]]")
	w.now = w.now.Add(time.Second)
	w.equal([]any{succeed(w, storeapi.Tx.Collect).Blobs, w.status().Usage}, []any{1, artifact.Usage{}})
	_, err := w.timeline("m", pinned)
	w.equal(err, "revision 1 has expired: the oldest that can be pinned is 2")
	_, err = w.timeline("m", 99)
	w.equal(errors.Is(err, artifact.Invalid), true)
}

func TestReadingACodeCostsNothingForItsClosedEntries(t *testing.T) {
	w := newWorld(t)
	cost := func() float64 {
		w.add("", w.compile("m", "valid"))
		w.equal(w.store.Flush(), nil)
		return testing.AllocsPerRun(5, func() {
			state, _ := storeapi.Read(w.store, func(v storeapi.View) (*artifact.State, error) { return v.State(codeOf("m")) })
			w.equal(len(state.Entries), 1)
		})
	}
	before := cost()
	for i := range 300 {
		w.add("", w.compile("m", fmt.Sprint(i), onName("cudnn")))
	}
	w.invalidate(onName("cudnn"))
	if after := cost(); after > before+100 {
		t.Errorf("a read made %v allocations, and %v with 300 closed entries", before, after)
	}
}

func TestMalformedEdgesAndFramesAreRefused(t *testing.T) {
	w := newWorld(t)
	for _, spoil := range []func(*artifact.Publication){
		func(p *artifact.Publication) {
			p.Entries[0].Edges = []artifact.Edge{{Kind: artifact.OnCode, To: "abc"}}
		},
		func(p *artifact.Publication) { p.Depends = []artifact.Edge{onName("a\x00b")} },
		func(p *artifact.Publication) { p.Depends = []artifact.Edge{{Kind: "own", To: "x"}} },
		func(p *artifact.Publication) { p.Depends = []artifact.Edge{onEntry(p)} },
		func(p *artifact.Publication) { p.Frame = artifact.FrameState{{Input: -1}} },
	} {
		p := w.compile("m", "a")
		spoil(p)
		w.equal(errors.Is(w.publish(p), artifact.Invalid), true)
	}
}

// The model finds what is invalidated by trying every entry again until nothing changes.
type graphModel struct {
	entries map[artifact.Edge]artifact.Entry // the valid ones, by the edge on each
	names   map[string]string                // to a code's text
}

func (m *graphModel) propagate(broken map[artifact.Edge]bool) {
	for changed := true; changed; {
		changed = false
		for name, code := range m.names {
			broken[onName(name)] = broken[onName(name)] || broken[onCode(code)]
		}
		for self, e := range m.entries {
			if broken[self] || slices.ContainsFunc(e.Edges, func(edge artifact.Edge) bool { return broken[edge] }) {
				broken[self], broken[artifact.Edge{Kind: artifact.OnCode, To: e.Code.String()}], changed = true, true, true
				delete(m.entries, self)
			}
		}
	}
}

func (m *graphModel) valid(code string) (variants []string) {
	for _, e := range m.entries {
		if e.Code == codeOf(code) {
			variants = append(variants, e.Backend)
		}
	}
	slices.Sort(variants)
	return variants
}

func TestInvalidationAgreesWithAModelOnGraphsWithCycles(t *testing.T) {
	codes, names := []string{"a", "b", "c", "d"}, []string{"x", "y", "z"}
	property.Check(t, func(t *rapid.T) {
		w, m := newWorld(t), graphModel{map[artifact.Edge]artifact.Entry{}, map[string]string{}}
		past := map[artifact.Revision]graphModel{}
		known := []artifact.Edge{onName("x"), onName("y"), onName("z"), onCode("a"), onCode("b"), onCode("c"), onCode("d")}
		// begun is a compile under way, and stale says whether it must be refused.
		begun, stale := w.compile("a", "0"), false
		propagate := func(broken map[artifact.Edge]bool) {
			m.propagate(broken)
			stale = stale || slices.ContainsFunc(begun.Entries[0].Edges, func(e artifact.Edge) bool { return broken[e] })
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				err := w.publish(begun)
				if w.equal(errors.Is(err, artifact.Stale), stale); err == nil {
					m.entries[onEntry(begun)], known = begun.Entries[0], append(known, onEntry(begun))
				}
				edges := rapid.SliceOfN(rapid.SampledFrom(known), 0, 2).Draw(t, "edges")
				begun = w.compile(rapid.SampledFrom(codes).Draw(t, "code"), fmt.Sprint(len(known)), edges...)
				stale = slices.ContainsFunc(edges, func(e artifact.Edge) bool { return e.Kind == artifact.OnEntry && m.entries[e].Format == 0 })
			},
			"name": func(t *rapid.T) {
				name, code := rapid.SampledFrom(names).Draw(t, "name"), rapid.SampledFrom(codes).Draw(t, "code")
				if slices.Contains(begun.Entries[0].Edges, onName(name)) {
					t.Skip("the store may then refuse a compile that the model would not")
				}
				w.add(name, &artifact.Publication{Code: artifact.Code{Hash: codeOf(code), Language: code}})
				if old, found := m.names[name]; found && old != code {
					propagate(map[artifact.Edge]bool{onName(name): true})
				}
				m.names[name] = code
			},
			"invalidate": func(t *rapid.T) {
				root := rapid.SampledFrom(known).Draw(t, "root")
				before, broken := len(m.entries), map[artifact.Edge]bool{root: true}
				target := root
				if code, found := m.names[root.To]; found {
					target = onCode(code)
				}
				for self, e := range m.entries {
					broken[self] = broken[self] || target.To == e.Code.String()
				}
				broken[target], stale = true, stale || target.To == begun.Code.Hash.String()
				propagate(broken)
				w.equal(w.invalidate(root).Count, before-len(m.entries))
			},
			"": func(*rapid.T) {
				past[w.status().Revision] = graphModel{entries: maps.Clone(m.entries)}
				w.equal(w.status().Usage.Entries, len(m.entries))
			},
		})
		delete(past, 0)
		for revision, then := range past {
			for _, code := range codes {
				w.equal(w.valid(code, revision), then.valid(code))
			}
		}
		for _, code := range codes {
			w.invalidate(onCode(code))
		}
		succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Expire(0, 0) })
		succeed(w, storeapi.Tx.Collect)
		w.equal(w.status().Usage.Bytes, 0)
	})
}

// claim moves the clock, and says who then has the lease or why the awaited compile failed.
func (w *world) claim(after time.Duration, c artifact.Claim) string {
	w.now = w.now.Add(after)
	lease := succeed(w, func(tx storeapi.Tx) (artifact.Lease, error) { return tx.Claim(&c) })
	if lease.Failure != "" {
		return lease.Failure
	}
	return lease.Holder
}

func TestLeaseSurvivesAnOutageAndPassesOnWhenItsHolderDies(t *testing.T) {
	w := newWorld(t)
	a, b, renew := artifact.Claim{Worker: "a"}, artifact.Claim{Worker: "b"}, artifact.Claim{Worker: "a", Renew: true}
	w.equal(w.claim(0, a), "a")
	for _, jump := range []time.Duration{time.Hour, -2 * time.Hour} {
		w.equal(w.claim(jump, b), "a")
		w.equal(w.claim(time.Second, b), "a")
		w.equal(w.claim(0, renew), "a")
	}
	w.equal(w.claim(artifact.LeaseTerm+time.Second, b), "a")
	w.equal(w.claim(artifact.LeaseTerm, b), "b")
	w.equal(w.claim(0, artifact.Claim{Worker: "a", Release: true}), "b")
	w.equal(w.claim(0, artifact.Claim{Worker: "b", Release: true}), "")
	w.equal(w.claim(0, renew), "")
	w.equal(w.status().Revision, 0)
}

func TestFailureReachesOnlyThoseWhoWaitedForTheSameVariant(t *testing.T) {
	w := newWorld(t)
	w.claim(0, artifact.Claim{Worker: "a"})
	w.claim(0, artifact.Claim{Worker: "a", Release: true, Failure: "bad operator"})
	w.equal(w.claim(0, artifact.Claim{Worker: "b", Awaits: "a", Variant: codeOf("other")}), "b")
	w.equal(w.claim(0, artifact.Claim{Worker: "c", Awaits: "a"}), "bad operator")
	w.equal(w.claim(0, artifact.Claim{Worker: "d"}), "b")
}

func manyEdges(count int) (edges []artifact.Edge) {
	for i := range count {
		edges = append(edges, onName(fmt.Sprint(i)))
	}
	return edges
}
