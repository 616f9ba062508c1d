package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func rmCommand() *cli.Command {
	return &cli.Command{
		Name:      "rm",
		Usage:     "delete a code, with all its names, its entries and its source",
		ArgsUsage: "CODE",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "force", Usage: "delete it although other codes depend on it, and invalidate their entries", DisableDefaultText: true},
			&cli.BoolFlag{Name: "dry-run", Usage: "only say what would be deleted, and what depends on it", DisableDefaultText: true},
		},
		Action: storeAction(1, rm),
	}
}

type rmResult struct {
	*artifact.Removal
	DryRun bool `json:"dry_run"`
}

func rm(inv *invocation, s *ctl.Session) error {
	code, err := s.Resolve(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	opts := artifact.RemoveOptions{Force: inv.Bool("force"), DryRun: inv.Bool("dry-run")}
	removal, err := s.Remove(inv.ctx, code, opts)
	if errors.Is(err, artifact.Conflict) && !opts.Force {
		return cmp.Or(refuseForDependents(inv, s, code), err)
	}
	if err != nil {
		return s.ExplainSharedCode(inv.ctx, code, err)
	}
	s.WarnOfSharedEntries(inv.ctx, code)
	return inv.print(rmResult{removal, opts.DryRun}, func(p *page) {
		if opts.DryRun {
			previewRemoval(p, removal, s.DescribeFallout(inv.ctx, &removal.Fallout))
		} else {
			reportRemoval(p, inv, s, removal)
		}
	})
}

// refuseForDependents lists what depends on a code on standard error, and returns an error. It returns nil if it finds nothing.
func refuseForDependents(inv *invocation, s *ctl.Session, code artifact.Digest) error {
	removal, err := s.Remove(inv.ctx, code, artifact.RemoveOptions{DryRun: true})
	if err != nil || removal.Count == 0 {
		return nil
	}
	const most = 20
	inv.printer.Say("these entries depend on %s:", describeCode(removal))
	dependents := s.DescribeFallout(inv.ctx, &removal.Fallout)
	for i, entry := range dependents.Fallen[:min(removal.Count, most)] {
		inv.printer.Say("  %s  %s", entry.Entry.Short(), path(dependents, i))
	}
	if removal.Count > most {
		inv.printer.Say("  and %d more, which --dry-run lists", removal.Count-most)
	}
	return fmt.Errorf("nothing was removed; rm --force removes the code and invalidates %s", entries(removal.Count))
}

func previewRemoval(p *page, removal *artifact.Removal, dependents *ctl.InvalidateReport) {
	p.line("%s would be removed, with %s", describeCode(removal), entries(removal.Entries))
	if removal.Count > 0 {
		p.line("other codes depend on it; --force would invalidate %s", entries(removal.Count))
		listFallen(p, dependents)
	}
	for _, name := range removal.PreviousOf {
		p.line("%s could then not be rolled back", name)
	}
}

func reportRemoval(p *page, inv *invocation, s *ctl.Session, removal *artifact.Removal) {
	listDependents(p, inv, s, &removal.Fallout)
	p.line("removed %s, with %s, at revision %d; gc frees its space", describeCode(removal), entries(removal.Entries), removal.Revision)
	for _, name := range removal.PreviousOf {
		p.line("%s can no longer be rolled back to it", name)
	}
	for _, name := range removal.Names {
		var earlier []string
		for _, code := range s.EarlierCodes(inv.ctx, name) {
			earlier = append(earlier, code.Short())
		}
		if len(earlier) > 0 {
			p.line("still stored, from the history of %s: %s", name, list(earlier))
		}
	}
}

// describeCode gives the form "3fa4c1d2e5b6 (resnet, prod)".
func describeCode(removal *artifact.Removal) string {
	if len(removal.Names) == 0 {
		return removal.Code.Short()
	}
	return fmt.Sprintf("%s (%s)", removal.Code.Short(), list(removal.Names))
}
