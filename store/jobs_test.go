package store_test

import (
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

func (w *world) upgrade() *world {
	succeed(w, func(tx storeapi.Tx) (any, error) { return nil, tx.Upgrade(storeapi.Version2) })
	return w
}

func (w *world) evict(limit int64) int {
	return succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Evict(limit) })
}

func (w *world) list() []artifact.Summary {
	list, err := storeapi.Read(w.store, storeapi.View.List)
	w.equal(err, nil)
	return list
}

func (w *world) names() (names []string) {
	for _, summary := range w.list() {
		names = append(names, summary.Names...)
	}
	slices.Sort(names)
	return names
}

func fromJob(p *artifact.Publication, job, label string) *artifact.Publication {
	p.Entries[0].Origin = artifact.Origin{Job: job, Label: label, Host: "host"}
	return p
}

func TestTheIndexOfOriginsAgreesWithTheEntries(t *testing.T) {
	type entry struct {
		artifact.OriginFilter
		code, variant string
		closed        bool
	}
	texts := rapid.SampledFrom([]string{"", "a", "ab", "b"})
	property.Check(t, func(t *rapid.T) {
		w, published := newWorld(t).upgrade(), 0
		var model []*entry // newest first
		anyFilter := func() artifact.OriginFilter {
			return artifact.OriginFilter{Job: texts.Draw(t, "job"), Label: texts.Draw(t, "label")}
		}
		matches := func(f artifact.OriginFilter, e *entry) bool {
			return (f.Job == "" || f.Job == e.Job) && (f.Label == "" || f.Label == e.Label)
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				published++
				e := &entry{OriginFilter: anyFilter(), code: "code " + texts.Draw(t, "code"), variant: fmt.Sprint(published)}
				w.add(e.code, fromJob(w.compile(e.code, e.variant), e.Job, e.Label))
				model = slices.Insert(model, 0, e)
			},
			"reset": func(*rapid.T) {
				filter, want := anyFilter(), 0
				for _, e := range model {
					if matches(filter, e) && !e.closed {
						e.closed, want = true, want+1
					}
				}
				w.equal(succeed(w, func(tx storeapi.Tx) (int, error) { return tx.ResetEntries(filter) }), want)
			},
			"expire": func(*rapid.T) {
				succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Expire(0, 0) })
				model = slices.DeleteFunc(model, func(e *entry) bool { return e.closed })
			},
			"evict": func(*rapid.T) {
				evicted := w.evict(w.status().Usage.Bytes - 1) // the oldest, or only blobs
				model = model[:len(model)-evicted]
			},
			"": func(*rapid.T) {
				filter := anyFilter()
				var got, want, codes []string
				records, _ := storeapi.Read(w.store, func(v storeapi.View) ([]artifact.Record, error) { return v.Entries(filter, 3), nil })
				for _, r := range records {
					got = append(got, fmt.Sprint(r.Backend, r.Closed != 0))
				}
				for _, e := range model {
					codes = append(codes, e.code)
					if matches(filter, e) && len(want) < 3 {
						want = append(want, fmt.Sprint(e.variant, e.closed))
					}
				}
				slices.Sort(codes)
				w.equal([]any{got, w.names()}, []any{want, slices.Compact(codes)})
			},
		})
		w.evict(0)
		w.equal(w.status().Usage, artifact.Usage{})
	})
}

func TestAJobsNameStaysWhileSomethingNeedsIt(t *testing.T) {
	w := newWorld(t).upgrade()
	for _, name := range []string{"used", "skipped", "free"} {
		w.add(name, fromJob(w.compile(name, "v"), "job", name))
	}
	w.add("model", w.compile("model", "v", onName("used")))
	succeed(w, func(tx storeapi.Tx) (any, error) {
		return nil, tx.SetStrategy(codeOf("skipped"), artifact.Strategy{Own: artifact.Skip})
	})
	underWay, pinned := w.compile("late", "v", onName("free")), w.status().Revision
	w.equal([]any{w.evict(0), w.names()}, "[3 [model skipped used]]")

	w.add("used", w.compile("other", "v"))
	w.equal(w.valid("model", 0), "[]")
	w.add("free", w.compile("next", "v"))
	w.equal(errors.Is(w.publish(underWay), artifact.Stale), true)
	then, err := w.timeline("free", pinned)
	w.equal([]any{len(then.Entries), err}, []any{0, nil})
}

func TestInvalidatingALabelClosesItsEntriesEvenWithoutAnEdge(t *testing.T) {
	w := newWorld(t).upgrade()
	w.add("", fromJob(w.compile("kernel", "labelled"), "job", "torch/f"))
	w.add("", fromJob(w.compile("kernel", "other"), "job", "torch/g"))
	w.equal([]any{w.invalidate(onName("torch/f")).Count, w.valid("kernel", 0)}, "[1 [other]]")
}

func TestFramesFromVersion1BecomeEvictableInTheOrderOfTheirUse(t *testing.T) {
	w := newWorld(t)
	frame := func(name string) {
		p := w.compile("torch-frame", "v")
		p.Code.Hash, p.Entries[0].Code = codeOf(name), codeOf(name)
		w.add(name, p)
	}
	frame("read")
	frame("unread")
	w.add("model", w.compile("model", "v"))
	w.equal(w.evict(0), 0)

	w.upgrade()
	succeed(w, func(tx storeapi.Tx) (any, error) {
		tx.Touch(storeapi.CodeItem(codeOf("read")), tx.Cursor().Revision)
		return nil, nil
	})
	frame("new")
	for _, want := range []string{"[model new read]", "[model new]", "[model]", "[model]"} {
		w.evict(w.status().Usage.Bytes - 1)
		w.equal(w.names(), want)
	}
	w.equal(storeapi.Satisfies(w.store, func(v storeapi.View) bool { return v.Evictable(0) }), false)
}

func TestHitsAreKeptOnlyForStoredCodesAndNeverOverflow(t *testing.T) {
	w := newWorld(t).upgrade()
	count := func(code string, hits storeapi.HitCount) {
		succeed(w, func(tx storeapi.Tx) (any, error) {
			tx.CountHits(codeOf(code), hits)
			return nil, nil
		})
	}
	count("f", storeapi.HitCount{Hits: 5})
	w.add("", fromJob(w.compile("f", "v"), "job", "f"))
	count("f", storeapi.HitCount{Hits: 2, SavedMillis: 1500})
	s := w.list()[0]
	w.equal([]any{s.Hits, s.SecondsSaved, s.LastHit.Unix(), s.Time.Unix()}, []any{2, 1.5, w.now.Unix(), w.now.Unix()})
	for range 3 {
		count("f", storeapi.HitCount{Hits: 1 << 62})
	}
	w.equal(w.list()[0].Hits, 1<<53-1)

	w.evict(0)
	w.add("", fromJob(w.compile("f", "v"), "job", "f"))
	w.equal(w.list()[0].Hits, 0)
}

func TestAnOriginOverItsLimitsIsRefusedByName(t *testing.T) {
	w, many := newWorld(t).upgrade(), map[string]string{}
	for i := range 33 {
		many[fmt.Sprint(i)] = ""
	}
	for want, origin := range map[string]artifact.Origin{
		"job has 256 bytes":       {Job: strings.Repeat("j", 256)},
		"reason has 1025 bytes":   {Reason: strings.Repeat("r", 1025)},
		"label is not UTF-8":      {Label: "\xff"},
		"at most 32 traits":       {Traits: many},
		"trait name has 65 bytes": {Traits: map[string]string{strings.Repeat("n", 65): ""}},
		`trait "n" has 513 bytes`: {Traits: map[string]string{"n": strings.Repeat("v", 513)}},
	} {
		p := w.compile("f", "v")
		p.Entries[0].Origin = origin
		if err := w.publish(p); !errors.Is(err, artifact.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
