package web

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const variantPage = 10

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
	PageSize int             `json:"page_size"`
	Variants []variant       `json:"variants"`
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

// Code describes a code, and one page of its variants, after skipping the newest ?skip=N.
func (*Page) Code(codes service.Inspector, r *http.Request) (*Code, error) {
	hash, err := wire.PathDigest(r, "code")
	if err != nil {
		return nil, err
	}
	skip, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("skip"), "0"), 10, 31)
	if err != nil {
		return nil, artifact.Refuse(artifact.Invalid, "skip must be a count, not %.40q", r.URL.Query().Get("skip"))
	}
	return service.Inspect(codes, func(v storeapi.View) (*Code, error) {
		state, total, err := v.StatePage(hash, int(skip), variantPage)
		if err != nil {
			return nil, err
		}
		code := &Code{
			Code: hash, Names: state.Names, Language: state.Code.Language, Strategy: state.Strategy.Own.String(),
			Inputs: params(state.Code.Inputs), Outputs: params(state.Code.Outputs),
			Total: total, PageSize: variantPage, Variants: []variant{},
		}
		for i := range state.Entries {
			code.Label = cmp.Or(code.Label, storeapi.LabelOf(&state.Entries[i].Entry))
			code.Variants = append(code.Variants, variantOf(&state.Entries[i], state.Code.Inputs))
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
