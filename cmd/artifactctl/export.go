package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func exportCommand() *cli.Command {
	return &cli.Command{
		Name:      "export",
		Usage:     "write a code and its entries as a bundle, for load to take elsewhere",
		ArgsUsage: "CODE",
		Flags:     []cli.Flag{&cli.StringFlag{Name: "output", Usage: "the zip `FILE` to write"}},
		Action:    storeAction(1, export),
	}
}

func export(inv *invocation, s *ctl.Session) error {
	if inv.String("output") == "" {
		return usagef("export needs --output FILE")
	}
	report, err := s.Export(inv.ctx, inv.Args().First(), inv.String("output"))
	if err != nil {
		return err
	}
	return inv.print(report, func(p *page) {
		p.line("exported %s with %s to %s (%s)", report.Code.Short(), entries(report.Entries), report.File, byteSize(report.Bytes))
	})
}
