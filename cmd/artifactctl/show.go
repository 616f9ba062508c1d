package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/worker/binding"
)

func showCommand() *cli.Command {
	return &cli.Command{
		Name:      "show",
		Usage:     "describe a code and its entries",
		ArgsUsage: "CODE|LABEL",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "kernels", Usage: "list each entry's kernels and the tasks that run them"},
			&cli.BoolFlag{Name: "source", Usage: "print the generated C of those kernels too"},
		},
		Action: storeAction(1, show),
	}
}

type shownEntry struct {
	ID artifact.Digest `json:"id"`
	artifact.Record
	signedBy
	Kernels []ctl.Kernel `json:"kernels,omitempty"`
}

type shownCode struct {
	*artifact.State
	signedBy
	NamesSigned map[string]signedBy `json:"names_signed,omitempty"`

	Entries []shownEntry `json:"entries"`          // the valid ones
	Others  []shownCode  `json:"others,omitempty"` // the other codes with the label that was asked for
}

func show(inv *invocation, s *ctl.Session) error {
	states, err := s.JobCodes(inv.ctx, inv.Args().First(), 0)
	if err != nil {
		return err
	}
	withKernels := inv.Bool("kernels") || inv.Bool("source")
	if len(states) == 0 {
		state, err := s.State(inv.ctx, inv.Args().First())
		if err != nil {
			return err
		}
		states = append(states, state)
	} else if withKernels {
		inv.printer.Say("artifactctl: only the job that compiled these entries can read their kernels")
		withKernels = false
	}
	var codes []shownCode
	for _, state := range states {
		code := shownCode{State: state, Entries: []shownEntry{}}
		code.describeSignatures(s.Keys)
		for _, r := range state.Entries {
			e := shownEntry{ID: r.ID(), Record: r, signedBy: describeSignatures(s.Keys, signing.EntryMessage(&r.Entry), r.Signatures)}
			if withKernels {
				e.Kernels, err = s.Kernels(inv.ctx, &r.Entry, inv.Bool("source"))
				if err != nil {
					return err
				}
			}
			if r.Closed == 0 {
				code.Entries = append(code.Entries, e)
			}
		}
		if len(codes) == 0 || len(code.Entries) > 0 {
			codes = append(codes, code)
		}
	}
	result := codes[0]
	result.Others = codes[1:]
	return inv.print(result, func(p *page) {
		for i := range codes {
			if i > 0 {
				p.line("")
			}
			showCode(p, &codes[i])
		}
	})
}

func showCode(p *page, c *shownCode) {
	fromJob := ctl.IsJobLanguage(c.Code.Language)
	p.row("code", c.Code.Hash)
	p.signatures("", c.signedBy)
	p.row("names", list(c.Names))
	for _, name := range c.Names {
		p.signatures("  "+name+" ", c.NamesSigned[name])
	}
	if fromJob {
		p.row("language", c.Code.Language)
	} else {
		p.row("inputs", binding.Signature(c.Code.Inputs))
		p.row("outputs", binding.Signature(c.Code.Outputs))
	}
	p.row("strategy", fmt.Sprintf("%v; for what it calls, %v", c.Strategy.Own, c.Strategy.Calls))
	p.row("depends on", list(c.Depends))
	if !fromJob {
		p.row("sizes seen", list(sizesSeen(c.State)))
	}
	p.row("entries", len(c.Entries))
	for i := range c.Entries {
		p.line("")
		showEntry(p, &c.Entries[i], c.Code.Inputs)
		p.kernels(c.Entries[i].Kernels)
	}
}

func sizesSeen(state *artifact.State) (texts []string) {
	for _, seen := range state.Frame {
		sizes := strings.NewReplacer(fmt.Sprint(artifact.Varies), "?", " ", "x").Replace(fmt.Sprint(seen.Sizes))
		texts = append(texts, nameInputs(string(guard.Input(seen.Input)), state.Code.Inputs)+" "+sizes)
	}
	return texts
}

func showEntry(p *page, r *shownEntry, inputs []artifact.Param) {
	var size int64
	for _, blob := range r.Blobs() {
		size += blob.Size
	}
	p.line("entry %s, %s at revision %d", r.ID.Short(), r.Kind, r.Published)
	p.row("  variant", r.Annotation)
	p.rowIfSet("  shared scope", r.Scope)
	p.rowIfSet("  label", r.Origin.Label)
	p.rowIfSet("  job", r.Origin.Job)
	p.rowIfSet("  published by", publisher(r.Publisher, r.Origin.Host))
	if !r.Time.IsZero() {
		p.row("  published at", r.Time.Format(time.RFC3339))
	}
	p.signatures("  ", r.signedBy)
	p.rowIfSet("  compiled because", r.Origin.Reason)
	p.traits("  traits", r.Origin.Traits)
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
