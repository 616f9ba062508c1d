package web

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	maxSide    = 14  // boxes on each side of a graph's own code
	maxSampled = 100 // the newest entries of a code, whose edges are drawn
	maxDropped = 100 // codes that a preview lists
)

// A Graph is what a code depends on and what depends on it.
type Graph struct {
	Boxes []*box   `json:"boxes"` // the code itself first
	Links [][2]int `json:"links"` // from a dependency to its dependent
	// Hidden counts the boxes on each side, upstream first, that were found and left out.
	Hidden [2]int `json:"hidden"`
}

// A box is a code or a named dependency.
type box struct {
	artifact.Edge
	Label string `json:"label"`
	Layer int    `json:"layer"` // steps from the code; negative upstream
}

// boxOf returns the box to which an edge leads. Edges on a code's names and entries lead to the code.
func boxOf(v storeapi.View, e artifact.Edge) box {
	code, _ := artifact.ParseDigest(e.To)
	switch e.Kind {
	case artifact.OnName:
		named, isCode := codeNamed(v, e.To)
		if !isCode {
			return box{Edge: e, Label: e.To}
		}
		code = named
	case artifact.OnEntry:
		record, err := v.Entry(code)
		if err != nil {
			return box{Edge: e, Label: e.String()}
		}
		code = record.Code
	}
	return box{Edge: onCode(code), Label: label(v, code)}
}

func onCode(code artifact.Digest) artifact.Edge {
	return artifact.Edge{Kind: artifact.OnCode, To: code.String()}
}

// inScopeOf narrows a view to the first of its scopes that has a code, since lists of names and entries cover one scope.
func inScopeOf(v storeapi.View, code artifact.Digest) storeapi.View {
	if scope, found := v.ScopeOf(code); found {
		return v.Through(storeapi.Scopes{scope})
	}
	return v
}

func label(v storeapi.View, code artifact.Digest) string {
	v = inScopeOf(v, code)
	if names := v.NamesOf(code); len(names) > 0 {
		return names[0]
	}
	if state, total, _ := v.StatePage(code, 0, 1); total > 0 {
		return cmp.Or(storeapi.LabelOf(&state.Entries[0].Entry), code.Short())
	}
	return code.Short()
}

// edgesOf returns the edges of a code, and of some of its newest entries.
func edgesOf(v storeapi.View, code artifact.Digest, entries int) []artifact.Edge {
	state, _, err := inScopeOf(v, code).StatePage(code, 0, entries)
	if err != nil {
		return nil
	}
	edges := [][]artifact.Edge{state.Depends}
	for _, r := range state.Entries {
		edges = append(edges, r.Edges, r.Inherited)
	}
	return artifact.JoinEdges(edges...)
}

// dependencies returns the boxes on which a box depends.
func dependencies(v storeapi.View, b *box) (boxes []box) {
	if b.Kind != artifact.OnCode {
		return nil
	}
	code, _ := artifact.ParseDigest(b.To)
	for _, e := range edgesOf(v, code, maxSampled) {
		boxes = append(boxes, boxOf(v, e))
	}
	return boxes
}

// Graph draws the surroundings of a code, nearest first.
func (*Page) Graph(codes service.Inspector, r *http.Request) (*Graph, error) {
	return service.Inspect(codes, func(v storeapi.View) (*Graph, error) {
		code, err := v.Resolve(r.PathValue("code"))
		if err != nil {
			return nil, err
		}
		v = v.Through(codes.Scopes()) // its dependencies may be in shared scopes
		g := &graphBuilder{Graph: &Graph{Links: [][2]int{}}, view: v, positions: map[artifact.Edge]int{}}
		g.Boxes, g.positions[onCode(code)] = []*box{new(boxOf(v, onCode(code)))}, 0
		for i := 0; i < len(g.Boxes); i++ {
			for _, b := range dependencies(v, g.Boxes[i]) {
				g.add(b.Edge, g.Boxes[i].Layer-1)
			}
		}
		if err := g.addDependents(code); err != nil {
			return nil, err
		}
		g.link()
		return g.Graph, nil
	})
}

type graphBuilder struct {
	*Graph
	view      storeapi.View
	positions map[artifact.Edge]int // in Boxes, or -1 if hidden
	shown     [2]int
}

func (g *graphBuilder) add(e artifact.Edge, layer int) {
	side := min(max(layer, 0), 1)
	if _, known := g.positions[e]; known {
		return
	}
	if g.shown[side] == maxSide {
		g.positions[e] = -1
		g.Hidden[side]++
		return
	}
	b := boxOf(g.view, e)
	b.Layer, g.positions[e] = layer, len(g.Boxes)
	g.Boxes = append(g.Boxes, &b)
	g.shown[side]++
}

// addDependents adds the codes that would lose entries along with the given one.
func (g *graphBuilder) addDependents(code artifact.Digest) error {
	impact, err := g.view.Fallout([]artifact.Edge{onCode(code)})
	if err != nil {
		return err
	}
	layers := map[artifact.Digest]int{code: 0}
	for _, entry := range impact.Fallen {
		if _, known := layers[entry.Code]; known {
			continue
		}
		layers[entry.Code] = 1
		if entry.After >= 0 {
			layers[entry.Code] += layers[impact.Fallen[entry.After].Code]
		}
		g.add(onCode(entry.Code), layers[entry.Code])
	}
	return nil
}

func (g *graphBuilder) link() {
	for to, dependent := range g.Boxes {
		for _, b := range dependencies(g.view, dependent) {
			if from, known := g.positions[b.Edge]; known && from >= 0 && from != to && !slices.Contains(g.Links, [2]int{from, to}) {
				g.Links = append(g.Links, [2]int{from, to})
			}
		}
	}
}

// A Preview is what an invalidation would drop from the first of its scopes.
type Preview struct {
	Scopes  string     `json:"scopes"`
	Entries int        `json:"entries"`
	Codes   int        `json:"codes"`
	Dropped []*dropped `json:"dropped"` // the nearest codes
}

type dropped struct {
	Code    artifact.Digest `json:"code"`
	Label   string          `json:"label"`
	Entries int             `json:"entries"`
	Via     string          `json:"via"` // what it depends on; empty if it is the root itself
}

// Preview is a dry run of invalidating the edge in the query.
func (*Page) Preview(codes service.Inspector, r *http.Request) (*Preview, error) {
	roots, err := service.InvalidationRoots([]artifact.Edge{{Kind: artifact.EdgeKind(r.URL.Query().Get("kind")), To: r.URL.Query().Get("to")}})
	if err != nil {
		return nil, err
	}
	return service.Inspect(codes, func(v storeapi.View) (*Preview, error) {
		v = v.Through(codes.Scopes()) // a path may lead through a shared scope
		impact, err := v.Fallout(roots)
		if err != nil {
			return nil, err
		}
		preview, byCode := &Preview{Scopes: codes.Scopes().String(), Entries: impact.Count, Dropped: []*dropped{}}, map[artifact.Digest]*dropped{}
		for _, entry := range impact.Fallen {
			d := byCode[entry.Code]
			if d == nil {
				d = &dropped{Code: entry.Code}
				byCode[entry.Code] = d
				if len(byCode) <= maxDropped {
					d.Label, preview.Dropped = label(v, d.Code), append(preview.Dropped, d)
					if via := boxOf(v, entry.Via); via.Edge != onCode(d.Code) {
						d.Via = via.Label
					}
				}
			}
			d.Entries++
		}
		preview.Codes = len(byCode)
		return preview, nil
	})
}
