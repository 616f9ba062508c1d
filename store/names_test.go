package store_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func (w *world) tag(code, name string) (*artifact.Move, error) {
	return change(w, storeapi.Payload{}, func(tx storeapi.Tx) (*artifact.Move, error) { return tx.Tag(name, codeOf(code)) })
}

func (w *world) untag(name string) (*artifact.Fallout, error) {
	return change(w, storeapi.Payload{}, func(tx storeapi.Tx) (*artifact.Fallout, error) { return tx.Untag(name) })
}

func (w *world) rollback(name string) (*artifact.Move, error) {
	return change(w, storeapi.Payload{}, func(tx storeapi.Tx) (*artifact.Move, error) { return tx.Rollback(name, artifact.Digest{}) })
}

func (w *world) remove(code string, force bool) (*artifact.Removal, error) {
	return change(w, storeapi.Payload{}, func(tx storeapi.Tx) (*artifact.Removal, error) { return tx.Remove(codeOf(code), force) })
}

func (w *world) history(name string) []artifact.Binding {
	history, _ := storeapi.Read(w.store, func(v storeapi.View) ([]artifact.Binding, error) { return v.History(name) })
	return history
}

func (w *world) collectAll() artifact.Usage {
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Expire(0, 0) })
	succeed(w, storeapi.Tx.Collect)
	return w.status().Usage
}

func (w *world) isStale(p *artifact.Publication) bool { return errors.Is(w.publish(p), artifact.Stale) }

// The model keeps a stack of codes for each name, which a rollback pops.
type nameModel struct {
	stored  map[string]bool
	current map[string]string
	stacks  map[string][]string
	logs    map[string][]string // newest first
}

func (m *nameModel) point(name, code string) {
	if m.current[name] != code {
		m.current[name], m.stacks[name] = code, append(m.stacks[name], code)
		m.logs[name] = slices.Insert(m.logs[name], 0, code)
	}
}

func (m *nameModel) rollback(name string) error {
	stack := m.stacks[name]
	if len(stack) == 0 {
		return artifact.NotFound
	}
	for top := stack[len(stack)-1]; len(stack) > 0 && stack[len(stack)-1] == top; {
		stack = stack[:len(stack)-1]
	}
	if len(stack) == 0 || !m.stored[stack[len(stack)-1]] {
		return artifact.Conflict
	}
	m.stacks[name] = stack[:len(stack)-1]
	m.point(name, stack[len(stack)-1])
	return nil
}

func (m *nameModel) remove(code string) {
	delete(m.stored, code)
	maps.DeleteFunc(m.current, func(_, pointed string) bool { return pointed == code })
	for name, log := range m.logs {
		if !slices.ContainsFunc(log, func(listed string) bool { return m.stored[listed] }) {
			delete(m.logs, name)
			delete(m.stacks, name)
		}
	}
}

func TestNamesAgreeWithAModelOfStacks(t *testing.T) {
	codes, names := rapid.SampledFrom([]string{"a", "b", "c", "d"}), []string{"x", "y"}
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		w.upgrade()
		m := nameModel{map[string]bool{}, map[string]string{}, map[string][]string{}, map[string][]string{}}
		past := map[artifact.Revision]map[string]string{}
		t.Repeat(map[string]func(*rapid.T){
			"load": func(t *rapid.T) {
				name, code := rapid.SampledFrom(names).Draw(t, "name"), codes.Draw(t, "code")
				w.add(name, w.compile(code, "v"))
				m.stored[code] = true
				m.point(name, code)
			},
			"tag": func(t *rapid.T) {
				name, code := rapid.SampledFrom(names).Draw(t, "name"), codes.Draw(t, "code")
				_, err := w.tag(code, name)
				if w.equal(err == nil, m.stored[code]); err == nil {
					m.point(name, code)
				}
			},
			"untag": func(t *rapid.T) {
				name := rapid.SampledFrom(names).Draw(t, "name")
				_, err := w.untag(name)
				w.equal(err == nil, len(m.logs[name]) > 0)
				delete(m.current, name)
				delete(m.stacks, name)
				delete(m.logs, name)
			},
			"rollback": func(t *rapid.T) {
				name := rapid.SampledFrom(names).Draw(t, "name")
				_, err := w.rollback(name)
				if want := m.rollback(name); !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
			},
			"remove": func(t *rapid.T) {
				code := codes.Draw(t, "code")
				_, err := w.remove(code, false)
				w.equal(err == nil, m.stored[code])
				m.remove(code)
			},
			"collect": func(*rapid.T) { w.equal(succeed(w, storeapi.Tx.Collect).Codes, 0) },
			"": func(*rapid.T) {
				past[w.status().Revision] = maps.Clone(m.current)
				usage := w.status().Usage
				w.equal([]any{usage.Codes, usage.Entries}, []any{len(m.stored), len(m.stored)})
				for _, name := range names {
					history := w.history(name)
					w.equal(len(history), len(m.logs[name]))
					for i, code := range m.logs[name] {
						w.equal([]any{history[i].Code, history[i].Removed, history[i].Current}, []any{codeOf(code), !m.stored[code], i == 0 && m.current[name] != ""})
					}
				}
			},
		})
		for revision, then := range past {
			for name, code := range then {
				state, err := w.timeline(name, revision)
				w.equal(err, nil)
				w.equal(state.Code.Language, map[bool]string{true: code}[m.stored[code]])
			}
		}
		for code := range m.stored {
			_, err := w.remove(code, false)
			w.equal(err, nil)
		}
		succeed(w, storeapi.Tx.Collect)
		w.equal([]any{w.status().Usage, w.history("x"), w.history("y")}, []any{artifact.Usage{}, "[]", "[]"})
	})
}

func TestANameFromVersion1StartsItsHistoryWithTheCodeThatItHas(t *testing.T) {
	w := newWorld(t)
	w.add("m", w.compile("v1", "a"))
	w.add("m", w.compile("v2", "a"))
	w.upgrade()
	w.equal(w.history("m"), []artifact.Binding{{Code: codeOf("v2"), Current: true}})
	w.add("m", w.compile("v3", "a"))
	move, err := w.rollback("m")
	w.equal(err, nil)
	w.equal([]any{move.Previous, move.Code, move.Entries}, []any{codeOf("v3"), codeOf("v2"), 1})
}

func TestAHistoryKeepsItsCodesUntilTheyDropOffItsEnd(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	for i := range 103 {
		w.add("m", w.compile(fmt.Sprint(i), "a", onName("cudnn")))
	}
	w.invalidate(onName("cudnn"))
	history := w.history("m")
	w.equal([]any{len(history), history[99].Code, w.collectAll().Codes}, []any{100, codeOf("3"), 100})
}

func TestAJobsNameStartsNoHistory(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	for _, code := range []string{"v1", "v2"} {
		p := w.compile(code, "a")
		p.Entries[0].Origin.Job = "j"
		w.add("f", p)
	}
	w.equal(len(w.history("f")), 1)
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Evict(0) })
	w.equal([]any{w.status().Usage, w.history("f")}, []any{artifact.Usage{}, "[]"})
}

func TestChangingANameInvalidatesOnlyWhatDependsOnIt(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	w.add("lib", w.compile("v1", "a"))
	w.add("", w.compile("v2", "a"))
	w.add("", w.compile("user", "by hash", onCode("v1"), onCode("v2")))
	for _, move := range []func() (*artifact.Move, error){
		func() (*artifact.Move, error) { return w.tag("v2", "lib") },
		func() (*artifact.Move, error) { return w.rollback("lib") },
	} {
		w.add("", w.compile("user", "by name", onName("lib")))
		begun := w.compile("user", "late", onName("lib"))
		done, err := move()
		w.equal(err, nil)
		w.equal([]any{done.Count, w.valid("user", 0), w.valid("v1", 0), w.valid("v2", 0), w.isStale(begun)}, "[1 [by hash] [a] [a] true]")
	}
	w.add("", w.compile("user", "by name", onName("lib")))
	fallout, err := w.untag("lib")
	w.equal(err, nil)
	w.equal([]any{fallout.Count, w.valid("user", 0), w.valid("v1", 0)}, "[1 [by hash] [a]]")
}

func TestRemovalNeedsForceToInvalidateEveryKindOfDependent(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	gone := w.add("", w.compile("lib", "reset"))
	w.add("", w.compile("user", "by reset entry", onEntry(gone)))
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("lib"), true) })
	lib := w.add("lib", w.compile("lib", "a"))
	w.add("", w.compile("user", "by name", onName("lib")))
	w.add("", w.compile("user", "by code", onCode("lib")))
	middle := w.add("", w.compile("middle", "by entry", onEntry(lib)))
	w.add("", w.compile("top", "a", onEntry(middle)))
	w.add("", w.compile("user", "spared"))
	before := w.status()

	_, err := w.remove("lib", false)
	w.equal([]any{errors.Is(err, artifact.Conflict), w.status()}, []any{true, before})
	dry, _ := storeapi.Read(w.store, func(v storeapi.View) (*artifact.Removal, error) { return v.Removal(codeOf("lib")) })
	removal, err := w.remove("lib", true)
	w.equal(err, nil)
	w.equal([]any{removal.Names, removal.Entries, removal.Count, w.valid("user", 0), removal.Fallen}, []any{"[lib]", 1, 5, "[spared]", dry.Fallen})
	top := removal.Fallen[4]
	w.equal([]any{top.Code, removal.Fallen[top.After].Code, removal.Fallen[top.After].After}, []any{codeOf("top"), codeOf("middle"), -1})
	w.equal([]any{len(w.valid("user", before.Revision)), w.valid("lib", before.Revision)}, "[4 []]")

	w.add("lib", w.compile("lib", "a"))
	w.equal([]any{w.collectAll().Entries, w.valid("lib", 0), w.valid("user", 0)}, "[2 [a] [spared]]")
}

func TestACompileUnderWayNeitherBringsBackARemovedCodeNorDependsOnIt(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	w.add("lib", w.compile("lib", "a"))
	miss := w.compile("lib", "b")
	miss.Entries[0].Kind = artifact.JIT
	byCode, byName := w.compile("user", "a", onCode("lib")), w.compile("user", "b", onName("lib"))
	_, err := w.remove("lib", false)
	w.equal([]any{err, w.isStale(miss), w.isStale(byCode), w.isStale(byName)}, "[<nil> true true true]")
	miss.Began = w.status().Revision // as a worker that has the file
	w.equal(w.publish(miss), nil)
}

func TestRemovalKeepsTheInvalidationsThatOnlyItsRecordsToldOf(t *testing.T) {
	w := newWorld(t)
	w.upgrade()
	w.invalidate(onName("cudnn")) // before any of them was compiled
	w.add("", w.compile("clean", "a", onName("cudnn")))
	w.add("", w.compile("reset", "a", onName("blas")))
	succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("reset"), true) })
	at := w.invalidate(onName("blas")).Revision
	for code, want := range map[string]artifact.Revision{"clean": 0, "reset": at} {
		_, err := w.remove(code, false)
		state, _ := w.timeline(codeOf(code).String(), 0)
		w.equal([]any{code, err, state.Invalidated}, []any{code, nil, want})
	}
}
