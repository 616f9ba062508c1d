package web

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Code is a code with one page of its variants, newest first.
type Code struct {
	Code     artifact.Digest `json:"code"`
	Names    []string        `json:"names"`
	Label    string          `json:"label,omitempty"`
	Language string          `json:"language"`
	Inputs   []param         `json:"inputs"`
	Outputs  []param         `json:"outputs"`
	Strategy string          `json:"strategy"`
	Total    int             `json:"total"`
	Variants []variant       `json:"variants"`
	paging
	// Chosen is the variant that was asked for, on whichever page it is, or else the page's first.
	// It is nil if the one asked for is not valid.
	Chosen *variant `json:"chosen"`
}

type param struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

type variant struct {
	ID             artifact.Digest   `json:"id"`
	Label          string            `json:"label"`
	Kind           artifact.Kind     `json:"kind"`
	Target         string            `json:"target"`
	Backend        string            `json:"backend"`
	Published      artifact.Revision `json:"published"`
	Publisher      string            `json:"publisher"`
	Bytes          int64             `json:"bytes"`
	CompileSeconds float64           `json:"compile_seconds"`
	Guards         []string          `json:"guards"`
	Depends        []string          `json:"depends"`
}

func params(declared []artifact.Param) []param {
	list := []param{}
	for _, p := range declared {
		list = append(list, param{p.Name, p.String()})
	}
	return list
}

// Code describes the code with a name or a hash, its variants from the cursor ?from, and the variant ?entry.
func (*Page) Code(codes service.Inspector, r *http.Request) (*Code, error) {
	return service.Inspect(codes, func(v storeapi.View) (*Code, error) {
		hash, err := v.Resolve(r.PathValue("code"))
		if err != nil {
			return nil, err
		}
		state, total, err := v.StatePage(hash, 0, 0)
		if err != nil {
			return nil, err
		}
		code := &Code{
			Code: hash, Names: state.Names, Language: state.Code.Language, Strategy: state.Strategy.Own.String(),
			Inputs: params(state.Code.Inputs), Outputs: params(state.Code.Outputs), Total: total, Variants: []variant{},
		}
		code.paging, err = variantList{v, hash, total}.page(r.URL.Query().Get("from"))
		if err != nil {
			return nil, err
		}
		state, _, err = v.StatePage(hash, code.Skipped, variantPage)
		if err != nil {
			return nil, err
		}
		for i := range state.Entries {
			code.Label = cmp.Or(code.Label, storeapi.LabelOf(&state.Entries[i].Entry))
			code.Variants = append(code.Variants, variantOf(&state.Entries[i], state.Code.Inputs))
		}
		if wanted := r.URL.Query().Get("entry"); wanted != "" {
			id, _ := artifact.ParseDigest(wanted) // no entry has a malformed ID
			if record, err := v.Entry(id); err == nil && record.Code == hash {
				code.Chosen = new(variantOf(&record, state.Code.Inputs))
			}
		} else if total > 0 {
			code.Chosen = &code.Variants[0]
		}
		return code, nil
	})
}

func variantOf(r *artifact.Record, inputs []artifact.Param) variant {
	v := variant{
		ID: r.ID(), Label: r.Annotation, Kind: r.Kind, Target: r.Target.String(), Backend: r.Backend,
		Published: r.Published, Publisher: r.Publisher, CompileSeconds: r.CompileSeconds,
		Guards: guardsInWords(r.Guards, inputs), Depends: []string{},
	}
	for _, blob := range r.Blobs() {
		v.Bytes += blob.Size
	}
	for _, edge := range artifact.JoinEdges(r.Edges, r.Inherited) {
		v.Depends = append(v.Depends, strings.TrimPrefix(edge.String(), string(artifact.OnName)+" "))
	}
	return v
}
