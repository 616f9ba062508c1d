package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/cli/terminal"
)

func showCommand() *cli.Command {
	return &cli.Command{
		Name:      "show",
		Usage:     "describe a code and its entries",
		ArgsUsage: "CODE",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "kernels", Usage: "list each entry's kernels and the tasks that run them"},
			&cli.BoolFlag{Name: "source", Usage: "print the generated C of those kernels too"},
		},
		Action: storeAction(1, show),
	}
}

func show(inv *invocation, s *ctl.Session) error {
	state, err := s.State(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	type entry struct {
		ID artifact.Digest `json:"id"`
		artifact.Record
		Kernels []ctl.Kernel `json:"kernels,omitempty"`
	}
	result := struct {
		*artifact.State
		Entries []entry `json:"entries"`
	}{state, []entry{}}
	for _, r := range state.Entries {
		e := entry{ID: r.ID(), Record: r}
		if inv.Bool("kernels") || inv.Bool("source") {
			e.Kernels, err = s.Kernels(inv.ctx, &r.Entry, inv.Bool("source"))
			if err != nil {
				return err
			}
		}
		result.Entries = append(result.Entries, e)
	}
	return inv.print(result, func(p *page) {
		p.row("code", state.Code.Hash)
		p.row("names", list(state.Names))
		p.row("inputs", ctl.Signature(state.Code.Inputs))
		p.row("outputs", ctl.Signature(state.Code.Outputs))
		p.row("strategy", fmt.Sprintf("%v; for what it calls, %v", state.Strategy.Own, state.Strategy.Calls))
		p.row("depends on", list(state.Depends))
		p.row("sizes seen", list(sizesSeen(state)))
		p.row("entries", len(state.Entries))
		for i := range state.Entries {
			p.line("")
			showEntry(p, &state.Entries[i], state.Code.Inputs)
			p.kernels(result.Entries[i].Kernels)
		}
	})
}

func sizesSeen(state *artifact.State) (texts []string) {
	for _, seen := range state.Frame {
		sizes := strings.NewReplacer(fmt.Sprint(artifact.Varies), "?", " ", "x").Replace(fmt.Sprint(seen.Sizes))
		texts = append(texts, nameInputs(string(guard.Input(seen.Input)), state.Code.Inputs)+" "+sizes)
	}
	return texts
}

func showEntry(p *page, r *artifact.Record, inputs []artifact.Param) {
	var size int64
	for _, blob := range r.Blobs() {
		size += blob.Size
	}
	p.line("entry %s, %s at revision %d", r.ID().Short(), r.Kind, r.Published)
	p.row("  variant", r.Annotation)
	if r.Publisher != "" {
		p.row("  published by", r.Publisher)
	}
	p.row("  target", r.Target)
	p.row("  backend", r.Backend)
	p.row("  size", byteSize(size))
	if edges := artifact.JoinEdges(r.Edges, r.Inherited); len(edges) > 0 {
		p.row("  depends on", list(edges))
	}
	guards, err := guard.Parse(r.Guards)
	if err != nil {
		p.row("  guards", err)
		return
	}
	label := "  guards"
	for line := range strings.SplitSeq(nameInputs(guards.String(), inputs), "\n") {
		p.row(label, line)
		label = ""
	}
}

// nameInputs replaces each "input[N]" in text by that input's name.
func nameInputs(text string, inputs []artifact.Param) string {
	var pairs []string
	for i, input := range inputs {
		pairs = append(pairs, string(guard.Input(i)), terminal.Text(input.Name))
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func (p *page) kernels(kernels []ctl.Kernel) {
	for i, k := range kernels {
		p.line("")
		p.line("  kernel %d, library %s of %s, runs %s", i, k.Library.Digest.Short(), byteSize(k.Library.Size), list(k.Tasks))
		for line := range strings.Lines(k.Source) {
			p.line("    %s", strings.TrimSuffix(line, "\n"))
		}
	}
}
