package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func resetCommand() *cli.Command {
	return &cli.Command{
		Name:      "reset",
		Usage:     "drop a code's precompiled entries everywhere",
		ArgsUsage: "CODE",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "all", Usage: "drop its jit entries, frame state and dependencies too", DisableDefaultText: true},
		},
		Action: storeAction(1, reset),
	}
}

func reset(inv *invocation, s *ctl.Session) (err error) {
	var result struct {
		Code     artifact.Digest   `json:"code"`
		Dropped  int               `json:"dropped"`
		Revision artifact.Revision `json:"revision"`
	}
	result.Code, err = s.Resolve(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	result.Dropped, result.Revision, err = s.Store.Reset(inv.ctx, result.Code, inv.Bool("all"))
	if err != nil {
		return err
	}
	return inv.print(result, func(p *page) {
		p.line("dropped %s of %s at revision %d", entries(result.Dropped), result.Code.Short(), result.Revision)
	})
}
