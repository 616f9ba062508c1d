package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name:      "explain",
		Usage:     "say why each entry would or would not serve these inputs here",
		ArgsUsage: "CODE",
		Flags:     callFlags(),
		Action:    storeAction(1, explain),
	}
}

func explain(inv *invocation, s *ctl.Session) error {
	call, err := inv.call()
	if err != nil {
		return err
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
			for _, reason := range v.Reasons {
				p.line("  %s", reason)
			}
			for _, failure := range v.Guards {
				p.line("  %s", nameInputs(failure.String(), e.Inputs))
			}
		}
	})
}
