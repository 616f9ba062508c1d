package storeapi

import (
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

// EntryPrefix marks a reference as an entry's ID, or the start of one.
const EntryPrefix = "entry:"

// builtFor is the prefix of a dependency on a name itself, whichever code it points at.
const builtFor = "built-for:"

// WithBuiltFor adds the root "built-for:NAME" for each root that is a name. An entry with
// that edge is invalidated with NAME, but stays when NAME is pointed at other code.
func WithBuiltFor(roots []artifact.Edge) []artifact.Edge {
	all := slices.Clone(roots)
	for _, root := range roots {
		name := builtFor + root.To
		implied := artifact.Edge{Kind: artifact.OnName, To: strings.ToValidUTF8(name[:min(len(name), maxName)], "")}
		if root.Kind == artifact.OnName && !strings.HasPrefix(root.To, builtFor) && !slices.Contains(roots, implied) {
			all = append(all, implied)
		}
	}
	return all
}

// LabelOf returns the label of an entry's origin, or else the name that it was built for, or "".
func LabelOf(e *artifact.Entry) string {
	if e.Origin.Label != "" {
		return e.Origin.Label
	}
	for _, edge := range e.Edges {
		if name, found := strings.CutPrefix(edge.To, builtFor); found {
			return name
		}
	}
	return ""
}
