package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func resetCommand() *cli.Command {
	return &cli.Command{
		Name:      "reset",
		Usage:     "drop a code's precompiled entries, or all of a job's entries, everywhere",
		ArgsUsage: "CODE | --job NAME | --label LABEL",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "all", Usage: "drop the code's jit entries, frame state and dependencies too", DisableDefaultText: true},
			&cli.StringFlag{Name: "job", Usage: "drop every entry that job `NAME` has published"},
			&cli.StringFlag{Name: "label", Usage: "drop every entry with `LABEL`, of any job unless --job names one"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only say what would be dropped", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error {
			if !c.IsSet("job") && !c.IsSet("label") {
				return storeAction(1, resetCode)(c)
			}
			for _, name := range []string{"job", "label"} {
				if c.IsSet(name) && c.String(name) == "" { // an unset shell variable must not widen the reset
					return usagef("--%s cannot be empty", name)
				}
			}
			return storeAction(0, func(inv *invocation, s *ctl.Session) error {
				return resetEntries(inv, s, artifact.OriginFilter{Job: c.String("job"), Label: c.String("label")})
			})(c)
		},
	}
}

type resetResult struct {
	Code artifact.Digest `json:"code,omitzero"`
	artifact.OriginFilter
	Dropped  int               `json:"dropped"`
	Revision artifact.Revision `json:"revision"`
	DryRun   bool              `json:"dry_run,omitempty"`
}

func (r *resetResult) summary(of string) string {
	if r.DryRun {
		return fmt.Sprintf("%s of %s would be dropped", entries(r.Dropped), of)
	}
	return fmt.Sprintf("dropped %s of %s at revision %d", entries(r.Dropped), of, r.Revision)
}

func resetCode(inv *invocation, s *ctl.Session) (err error) {
	result, ref := resetResult{DryRun: inv.Bool("dry-run")}, inv.Args().First()
	result.Code, err = s.Resolve(inv.ctx, ref)
	if label := (artifact.OriginFilter{Label: ref}); errors.Is(err, artifact.ErrNotFound) && ref != "" {
		if found, _ := s.Store.Entries(inv.ctx, label, 1); len(found) > 0 {
			return resetEntries(inv, s, label)
		}
	}
	if err != nil {
		return err
	}
	overridden, err := s.Overridden(inv.ctx, result.Code)
	if err != nil {
		return err
	}
	for _, code := range append(overridden, result.Code) {
		err := result.add(inv, s, code)
		if err != nil && (code == result.Code || !errors.Is(err, artifact.ErrNotFound)) { // only a shared scope may have the others
			return s.ExplainSharedCode(inv.ctx, code, err)
		}
	}
	s.WarnOfSharedEntries(inv.ctx, result.Code)
	return inv.print(result, func(p *page) { p.line("%s", result.summary(result.Code.Short())) })
}

// add resets a code, or in a dry run counts what that would drop.
func (r *resetResult) add(inv *invocation, s *ctl.Session, code artifact.Digest) error {
	if !r.DryRun {
		dropped, revision, err := s.Store.Reset(inv.ctx, code, inv.Bool("all"))
		r.Dropped, r.Revision = r.Dropped+dropped, revision
		return err
	}
	state, err := s.Store.State(inv.ctx, code)
	if err != nil {
		return err
	}
	r.Revision = state.Revision
	for i := range state.Entries {
		if e := &state.Entries[i]; e.Scope == "" && (inv.Bool("all") || e.Kind == artifact.Precompiled) {
			r.Dropped++
		}
	}
	return nil
}

func resetEntries(inv *invocation, s *ctl.Session, filter artifact.OriginFilter) (err error) {
	result := resetResult{OriginFilter: filter, DryRun: inv.Bool("dry-run")}
	result.Dropped, result.Revision, err = s.Store.ResetEntries(inv.ctx, filter, result.DryRun)
	var records []artifact.Record
	if err == nil && result.DryRun && !inv.Bool("json") {
		records, err = s.Store.Entries(inv.ctx, filter, storeapi.MaxListed)
	}
	if err != nil {
		return err
	}
	if result.Dropped == 0 && s.HasSharedEntries(inv.ctx, filter) {
		inv.printer.Say("artifactctl: only shared scopes have such entries, and reset changes only your own")
	} else if result.Dropped == 0 {
		inv.printer.Say("artifactctl: no valid entry matches; ls lists the jobs and labels")
	}
	of := filter.Label
	if filter.Job != "" {
		of = "job " + filter.Job
		if filter.Label != "" {
			of = filter.Label + " in " + of
		}
	}
	return inv.print(result, func(p *page) {
		p.line("%s", result.summary(of))
		rest := result.Dropped
		for i := range records {
			if r := &records[i]; r.Closed == 0 && r.Scope == "" {
				p.row("  "+r.ID().Short(), cmp.Or(r.Origin.Label, r.Code.Short()), r.Annotation)
				rest--
			}
		}
		if result.DryRun && rest > 0 {
			p.line("  and %d more", rest)
		}
	})
}
