package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

// maxPath bounds the steps printed for one entry, so that the output for a long chain is not quadratic.
const maxPath = 8

func invalidateCommand() *cli.Command {
	return &cli.Command{
		Name:      "invalidate",
		Usage:     "invalidate a dependency, a code or an entry, and all that depends on it",
		ArgsUsage: "DEP|CODE|ENTRY",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "dry-run", Usage: "only list what would be invalidated, and by which path", DisableDefaultText: true},
			&cli.BoolFlag{Name: "as-name", Usage: "take the argument only as a name, even if it looks like a file, a hash or an ID", DisableDefaultText: true},
		},
		Action: storeAction(1, invalidate),
	}
}

func invalidate(inv *invocation, s *ctl.Session) (err error) {
	roots := []artifact.Edge{{Kind: artifact.OnName, To: inv.Args().First()}}
	if !inv.Bool("as-name") {
		if roots, err = s.Roots(inv.ctx, inv.Args().First()); err != nil {
			return err
		}
	}
	report, err := s.Invalidate(inv.ctx, roots, inv.Bool("dry-run"))
	if err != nil {
		return err
	}
	if report.Count == 0 {
		inv.printer.Say("artifactctl: %q matches no valid entry, and none depends on it", inv.Args().First())
	}
	return inv.print(report, func(p *page) {
		if report.DryRun {
			p.line("%s would be invalidated", entries(report.Count))
		} else {
			p.line("invalidated %s at revision %d", entries(report.Count), report.Revision)
		}
		listFallen(p, report)
	})
}

func listFallen(p *page, report *ctl.InvalidateReport) {
	for i, entry := range report.Fallen {
		p.row("  "+entry.Entry.Short(), path(report, i))
	}
	if rest := report.Count - len(report.Fallen); rest > 0 {
		p.line("  and %d more", rest)
	}
}

// path leads from the root to the code of invalidated entry i, as in "cudnn -> encoder -> pipeline".
func path(report *ctl.InvalidateReport, i int) string {
	var steps []string
	for ; len(steps) < maxPath; i = report.Fallen[i].After {
		entry := report.Fallen[i]
		steps = append(steps, report.Label(entry.Code))
		if entry.After < 0 {
			if own := (artifact.Edge{Kind: artifact.OnCode, To: entry.Code.String()}); entry.Via != own {
				steps = append(steps, strings.TrimPrefix(entry.Via.String(), "name "))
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
