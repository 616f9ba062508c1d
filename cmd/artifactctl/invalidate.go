package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

// maxPath bounds the steps printed for one entry, so that a long chain costs no more than its length.
const maxPath = 8

func invalidateCommand() *cli.Command {
	return &cli.Command{
		Name:      "invalidate",
		Usage:     "invalidate a dependency, a code or an entry, and all that depends on it",
		ArgsUsage: "DEP|CODE|ENTRY",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "dry-run", Usage: "only list what would fall, and by which path", DisableDefaultText: true},
		},
		Action: storeAction(1, invalidate),
	}
}

func invalidate(inv *invocation, s *ctl.Session) error {
	report, err := s.Invalidate(inv.ctx, inv.Args().First(), inv.Bool("dry-run"))
	if err != nil {
		return err
	}
	if report.Count == 0 {
		inv.printer.Say("artifactctl: %q matches no valid entry, and none depends on it", inv.Args().First())
	}
	return inv.print(report, func(p *page) {
		if report.DryRun {
			p.line("%s would fall", entries(report.Count))
		} else {
			p.line("invalidated %s at revision %d", entries(report.Count), report.Revision)
		}
		for i, fallen := range report.Fallen {
			p.row("  "+fallen.Entry.Short(), path(report, i))
		}
		if rest := report.Count - len(report.Fallen); rest > 0 {
			p.line("  and %d more", rest)
		}
	})
}

// path leads from the root to the code of fallen entry i, as in "cudnn -> encoder -> pipeline".
func path(report *ctl.InvalidateReport, i int) string {
	var steps []string
	for ; len(steps) < maxPath; i = report.Fallen[i].After {
		fallen := report.Fallen[i]
		steps = append(steps, report.Label(fallen.Code))
		if fallen.After < 0 {
			if own := (artifact.Edge{Kind: artifact.OnCode, To: fallen.Code.String()}); fallen.Via != own {
				steps = append(steps, strings.TrimPrefix(fallen.Via.String(), "name "))
			}
			break
		}
		if len(steps) == maxPath {
			steps = append(steps, "...")
		}
	}
	slices.Reverse(steps)
	return strings.Join(steps, " -> ")
}
