package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/format/shape"
)

func loadCommand() *cli.Command {
	return &cli.Command{
		Name:      "load",
		Usage:     "precompile a model, or take a bundle, and publish it",
		ArgsUsage: "SOURCE",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "name", Usage: "the `NAME` to point at the code", DefaultText: "the file's name without its extension"},
			repeatedFlag("shape", "a variant's `SHAPE`, as in x=1x3x224x224 or batch=1,seq=1..512"),
			repeatedFlag("value", "an input's value to precompile for, as `NAME=FILE`, where control flow or a shape needs one"),
			repeatedFlag("target", "a `TARGET` to build for: host, portable, avx2, avxvnni, avx512, avx512vnni, neon or dotprod"),
			repeatedFlag("depends", "a `DEP` whose invalidation also invalidates the code's entries: a name or a CODE"),
			&cli.BoolFlag{Name: "revive", Usage: "load a bundle or an export even if it has been invalidated", DisableDefaultText: true},
			&cli.IntFlag{Name: "opt-level", Value: compiler.DefaultOptLevel, Usage: "the memory optimisation level `N`, 0 to 2"},
		},
		Action: storeAction(1, load),
	}
}

func load(inv *invocation, s *ctl.Session) (err error) {
	opts := ctl.LoadOptions{Name: inv.String("name"), Values: inv.all("value"), Depends: inv.all("depends")}
	opts.OptLevel, opts.Revive = inv.Int("opt-level"), inv.Bool("revive")
	if opts.OptLevel < 0 || opts.OptLevel > 2 {
		return usagef("--opt-level is 0, 1 or 2, not %d", opts.OptLevel)
	}
	for _, text := range inv.all("shape") {
		parsed, err := shape.Parse(text)
		if err != nil {
			return usageError{err}
		}
		opts.Shapes = append(opts.Shapes, parsed)
	}
	opts.Targets, err = inv.targets()
	if err != nil {
		return err
	}
	report, err := s.Load(inv.ctx, inv.Args().First(), opts)
	if err != nil {
		return err
	}
	return inv.print(report, func(p *page) {
		p.line("loaded %s (%s) at revision %d", report.Name, report.Code.Short(), report.Revision)
		listLoaded(p, report)
		if other := report.Overridden; other != nil {
			p.line("and %s for calls that pass %s", other.Code.Short(), strings.Join(other.Inputs, ", "))
			listLoaded(p, other)
		}
		if !report.Previous.IsZero() {
			p.line("repointed %s from %s to %s; %s undoes that", report.Name, report.Previous.Short(), report.Code.Short(), undoOf(inv, s, report.Name))
		}
	})
}

// undoOf returns the command that undoes a name's last move. If the name was a shared scope's, the own scope has nothing to roll back to.
func undoOf(inv *invocation, s *ctl.Session, name string) string {
	if s.ScopeKey() != "" && len(s.EarlierCodes(inv.ctx, name)) == 1 {
		return "untag"
	}
	return "rollback"
}

func listLoaded(p *page, report *ctl.LoadReport) {
	for _, e := range report.Entries {
		p.row("  "+e.ID.Short(), e.Target, e.Annotation)
	}
}

// targets reads the repeated flag --target.
func (inv *invocation) targets() (targets []artifact.Target, _ error) {
	for _, text := range inv.all("target") {
		target, err := compiler.ParseTarget(text)
		if err != nil {
			return nil, usageError{err}
		}
		targets = append(targets, target)
	}
	return targets, nil
}
