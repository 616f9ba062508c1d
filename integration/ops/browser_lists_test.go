//go:build browser

package ops_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestPageFindsWhatWasTyped(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	publish(t, n.Client(), sketch(t, "a-bert", 1), sketch(t, "bert", 1, "libs/cudnn"), sketch(t, "team/é 100%?", 1, "bert"), sketch(t, "zebra", 1))
	b := openTab(t, n.URL())
	b.counts("#codes tbody tr", 4)
	for typed, title := range map[string]string{"zeb": "zebra", "bert": "bert", "cudnn": "libs/cudnn"} {
		// In one step, so that Enter always comes within the search's delay.
		b.eval(fmt.Sprintf(`(search.value = %q, search.dispatchEvent(new Event("input")), search.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"})))`, typed))
		b.until(`"<" + document.querySelector("h1 bdi")?.textContent + ">"`, "<"+title+">")
		b.eval("history.back()")
		b.until(`document.querySelector("#search")?.value`, typed)
		b.visit("/")
		b.counts("#codes tbody tr", 4)
	}

	b.search("CUD")
	b.sees("#dependencies", "libs/cudnn")
	b.picture("search")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.sees("#preview", "would drop 2 variants of 2 codes", "bert", "invalidate --as-name libs/cudnn")
	b.picture("dependency")

	for fragment, want := range map[string]string{
		"/code/zebra": "zebra", "/code/team/é 100%25%3F": "team/é 100%?", "/code/" + hashOf("a-bert").Short(): "a-bert",
		"/code/nothing": `No code has the name or hash "nothing"`, "/elsewhere": "no view called “elsewhere”",
	} {
		b.visit(fragment)
		b.sees("main", "← All codes", want)
	}
}

func TestPageTurnsPagesWhileCodesChange(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	api, name := n.Client(), func(i int) string { return fmt.Sprintf("m%03d", i) }
	publishMany(t, api, 153, func(i int) artifact.Publication { return sketch(t, name(i), 1) })
	b := openTab(t, n.URL())
	shows := func(first, last, place string) {
		t.Helper()
		b.sees("#codes tbody tr:first-child", first)
		b.sees("#codes tbody tr:last-child", last)
		b.sees("#codes .pager", place)
	}
	remove := func(numbers ...int) {
		for _, i := range numbers {
			_, err := api.RemoveCode(t.Context(), hashOf(name(i)), artifact.RemoveOptions{})
			must(t, err)
		}
	}
	shows("m000", "m049", "1 to 50")
	b.click("#next")
	shows("m050", "m099", "51 to 100")
	b.until(`document.querySelector("#codes tbody tr").getBoundingClientRect().top > 56`, "true") // the page's start is in view
	b.click("#next")
	shows("m100", "m149", "101 to 150")
	b.do(chromedp.Reload())
	shows("m100", "m149", "101 to 150")

	publish(t, api, sketch(t, "a", 1), sketch(t, "b", 1), sketch(t, "m075+", 1))
	remove(99) // which the address names
	shows("m100", "m149", "103 to 152")
	b.click("#previous")
	shows("m050", "m098", "53 to 102")
	b.click("#previous")
	shows("m000", "m049", "3 to 52")
	b.click("#previous")
	shows("a", "m047", "1 to 50")
	for _, first := range []string{"m048", "m097", "m148"} {
		b.click("#next")
		b.sees("#codes tbody tr", first)
	}
	b.counts("#next[href]", 0)
	remove(148, 149, 150, 151, 152)
	shows("m097", "m147", "101 to 150") // the last page that there is
}

func TestPageKeepsItsPlaceAmongVariants(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	api, model := n.Client(), sketch(t, "model", 40)
	publishUpTo := func(end int) {
		part := model
		part.Entries = model.Entries[:end]
		publish(t, api, part)
	}
	publishUpTo(25)
	b := openTab(t, n.URL()+"/#/code/model")
	b.click("#next")
	b.sees("#variants .pager", "11 to 20 of 25")
	b.sees("#variants tbody tr", "x=14")
	publishUpTo(28)
	b.sees("#variants .pager", "14 to 23 of 28")
	b.sees("#variants tbody tr", "x=14")
	b.click("#previous")
	b.sees("#variants tbody tr", "x=24")

	bookmarked := model.Entries[3].ID().String()
	b.visit("/code/model?entry=" + bookmarked)
	b.sees("#elsewhere", "x=3")
	b.sees("#guards", "of shape 3")
	_, err := api.Invalidate(t.Context(), artifact.Invalidation{Roots: []artifact.Edge{{Kind: artifact.OnEntry, To: bookmarked}}})
	must(t, err)
	b.sees("#gone", bookmarked[:12], "is gone")
	b.until(`document.querySelector("#guards").checkVisibility()`, "false")
	b.counts("#variants [aria-current]", 0)
	b.picture("gone")
	b.click("#gone a")
	b.sees("#guards", "of shape 27")
}

func TestPageKeepsItsScrollPositionsOnAPhone(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, 1).Nodes[0]
	api := n.Client()
	publishMany(t, api, 30, func(i int) artifact.Publication { return sketch(t, fmt.Sprint("user-", i), 1, "base") })
	publish(t, api, sketch(t, "base", 1, "cudnn"))
	b := openTab(t, n.URL())
	b.do(chromedp.EmulateViewport(360, 700, chromedp.EmulateMobile, chromedp.EmulateTouch))
	staysThrough := func(selectors string, change func()) {
		t.Helper()
		positions := fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.scrollLeft + e.scrollTop)`, selectors)
		b.eval(fmt.Sprintf(`document.querySelectorAll(%q).forEach((e) => e.scrollTo(20, 20))`, selectors))
		scrolled := positions + ".every((offset) => offset > 0)"
		b.until(scrolled, "true")
		change()
		if b.eval(scrolled) != "true" {
			t.Errorf("after an update, %s are scrolled by %s", selectors, b.eval(positions))
		}
		b.until("document.documentElement.scrollWidth", "360")
	}

	must(t, api.Report(t.Context(), artifact.Tally{Client: "torch", Hits: 1}))
	b.sees("#clients", "torch")
	b.counts("#codes tbody tr", 31)
	staysThrough("html, #nodes .scroll, #clients .scroll, #codes .scroll", func() {
		must(t, api.Report(t.Context(), artifact.Tally{Client: "torch", Hits: 1000}))
		publish(t, api, sketch(t, "added", 1))
		b.sees("#clients", "1,001")
		b.sees("#codes", "added")
	})
	b.picture("phone-home")

	b.visit("/code/base?drop=name:cudnn")
	b.sees("#preview", "31 variants")
	staysThrough("#variants .scroll, #graph .scroll, #preview .scroll", func() {
		publish(t, api, sketch(t, "base", 2, "cudnn"), sketch(t, "late", 1, "base"))
		b.sees("#variants", "x=1")
		b.sees("#graph", "17 more dependents")
		b.sees("#preview", "33 variants")
	})
	b.picture("phone-code")
}
