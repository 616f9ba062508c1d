package web

import (
	"fmt"
	"sort"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const variantPage = 10

// A variantList is a code's valid entries, newest first. A cursor into it is a revision and a count
// of that revision's entries, so that a page stays in place while other revisions come and go.
type variantList struct {
	view  storeapi.View
	code  artifact.Digest
	total int
}

func (l variantList) published(position int) artifact.Revision {
	state, _, err := l.view.StatePage(l.code, position, 1)
	if err != nil || len(state.Entries) == 0 { // the view has failed, which Inspect reports
		return 0
	}
	return state.Entries[0].Published
}

// newerThan counts the entries that were published after a revision.
func (l variantList) newerThan(revision artifact.Revision) int {
	return sort.Search(l.total, func(i int) bool { return l.published(i) <= revision })
}

func (l variantList) cursor(position int) string {
	if position <= 0 || position >= l.total {
		return ""
	}
	revision := l.published(position)
	return fmt.Sprintf("%d.%d", revision, position-l.newerThan(revision))
}

// page places the page that starts at a cursor, or the last one if no entries are left there.
func (l variantList) page(cursor string) (paging, error) {
	start := 0
	if cursor != "" {
		var revision artifact.Revision
		var passed uint32
		if _, err := fmt.Sscanf(cursor, "%d.%d", &revision, &passed); err != nil {
			return paging{}, artifact.Refuse(artifact.Invalid, "%.40q is not a place in the list of variants", cursor)
		}
		start = min(l.newerThan(revision)+int(passed), l.newerThan(max(revision, 1)-1))
	}
	if start == l.total {
		start = max(l.total-1, 0) / variantPage * variantPage
	}
	return paging{Skipped: start, Previous: l.cursor(start - variantPage), Next: l.cursor(start + variantPage)}, nil
}
