package main

import (
	"cmp"
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name:      "explain",
		Usage:     "say why each entry would or would not serve these inputs here, or how a job's entries differ",
		ArgsUsage: "CODE|LABEL",
		Flags:     callFlags(),
		Action:    storeAction(1, explain),
	}
}

func explain(inv *invocation, s *ctl.Session) error {
	call, err := inv.call()
	if err != nil {
		return err
	}
	timelines, err := s.JobCodes(inv.ctx, call.Code, call.Config.Revision)
	if err != nil {
		return err
	}
	if len(timelines) > 0 {
		if len(call.Inputs) > 0 {
			inv.printer.Say("artifactctl: --input has no effect here, since only a job can check the guards of its entries")
		}
		return explainJob(inv, ctl.ExplainJob(timelines, call.Config.Revision, s.Keys))
	}
	e, err := s.Explain(inv.ctx, call)
	if err != nil {
		return err
	}
	return inv.print(e, func(p *page) {
		if len(e.Entries) == 0 {
			p.line("code %s has no entries", e.Code.Short())
		}
		for _, v := range e.Entries {
			verdict := "miss"
			switch {
			case v.Hit && v.Entry == e.Hit:
				verdict = "hit"
			case v.Hit:
				verdict = "matches, but is tried later"
			case len(v.Reasons)+len(v.Guards) == 0:
				verdict = "usable here; --input checks its guards"
			}
			p.line("entry %s (%s, %s): %s", v.Entry.Short(), v.Kind, v.Annotation, verdict)
			p.rowIfSet("  shared scope", v.Scope)
			for _, reason := range v.Reasons {
				p.line("  %s", reason)
			}
			p.signatures("  ", signedBy{SignedBy: v.SignedBy})
			for _, failure := range v.Guards {
				p.line("  %s", nameInputs(failure.String(), e.Inputs))
			}
		}
	})
}

func explainJob(inv *invocation, e *ctl.JobExplanation) error {
	return inv.print(e, func(p *page) {
		if len(e.Entries) == 0 {
			p.line("code %s has no entries", e.Code.Short())
		}
		for _, v := range e.Entries {
			verdict := "valid"
			if !v.Valid {
				verdict = "not valid"
			}
			p.line("entry %s (%s): %s", v.Entry.Short(), list(slices.DeleteFunc([]string{v.Language, v.Annotation}, isEmpty)), verdict)
			for _, reason := range v.Reasons {
				p.line("  %s", reason)
			}
			p.signatures("  ", signedBy{SignedBy: v.SignedBy})
			p.rowIfSet("  shared scope", v.Scope)
			p.rowIfSet("  job", v.Origin.Job)
			p.rowIfSet("  published by", publisher(v.Publisher, v.Origin.Host))
			if !v.Time.IsZero() {
				p.row("  age", since(v.Time))
			}
			p.traits("  differs in", v.Differs)
			p.rowIfSet("  compiled because", v.Origin.Reason)
		}
	})
}

func isEmpty(text string) bool { return text == "" }

func (p *page) rowIfSet(title, text string) {
	if text != "" {
		p.row(title, text)
	}
}

// traits writes a row for each, and the title on the first.
func (p *page) traits(title string, traits map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(traits)) {
		p.row(title, name+": "+cmp.Or(traits[name], "-"))
		title = ""
	}
}
