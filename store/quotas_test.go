package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func (w *world) key(name string) storeapi.ObjectKey {
	namespace, key, _ := strings.Cut(name, "/")
	return storeapi.ObjectKey{Namespace: namespace, Key: key, Scope: w.scopes.Own()}
}

// putSized stores an object of some size, whose content is the same wherever that size is used.
func (w *world) putSized(name string, size int) error {
	payload, blob, err := w.store.PackStream(bytes.NewReader(make([]byte, size)), -1)
	w.equal(err, nil)
	_, err = change(w, payload, func(tx storeapi.Tx) (any, error) { return nil, tx.PutObject(w.key(name), blob) })
	return err
}

func (w *world) keysIn(namespace string) (keys []string) {
	page, _ := seen(w, func(v storeapi.View) (*artifact.Writes, error) {
		return v.Objects(w.key(namespace), "", math.MaxInt, w.now), nil
	})
	for _, o := range page.Writes {
		keys = append(keys, o.Key)
	}
	return keys
}

func (w *world) setQuota(scope, namespace string, limit int64) {
	succeed(w, func(tx storeapi.Tx) (any, error) {
		return nil, tx.SetQuotas([]artifact.Quota{{Scope: scope, Namespace: namespace, Limit: limit}})
	})
}

func (w *world) enforceQuotas() {
	for i := 0; storeapi.Satisfies(w.store, storeapi.View.OverQuota); i++ {
		w.equal(i < 100, true)
		succeed(w, storeapi.Tx.EvictOverQuota)
	}
}

func (w *world) holdFor(d time.Duration, name string) bool {
	return succeed(w, func(tx storeapi.Tx) (bool, error) {
		return tx.Hold(&storeapi.Hold{Keys: []storeapi.ObjectKey{w.key(name)}, For: d.Milliseconds(), Limit: math.MaxInt64})
	})
}

func (w *world) space(scopes ...storeapi.Scope) *artifact.SpaceReport {
	report, err := storeapi.Read(w.store, func(v storeapi.View) (*artifact.SpaceReport, error) {
		visible := func(scope storeapi.Scope, _ string) bool { return len(scopes) == 0 || slices.Contains(scopes, scope) }
		space := v.Space(visible)
		space.Codes = v.LargestCodes(visible)
		return space, nil
	})
	w.equal(err, nil)
	return report
}

// restored returns a store that was filled from a backup of this one, and so has counted its usage afresh.
func (w *world) restored(t interface {
	rapid.TB
	Cleanup(func())
}) *world {
	var backup bytes.Buffer
	w.equal(w.store.Backup(context.Background(), &backup, nil), nil)
	other := newWorld(t).upgrade()
	_, err := other.store.Restore(&backup, math.MaxInt64, func(step storeapi.RestoreStep, payload storeapi.Payload) (bool, error) {
		return change(other, payload, func(tx storeapi.Tx) (bool, error) { return tx.Restore(&step) })
	})
	w.equal(err, nil)
	return other
}

// anyUse draws a change to a few objects or codes.
func anyUse(t *rapid.T) func(*world) {
	name, size := rapid.SampledFrom([]string{"n/a", "n/b", "n/c", "nn/a", "nn/b"}).Draw(t, "object"), rapid.SampledFrom([]int{0, 100, 700}).Draw(t, "size")
	put, toCodes := func(w *world) { _ = w.putSized(name, size) }, anyChange(t)
	return rapid.SampledFrom([]func(*world){
		put, put, put, toCodes, toCodes, toCodes,
		func(w *world) {
			succeed(w, func(tx storeapi.Tx) (int, error) { return tx.DeleteObjects([]storeapi.ObjectKey{w.key(name)}) })
		},
		func(w *world) {
			succeed(w, func(tx storeapi.Tx) (any, error) {
				tx.Touch(storeapi.ObjectItem(w.key(name)), tx.Cursor().Revision)
				return nil, nil
			})
		},
		func(w *world) { w.holdFor(0, name) },
	}).Draw(t, "use")
}

func endHolds(tx storeapi.Tx) (any, error) {
	tx.EndHolds()
	return nil, nil
}

func TestTheCountersAgreeWithARecountAndWithWhatGCFrees(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t).upgrade()
		jobs := []*world{w, w.in("main"), w.in("pr,main")}
		w.setQuota("pr", "", 2000)
		for range rapid.IntRange(1, 40).Draw(t, "changes") {
			anyUse(t)(rapid.SampledFrom(jobs).Draw(t, "job"))
			switch rapid.IntRange(0, 19).Draw(t, "maintenance") {
			case 7:
				w.evict(w.status().Usage.Bytes / 2)
			case 8:
				w.enforceQuotas()
			case 9:
				succeed(w, endHolds)
			}
		}
		report := w.space()
		w.equal(w.restored(t).space(), report)
		var entries, objects int64
		for _, scope := range report.Scopes {
			entries, objects = entries+scope.Entries, objects+scope.Objects
		}
		w.equal([]int64{entries, objects}, []int64{w.status().Usage.Entries, w.status().Usage.Objects})

		before := w.status()
		predicted, _ := storeapi.Read(w.store, func(v storeapi.View) (free [2]int64, _ error) {
			free[0], free[1] = v.Collectable(w.now)
			return free, nil
		})
		w.equal(w.status(), before)
		freed := succeed(w, storeapi.Tx.Collect).Bytes
		succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Expire(0, 0) })
		succeed(w, storeapi.Tx.Collect)
		w.equal(predicted, [2]int64{freed, before.Usage.Bytes - freed - w.status().Usage.Bytes})
	})
}

func TestAQuotaEvictsAllThatItMustAndNothingOfOthers(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		w := newWorld(t).upgrade()
		jobs := []*world{w, w.in("p"), w.in("pr-1,p"), w.in("pr-2"), w.in("team"), w.in("team2")}
		w.setQuota("pr-*", "", rapid.Int64Range(1, 3000).Draw(t, "limit"))
		w.setQuota("team", "n", rapid.Int64Range(1, 1500).Draw(t, "limit"))
		others := func() string {
			return fmt.Sprint(w.space(storeapi.DefaultScope, "p", "team2"), jobs[4].keysIn("nn"), w.space("team").Codes)
		}
		for range rapid.IntRange(1, 60).Draw(t, "changes") {
			anyUse(t)(rapid.SampledFrom(jobs).Draw(t, "job"))
			before := others()
			w.enforceQuotas()
			if rapid.IntRange(0, 4).Draw(t, "holds end") == 0 {
				succeed(w, endHolds)
				w.enforceQuotas()
			}
			w.equal(others(), before)
		}
		succeed(w, endHolds)
		w.enforceQuotas()
		quotas := w.space().Quotas
		w.equal(quotas[1].Used <= quotas[1].Limit, true)
		if quotas[0].Used > quotas[0].Limit { // then only what cannot be evicted is left
			w.equal(slices.Concat(jobs[2].keysIn("n"), jobs[2].keysIn("nn"), jobs[3].keysIn("n"), jobs[3].keysIn("nn")), []string(nil))
		}
	})
}

func TestAQuotaEvictsTheLeastRecentlyUsedHoweverFarBackItIs(t *testing.T) {
	w := newWorld(t).upgrade()
	team := w.in("team")
	payload, blob, err := w.store.PackStream(strings.NewReader("x"), -1)
	w.equal(err, nil)
	_, err = change(w, payload, func(tx storeapi.Tx) (_ any, err error) {
		for i := 0; i < 20_000 && err == nil; i++ {
			err = tx.PutObject(w.key(fmt.Sprint("old/", i)), blob)
		}
		return nil, err
	})
	w.equal(err, nil)
	w.setQuota("team", "", 2500)
	w.equal(errors.Join(team.putSized("n/a", 1000), team.putSized("n/b", 1000)), nil)
	succeed(w, func(tx storeapi.Tx) (any, error) {
		tx.Touch(storeapi.ObjectItem(team.key("n/a")), tx.Cursor().Revision)
		return nil, nil
	})
	w.equal(team.putSized("n/c", 1000), nil)

	// The store's own eviction waits for the walk, although the others' objects are older.
	limit := w.status().Usage.Bytes - 1
	w.equal([]int{w.evict(limit), w.evict(limit)}, []int{0, 1})
	w.equal([]any{team.keysIn("n"), len(w.keysIn("old"))}, []any{[]string{"a", "c"}, 20_000})
}

func TestAnObjectWhoseHoldEndsBehindTheWalkIsStillEvicted(t *testing.T) {
	w := newWorld(t).upgrade()
	w.setQuota("default", "n", 2000)
	w.equal(errors.Join(w.putSized("n/held", 1000), w.putSized("z/other", 1)), nil)
	w.equal(w.holdFor(0, "n/held"), true)
	w.equal(w.putSized("n/next", 700), nil)
	w.equal(w.holdFor(0, "n/next"), false) // over nine tenths
	w.setQuota("default", "n", 900)
	// An eviction takes a revision, so only within its change can a read be stamped as late as the end of the hold.
	succeed(w, func(tx storeapi.Tx) (int, error) {
		w.equal(tx.PutObject(w.key("z/other"), artifact.BlobOf(make([]byte, 1))), nil)
		tx.Touch(storeapi.ObjectItem(w.key("z/other")), tx.Cursor().Revision)
		return tx.EvictOverQuota()
	})
	w.equal(w.keysIn("n"), []string{"held"})
	succeed(w, endHolds)
	w.enforceQuotas()
	w.equal(w.keysIn("n"), []string(nil))
}

func TestWhatCannotBeEvictedIsRefusedPastAQuota(t *testing.T) {
	w := newWorld(t).upgrade()
	team, large := w.in("team"), func(letter string) string { return strings.Repeat(letter, 4000) }
	w.setQuota("team", "", 10_000)
	w.equal(errors.Is(team.putSized("n/huge", 10_000), artifact.TooLarge), true)
	w.equal(team.putSized("n/cached", 8000), nil)
	team.add("a", team.compile(large("a"), "v"))
	team.add("b", team.compile(large("b"), "v"))
	w.enforceQuotas()
	w.equal(team.keysIn("n"), []string(nil))

	before := w.space()
	err := team.publish(team.compile(large("c"), "v"))
	w.equal([]bool{errors.Is(err, artifact.TooLarge), strings.Contains(fmt.Sprint(err), "quota of 9.8 KiB on scope team")}, []bool{true, true})
	w.equal(w.space(), before)
	w.add("c", w.compile(large("c"), "v"))
	team.add("", fromJob(team.compile(large("c"), "v"), "job", "label"))
	w.enforceQuotas()
	w.equal([][]string{team.valid(large("a"), 0), team.valid(large("c"), 0), w.valid(large("c"), 0)}, [][]string{{"v"}, nil, {"v"}})
	_, err = team.remove(large("a"), false)
	w.equal(err, nil)
	team.add("c", team.compile(large("c"), "v"))
}

func TestAnUpgradeCountsWhatVersionOneStored(t *testing.T) {
	w := newWorld(t)
	w.add("m", w.compile("model", "v"))
	w.equal(w.putSized("n/k", 1000), nil)
	before := w.space()
	w.equal(before.Namespaces[0], artifact.SpaceUse{Scope: "default", Namespace: "n", Objects: 1, Bytes: 1000 + 2 + 128})
	w.equal([]any{before.Codes[0].Names, before.Codes[0].Bytes}, []any{[]string{"m"}, before.Namespaces[1].Bytes})
	w.equal(w.upgrade().space(), before)
}

// withSource gives a publication a source, which is its program too, and makes its entry evictable.
func withSource(p *artifact.Publication) *artifact.Publication {
	p.Code.Source, p.Entries[0].Kind = []artifact.File{{Path: "model", Blob: p.Entries[0].Program}}, artifact.JIT
	return p
}

func TestAWriterThatOutrunsEvictionCannotKeepMoreThanItsQuota(t *testing.T) {
	reset := func(w *world, code string, all bool) {
		succeed(w, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf(code), all) })
	}
	for way, keep := range map[string]func(w *world, code string) error{
		"tag": func(w *world, code string) error {
			w.add("", withSource(w.compile(code, "v")))
			_, err := w.tag(code, code[:1])
			return err
		},
		"publish a name": func(w *world, code string) error {
			p := w.add("", withSource(w.compile(code, "v")))
			p.Name = code[:1]
			return w.publish(p)
		},
		"reset a small entry": func(w *world, code string) error {
			p := w.add("", withSource(w.compile(code, "v")))
			p.Entries[0].Kind, p.Entries[0].Backend, p.Entries[0].Program = artifact.Precompiled, "small", artifact.BlobOf([]byte("small"))
			p.Code.Language = "small"
			defer reset(w, code, false)
			return w.publish(p)
		},
		"publish again": func(w *world, program string) error {
			p := fromJob(w.compile("one", "v"), "job", "label")
			p.Code.Language, p.Entries[0].Program = program, artifact.BlobOf([]byte(program))
			defer reset(w, "one", true)
			return w.publish(p)
		},
	} {
		t.Run(way, func(t *testing.T) {
			w := newWorld(t).upgrade().in("team")
			w.setQuota("team", "", 10_000)
			var err error
			for _, letter := range "abcdef" {
				err = keep(w, strings.Repeat(string(letter), 4000))
			}
			w.enforceQuotas()
			w.equal([]bool{errors.Is(err, artifact.TooLarge), w.space().Quotas[0].Used <= 10_000}, []bool{true, true})
		})
	}
}

func TestAQuotaKnowsItsUsageWheneverItWasSet(t *testing.T) {
	w := newWorld(t).upgrade()
	const each = 1000 + 2 + 128
	put := func(scope, name string) { w.equal(w.in(scope).putSized(name, 1000), nil) }
	over := func(w *world) bool { return storeapi.Satisfies(w.store, storeapi.View.OverQuota) }
	put("pr-1", "a/k")
	w.setQuota("pr-*", "", 3*each)
	put("pr-2", "a/k")
	w.setQuota("pr-*", "", 0)
	put("pr-2", "b/k")
	w.setQuota("pr-*", "", 3*each)
	w.setQuota("pr-*", "", 3*each)
	put("other", "a/k")
	w.equal([]bool{over(w), over(w.restored(t))}, []bool{false, false})
	put("pr-3", "a/k")
	w.equal([]bool{over(w), over(w.restored(t))}, []bool{true, true})
	w.enforceQuotas()
	w.equal(w.space().Quotas[0].Used, int64(3*each))
}
