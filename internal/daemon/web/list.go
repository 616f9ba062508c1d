package web

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	listPage = 50
	// The store indexes dependencies by a hash of their names, so a search for part of one reads codes.
	maxCodesRead    = 5000
	maxDependencies = 20
)

// A List is one page of the codes that match a search.
type List struct {
	Scopes string `json:"scopes"` // of the request
	Rows   []row  `json:"rows"`
	paging
	// Named is the code whose name is the whole search, on whichever page it is.
	Named artifact.Digest `json:"named,omitzero"`
	// Dependencies are the named dependencies that match, on the first page of a search.
	Dependencies     []string `json:"dependencies"`
	MoreDependencies int      `json:"more_dependencies"`
}

// paging places a page in its list. A cursor stands for the same place however the list changes.
type paging struct {
	Skipped  int    `json:"skipped"`            // rows before this page
	Previous string `json:"previous,omitempty"` // a cursor; the first page's is empty
	Next     string `json:"next,omitempty"`     // empty on the last page
}

type row struct {
	Code      artifact.Digest   `json:"code"`
	Names     []string          `json:"names"`
	Label     string            `json:"label,omitempty"` // of the newest variant
	Language  string            `json:"language"`
	Inputs    []param           `json:"inputs"`
	Variants  int               `json:"variants"`
	Published artifact.Revision `json:"published"` // of the newest variant
	Source    int64             `json:"source"`    // bytes
}

// List finds the codes that have ?q in a name or at the start of their hash, from the cursor ?after.
func (*Page) List(codes service.Inspector, r *http.Request) (List, error) {
	text, after := strings.TrimSpace(r.URL.Query().Get("q")), r.URL.Query().Get("after")
	return service.Inspect(codes, func(v storeapi.View) (List, error) {
		matches, place := pageOf(search(v, strings.ToLower(text)), after)
		list := List{Scopes: codes.Scopes().String(), Rows: []row{}, paging: place, Dependencies: []string{}}
		for _, m := range matches {
			next, err := rowOf(v, m.code)
			if err != nil {
				return list, err
			}
			list.Rows = append(list.Rows, next)
		}
		if text == "" || list.Skipped > 0 {
			return list, nil
		}
		list.Named, _ = codeNamed(v, text)
		names, err := searchDependencies(v, text)
		list.Dependencies = append(list.Dependencies, names[:min(len(names), maxDependencies)]...)
		list.MoreDependencies = len(names) - len(list.Dependencies)
		return list, err
	})
}

func rowOf(v storeapi.View, code artifact.Digest) (row, error) {
	state, total, err := v.StatePage(code, 0, 1)
	if err != nil {
		return row{}, err
	}
	r := row{Code: code, Names: state.Names, Language: state.Code.Language, Inputs: params(state.Code.Inputs), Variants: total}
	for _, file := range state.Code.Source {
		r.Source += file.Blob.Size
	}
	if total > 0 {
		r.Published, r.Label = state.Entries[0].Published, storeapi.LabelOf(&state.Entries[0].Entry)
	}
	return r, nil
}

// A match is a code that a search found. Matches come in the order of their cursors.
type match struct {
	cursor string
	code   artifact.Digest
}

// A search has two phases, and a cursor starts with its phase.
const (
	byName = "1:"
	byHash = "2:"
)

// pageOf returns the matches that follow a cursor, or the last page if none are left there.
func pageOf(matches iter.Seq[match], after string) (page []match, place paging) {
	var passed []match
	for m := range matches {
		if m.cursor <= after {
			passed = append(passed, m)
			continue
		}
		if len(page) == listPage {
			place.Next = page[listPage-1].cursor
			break
		}
		page = append(page, m)
	}
	if len(page) == 0 {
		last := max(len(passed)-1, 0) / listPage * listPage
		passed, page = passed[:last], passed[last:]
	}
	place.Skipped = len(passed)
	if len(passed) > listPage {
		place.Previous = passed[len(passed)-listPage-1].cursor
	}
	return page, place
}

// search yields each match once: first by name, then the rest by hash.
func search(v storeapi.View, text string) iter.Seq[match] {
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
	firstMatch := func(code artifact.Digest) string {
		names := v.NamesOf(code)
		if i := slices.IndexFunc(names, matches); i >= 0 {
			return names[i]
		}
		return ""
	}
	return func(yield func(match) bool) {
		for name, code := range v.Names("") {
			if matches(name) && name == firstMatch(code) && !yield(match{byName + name, code}) {
				return
			}
		}
		for code := range v.Codes(text, artifact.Digest{}) {
			if firstMatch(code) == "" && !yield(match{byHash + code.String(), code}) {
				return
			}
		}
	}
}

// codeNamed is like Resolve, but takes nothing for a hash.
func codeNamed(v storeapi.View, name string) (artifact.Digest, bool) {
	code, err := v.Resolve(name)
	if err != nil || !slices.Contains(inScopeOf(v, code).NamesOf(code), name) {
		return artifact.Digest{}, false
	}
	return code, true
}

// searchDependencies returns the named dependencies that contain text, shortest first. It leaves out
// the names of codes. A whole name is always found, and a part of one in the codes that it reads.
func searchDependencies(v storeapi.View, text string) (names []string, _ error) {
	seen, read := map[string]bool{}, 0
	for code := range v.Codes("", artifact.Digest{}) {
		if read++; read > maxCodesRead {
			break
		}
		for _, e := range edgesOf(v, code, 1) {
			if e.Kind == artifact.OnName {
				seen[e.To] = true
			}
		}
	}
	if whole := []artifact.Edge{{Kind: artifact.OnName, To: text}}; !seen[text] && storeapi.CheckEdges(whole) == nil {
		impact, err := v.Fallout(whole)
		if err != nil {
			return nil, err
		}
		seen[text] = impact.Count > 0
	}
	for name, used := range seen {
		if !used || !strings.Contains(strings.ToLower(name), strings.ToLower(text)) {
			continue
		}
		if _, isCode := codeNamed(v, name); !isCode {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	return names, nil
}
