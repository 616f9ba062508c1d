package ops_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// markdown is what links start from and point at in one page.
type markdown struct{ links, anchors []string }

// readManual reads the Markdown files at the root and under docs, by their paths.
func readManual(t *testing.T, repository fs.FS) map[string]markdown {
	pages := map[string]markdown{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(repository, pattern)
		must(t, err)
		for _, name := range names {
			text, err := fs.ReadFile(repository, name)
			must(t, err)
			pages[name] = parseMarkdown(string(text))
		}
	}
	return pages
}

func parseMarkdown(text string) (page markdown) {
	text = codeBlock.ReplaceAllString(text, "")
	for _, m := range heading.FindAllStringSubmatch(text, -1) {
		// GitHub's rule for turning a heading into an anchor.
		words := punctuation.ReplaceAllString(strings.ToLower(m[1]), "")
		page.anchors = append(page.anchors, strings.ReplaceAll(words, " ", "-"))
	}
	for _, m := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
		if !strings.Contains(m[1], "://") {
			page.links = append(page.links, m[1])
		}
	}
	return page
}

// brokenLinks lists, as "PAGE: LINK", the links to a file or a heading that does not exist.
func brokenLinks(t *testing.T, repository fs.FS) (broken []string) {
	pages := readManual(t, repository)
	for name, page := range pages {
		for _, target := range page.links {
			file, anchor, hasAnchor := strings.Cut(target, "#")
			if file == "" {
				file = path.Base(name)
			}
			file = path.Join(path.Dir(name), file)
			if _, err := fs.Stat(repository, file); err != nil || hasAnchor && !slices.Contains(pages[file].anchors, anchor) {
				broken = append(broken, name+": "+target)
			}
		}
	}
	slices.Sort(broken)
	return broken
}

func TestTheManualsLinksResolve(t *testing.T) {
	t.Parallel()
	for _, broken := range brokenLinks(t, os.DirFS("../..")) {
		t.Errorf("broken link in %s", broken)
	}
}

func TestTheManualsIndexListsEveryPage(t *testing.T) {
	t.Parallel()
	const index = "docs/README.md"
	pages := readManual(t, os.DirFS("../.."))
	if len(pages[index].links) == 0 {
		t.Fatalf("%s is missing or has no links", index)
	}
	for name := range pages {
		if relative, inDocs := strings.CutPrefix(name, "docs/"); inDocs && name != index && !slices.Contains(pages[index].links, relative) {
			t.Errorf("%s does not list %s", index, name)
		}
	}
}

func TestTheLinkCheckFindsMissingFilesAndHeadings(t *testing.T) {
	t.Parallel()
	got := brokenLinks(t, fstest.MapFS{
		"README.md":     {Data: []byte("# Top\n[a](docs/a/one.md#what-load-checks) [b](docs/a/one.md#comment) [c](two.md) `[d](code.md)`\n")},
		"docs/a/one.md": {Data: []byte("## What `load` checks\n```sh\n# comment\n```\n[e](../../README.md#top) [f](#what-load-checks) [g](#top)\n")},
	})
	want := []string{"README.md: docs/a/one.md#comment", "README.md: two.md", "docs/a/one.md: #top"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
