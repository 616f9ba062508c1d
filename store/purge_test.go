package store_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// as returns the same store as a token uses it.
func (w *world) as(token string) *world {
	other := *w
	other.token = token
	return &other
}

// purge runs it to its end, checks each page against its dry run, and describes what went.
func (w *world) purge(token string, since time.Time) (removed []string, pages int) {
	request := artifact.Purge{Token: token, Since: since}
	for more := true; more; more = request.From != "" {
		p, err := storeapi.ParsePurge(request)
		w.equal(err, nil)
		dry, _ := seen(w, func(v storeapi.View) (*artifact.Writes, error) { return v.Written(&p), nil })
		page := succeed(w, func(tx storeapi.Tx) (*artifact.Writes, error) { return tx.Purge(&p) })
		w.equal(page, dry)
		for _, write := range page.Writes {
			removed = append(removed, write.Kind+":"+write.Scope+":"+write.Key+write.Name)
		}
		request.From, pages = page.Next, pages+1
	}
	return removed, pages
}

func TestAPurgeUndoesWhatOneTokenWroteSinceATime(t *testing.T) {
	w := newWorld(t).upgrade()
	good, bad := w.in("main").as("good"), w.in("main").as("bad")
	good.add("model", good.compile("v1", "v"))
	good.add("model", good.compile("v2", "v"))
	good.add("undone", good.compile("v1", "v"))
	good.add("undone", good.compile("v2", "v"))
	bad.add("", bad.compile("earlier", "v"))
	w.equal(bad.putSized("n/earlier", 1), nil)

	since := w.now.Add(time.Hour)
	good.now, bad.now, w.now = since, since, since
	bad.add("model", bad.compile("evil", "v"))
	bad.add("new", bad.compile("evil", "v"))
	bad.add("job", fromJob(bad.compile("frame", "v"), "j", "l"))
	bad.add("passed", bad.compile("evil", "v"))
	good.add("passed", good.compile("v2", "v"))
	_, err := bad.rollback("undone")
	w.equal(err, nil)
	bad.add("", bad.compile("v2", "poisoned"))
	bad.add("", bad.compile("reset", "v"))
	pr := w.in("pr,main").as("good")
	pr.add("", pr.compile("app", "v", onName("model")))
	pr.add("", pr.compile("tool", "v", onCode("reset")))
	pr.add("", pr.compile("unrelated", "v", onCode("v1")))
	pinned := w.status().Revision
	succeed(bad, func(tx storeapi.Tx) (int, error) { return tx.Reset(codeOf("reset"), true) })
	for _, put := range []error{bad.putSized("n/bad", 1), bad.putSized("n/mended", 1), good.putSized("n/mended", 2), w.as("bad").putSized("n/bad", 1), good.as("bad2").putSized("n/like", 1)} {
		w.equal(put, nil)
	}
	w.equal(bad.holdFor(time.Hour, "n/bad"), true)

	removed, _ := w.purge("bad", since)
	w.equal(strings.Join(removed, " "), "name:main:model name:main:new name:main:passed name:main:undone name:main:job "+
		strings.Repeat("entry:main: ", 4)+"object:default:bad object:main:bad")
	v2, none := codeOf("v2"), artifact.Digest{}
	w.equal([]artifact.Digest{good.resolve("model"), good.resolve("undone"), good.resolve("passed"), good.resolve("new"), good.resolve("job")}, []artifact.Digest{v2, v2, v2, none, none})
	w.equal([][]string{good.valid("v2", 0), good.valid("earlier", 0), good.valid("evil", pinned), good.valid("reset", pinned)}, [][]string{{"v"}, {"v"}, nil, nil})
	w.equal([][]string{pr.valid("app", 0), pr.valid("tool", 0), pr.valid("unrelated", 0)}, [][]string{nil, nil, {"v"}})
	w.equal([][]string{good.keysIn("n"), w.keysIn("n")}, [][]string{{"earlier", "like", "mended"}, nil})
	w.equal(w.restored(t).space(), w.space())

	_, err = good.rollback("passed")
	w.equal(err != nil, true)
	move, err := good.rollback("model")
	w.equal([]any{err, move.Code}, []any{nil, codeOf("v1")})
	removed, _ = w.purge("bad", since)
	w.equal(removed, []string(nil))
}

func TestAPurgeGoesInBoundedSteps(t *testing.T) {
	w := newWorld(t).upgrade()
	payload, blob, err := w.store.PackStream(strings.NewReader("x"), -1)
	w.equal(err, nil)
	fill := func(by *world, namespace string, count int) {
		_, err := change(by, payload, func(tx storeapi.Tx) (_ any, err error) {
			for i := 0; i < count && err == nil; i++ {
				err = tx.PutObject(by.key(fmt.Sprint(namespace, "/", i)), blob)
			}
			return nil, err
		})
		w.equal(err, nil)
	}
	fill(w.as("good"), "a", 17_000)
	fill(w.as("bad"), "b", 600)
	fill(w.in("pr").as("bad"), "b", 600)
	removed, pages := w.purge("bad", time.Time{})
	w.equal([]any{len(removed), pages, w.status().Usage.Objects}, []any{1200, 4, 17_000})
}

func TestAPurgeKnowsWhoMovedANameThatHasNoHistory(t *testing.T) {
	w := newWorld(t)
	w.add("old", w.compile("honest", "v"))
	w.upgrade()
	good, bad := w.as("good"), w.as("bad")
	good.add("theirs", fromJob(good.compile("honest", "v"), "j", "l"))
	for _, name := range []string{"old", "new", "twice"} {
		bad.add(name, fromJob(bad.compile("evil", "v"), "j", "l"))
	}
	bad.add("twice", bad.compile("worse", "v"))                // which starts a history with the job's binding
	good.add("", fromJob(good.compile("evil", "w"), "j", "l")) // a miss on the token's code
	w.purge("bad", w.now)
	none := artifact.Digest{}
	w.equal([]artifact.Digest{w.resolve("old"), w.resolve("new"), w.resolve("twice"), w.resolve("theirs")}, []artifact.Digest{none, none, none, codeOf("honest")})
}
