package main

import (
	"cmp"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func tagCommand() *cli.Command {
	return &cli.Command{
		Name:      "tag",
		Usage:     "point a name at a stored code",
		ArgsUsage: "CODE NAME",
		Action: storeAction(2, func(inv *invocation, s *ctl.Session) error {
			move, err := s.Tag(inv.ctx, inv.Args().Get(0), inv.Args().Get(1))
			if err != nil {
				return err
			}
			return printMove(inv, s, move)
		}),
	}
}

func untagCommand() *cli.Command {
	return &cli.Command{
		Name:      "untag",
		Usage:     "delete a name and its history, and keep the code",
		ArgsUsage: "NAME",
		Action: storeAction(1, func(inv *invocation, s *ctl.Session) error {
			fallout, err := s.Store.Untag(inv.ctx, inv.Args().First())
			if err != nil {
				return s.ExplainSharedName(inv.ctx, inv.Args().First(), err)
			}
			return inv.print(fallout, func(p *page) {
				p.line("deleted the name %s at revision %d", inv.Args().First(), fallout.Revision)
				listDependents(p, inv, s, fallout)
			})
		}),
	}
}

func rollbackCommand() *cli.Command {
	return &cli.Command{
		Name:      "rollback",
		Usage:     "point a name at the code before; repeat it to go further back",
		ArgsUsage: "NAME",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "from", Usage: "fail unless the name points at `CODE` now"},
		},
		Action: storeAction(1, func(inv *invocation, s *ctl.Session) error {
			if inv.IsSet("from") && inv.String("from") == "" { // an unset shell variable must not drop the condition
				return usagef("--from cannot be empty")
			}
			move, err := s.Rollback(inv.ctx, inv.Args().First(), inv.String("from"))
			if err != nil {
				return s.ExplainSharedName(inv.ctx, inv.Args().First(), err)
			}
			return printMove(inv, s, move)
		}),
	}
}

func printMove(inv *invocation, s *ctl.Session, move *artifact.Move) error {
	s.WarnIfUntrusted(inv.ctx, move.Name)
	if move.Entries == 0 {
		inv.printer.Say("artifactctl: code %s has no valid entry, so a run with --run-only will miss", move.Code.Short())
	}
	return inv.print(move, func(p *page) {
		switch {
		case move.Previous == move.Code:
			p.line("%s already points at %s", move.Name, move.Code.Short())
		case move.Previous.IsZero():
			p.line("pointed %s at %s at revision %d", move.Name, move.Code.Short(), move.Revision)
		default:
			p.line("repointed %s from %s to %s at revision %d", move.Name, move.Previous.Short(), move.Code.Short(), move.Revision)
		}
		listDependents(p, inv, s, &move.Fallout)
	})
}

// listDependents lists the entries that a change to a name or a code has invalidated, if there are any.
func listDependents(p *page, inv *invocation, s *ctl.Session, fallout *artifact.Fallout) {
	if fallout.Count > 0 {
		p.line("invalidated %s that depended on it", entries(fallout.Count))
		listFallen(p, s.DescribeFallout(inv.ctx, fallout))
	}
}

func historyCommand() *cli.Command {
	return &cli.Command{
		Name:      "history",
		Usage:     "list what a name has pointed at, newest first",
		ArgsUsage: "NAME",
		Action:    storeAction(1, history),
	}
}

func history(inv *invocation, s *ctl.Session) error {
	bindings, err := s.Store.History(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	return inv.print(bindings, func(p *page) {
		p.row("CODE", "REVISION", "AGE", "ACTION", "TOKEN", "STATE")
		for _, b := range bindings {
			revision := "-"
			if b.Revision != 0 {
				revision = fmt.Sprint(b.Revision)
			}
			p.row(b.Code.Short(), revision, since(b.Time), cmp.Or(b.Action, "-"), cmp.Or(b.Token, "-"), list(statesOf(b)))
		}
	})
}

func statesOf(b artifact.Binding) (states []string) {
	switch {
	case b.Current:
		states = append(states, "current")
	case b.Previous:
		states = append(states, "previous")
	case b.RolledBack:
		states = append(states, "rolled back")
	}
	if b.Removed {
		states = append(states, "removed")
	}
	return states
}
