package web

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const listPage = 50

// A List is one page of the codes that match a search.
type List struct {
	Rows []row  `json:"rows"`
	Next string `json:"next,omitempty"` // the "after" of the next page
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

// List finds the codes that have q in a name or at the start of their hash.
func (*Page) List(codes service.Inspector, r *http.Request) (List, error) {
	query := r.URL.Query()
	return service.Inspect(codes, func(v storeapi.View) (List, error) {
		list, last := List{Rows: []row{}}, ""
		for cursor, code := range search(v, strings.ToLower(strings.TrimSpace(query.Get("q"))), query.Get("after")) {
			if len(list.Rows) == listPage {
				list.Next = last
				break
			}
			state, total, err := v.StatePage(code, 0, 1)
			if err != nil {
				return list, err
			}
			next := row{Code: code, Names: state.Names, Language: state.Code.Language, Inputs: params(state.Code.Inputs), Variants: total}
			for _, file := range state.Code.Source {
				next.Source += file.Blob.Size
			}
			if total > 0 {
				next.Published, next.Label = state.Entries[0].Published, storeapi.LabelOf(&state.Entries[0].Entry)
			}
			list.Rows, last = append(list.Rows, next), cursor
		}
		return list, nil
	})
}

// A search has two phases. A cursor into its results starts with the phase.
const (
	byName = "name:"
	byHash = "hash:"
)

// search yields each match once, with its cursor: first by name, then the rest by hash.
func search(v storeapi.View, text, after string) iter.Seq2[string, artifact.Digest] {
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
	firstMatch := func(code artifact.Digest) string {
		names := v.NamesOf(code)
		if i := slices.IndexFunc(names, matches); i >= 0 {
			return names[i]
		}
		return ""
	}
	return func(yield func(string, artifact.Digest) bool) {
		var lastHash artifact.Digest
		if digits, namesDone := strings.CutPrefix(after, byHash); namesDone {
			lastHash, _ = artifact.ParseDigest(digits) // a malformed cursor starts the phase again
		} else {
			for name, code := range v.Names(strings.TrimPrefix(after, byName)) {
				if matches(name) && name == firstMatch(code) && !yield(byName+name, code) {
					return
				}
			}
		}
		for code := range v.Codes(text, lastHash) {
			if firstMatch(code) == "" && !yield(byHash+code.String(), code) {
				return
			}
		}
	}
}
