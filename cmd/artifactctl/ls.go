package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func lsCommand() *cli.Command {
	return &cli.Command{Name: "ls", Usage: "list the codes in the store", Action: storeAction(0, ls)}
}

func ls(inv *invocation, s *ctl.Session) error {
	codes, err := s.Store.List(inv.ctx)
	if err != nil {
		return err
	}
	slices.SortStableFunc(codes, func(a, b artifact.Summary) int { return slices.Compare(a.Names, b.Names) })
	return inv.print(codes, func(p *page) {
		p.row("CODE", "NAMES", "PRECOMPILED", "JIT", "SIZE")
		for _, c := range codes {
			p.row(c.Code.Short(), list(c.Names), c.Precompiled, c.JIT, byteSize(c.Bytes))
		}
	})
}
