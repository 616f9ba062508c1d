package precompile

import (
	"cmp"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// inAdmissionOrder orders a state's entries so that a look-up tries an earlier scope's first. The store
// lists one scope after another, but of the jit entries, the last to be admitted is tried first.
func inAdmissionOrder(entries []artifact.Record) []artifact.Record {
	position := map[string]int{}
	for i := range entries {
		if _, seen := position[entries[i].Scope]; !seen {
			position[entries[i].Scope] = len(position)
		}
	}
	if len(position) < 2 {
		return entries
	}
	rank := func(r *artifact.Record) int {
		if r.Kind == artifact.Precompiled {
			return position[r.Scope]
		}
		return -position[r.Scope]
	}
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b artifact.Record) int { return cmp.Compare(rank(&a), rank(&b)) })
	return entries
}
