package web

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/shape"
	"github.com/artifactd/artifactd/internal/format/storedplan"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/planner"
)

// maxProgram is the largest program that the page reads.
const maxProgram = 16 << 20

// A Program is a variant's kernels, and its memory plan for one shape.
type Program struct {
	Kernels []kernel `json:"kernels"`
	Tasks   int      `json:"tasks"`
	Foreign bool     `json:"foreign"` // only its libraries are known

	Picture string `json:"picture,omitempty"` // SVG; none if the arena is empty
	Peak    int64  `json:"peak"`
	Problem string `json:"problem,omitempty"` // why there is no plan for the shape
}

type kernel struct {
	Symbol  string        `json:"symbol"`
	Library artifact.Blob `json:"library"`
	Tasks   []string      `json:"tasks"` // those that launch it
}

// Program describes an entry's program.
func (p *Page) Program(codes service.Inspector, r *http.Request) (*Program, error) {
	id, err := wire.PathDigest(r, "entry")
	if err != nil {
		return nil, err
	}
	state, err := service.Inspect(codes, func(v storeapi.View) (*artifact.State, error) { return stateOfEntry(v, id) })
	if err != nil {
		return nil, err
	}
	entry := &state.Entries[0].Entry
	if language := state.Code.Language; language != "onnx" && language != artifact.BundleLanguage {
		return foreignProgram(entry), nil
	}
	if entry.Program.Size > maxProgram {
		return nil, artifact.Refuse(artifact.TooLarge, "the program has %d bytes, and the page reads up to %d; artifactctl plan has no such limit", entry.Program.Size, maxProgram)
	}
	select {
	case p.drawing <- struct{}{}:
		defer func() { <-p.drawing }()
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	program, err := storedplan.Fetch(r.Context(), codes, entry)
	if err != nil {
		return nil, artifact.Refuse(artifact.Conflict, "this node cannot read the program: %v", err)
	}
	view := &Program{Kernels: make([]kernel, len(program.Kernels)), Tasks: len(program.AllTasks())}
	for i, k := range program.Kernels {
		view.Kernels[i] = kernel{k.Symbol, entry.Libraries[k.Library], []string{}}
	}
	for _, task := range program.AllTasks() {
		view.Kernels[task.Kernel].Tasks = append(view.Kernels[task.Kernel].Tasks, task.Name)
	}
	if err := draw(r.Context(), codes, view, state, r.URL.Query().Get("shape")); err != nil {
		view.Problem = err.Error()
	}
	return view, nil
}

// foreignProgram lists the libraries of an entry that another compiler's runtime executes.
func foreignProgram(entry *artifact.Entry) *Program {
	view := &Program{Kernels: []kernel{}, Foreign: true}
	for _, library := range entry.Libraries {
		view.Kernels = append(view.Kernels, kernel{Library: library})
	}
	return view
}

// stateOfEntry returns the state of an entry's code, with that entry alone.
func stateOfEntry(v storeapi.View, id artifact.Digest) (*artifact.State, error) {
	record, err := v.Entry(id)
	if err != nil {
		return nil, err
	}
	state, _, err := v.StatePage(record.Code, 0, 0)
	if err == nil {
		state.Entries = []artifact.Record{record}
	}
	return state, err
}

func draw(ctx context.Context, codes service.Inspector, view *Program, state *artifact.State, shapeText string) (err error) {
	var given shape.Shape
	if shapeText != "" {
		given, err = shape.Parse(shapeText)
		if err != nil {
			return err
		}
	}
	state.Code.Inputs, err = fitInputs(state.Code.Inputs, state.Entries[0].Guards, given)
	if err != nil {
		return err
	}
	plan, err := storedplan.Find(ctx, codes, state, "", shape.Shape{})
	if err != nil || len(plan.Buffers) == 0 {
		return err
	}
	var picture strings.Builder
	if err := planner.WriteSVG(&picture, cmp.Or(plan.Inputs, "no inputs"), plan.Problem, plan.Solution); err != nil {
		return err
	}
	view.Picture, view.Peak = picture.String(), plan.Peak
	return nil
}
