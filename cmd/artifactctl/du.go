package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

// duRows is how many rows of each table du prints without --all.
const duRows = 20

func duCommand() *cli.Command {
	return &cli.Command{
		Name:   "du",
		Usage:  "show the space by scope, namespace and code, and what gc would free",
		Flags:  []cli.Flag{&cli.BoolFlag{Name: "all", Usage: fmt.Sprintf("list more than the largest %d of each", duRows), DisableDefaultText: true}},
		Action: storeAction(0, du),
	}
}

func du(inv *invocation, s *ctl.Session) error {
	space, err := s.Store.Space(inv.ctx)
	if err != nil {
		return err
	}
	return inv.print(space, func(p *page) {
		table := func(uses []artifact.SpaceUse, header []any, cells func(artifact.SpaceUse) []any) {
			if len(uses) == 0 {
				return
			}
			p.row(header...)
			for i, u := range uses {
				if i == duRows && !inv.Bool("all") {
					p.line("and %d more; see --all", len(uses)-i)
					break
				}
				p.row(cells(u)...)
			}
			p.line("")
		}
		table(space.Scopes, []any{"SCOPE", "SIZE", "QUOTA", "ENTRIES", "OBJECTS"}, func(u artifact.SpaceUse) []any {
			return []any{u.Scope, byteSize(u.Bytes), quotaSize(u.Quota), u.Entries, u.Objects}
		})
		table(space.Namespaces, []any{"NAMESPACE", "SCOPE", "SIZE", "QUOTA", "ENTRIES", "OBJECTS"}, func(u artifact.SpaceUse) []any {
			return []any{u.Namespace, u.Scope, byteSize(u.Bytes), quotaSize(u.Quota), u.Entries, u.Objects}
		})
		table(space.Codes, []any{"CODE", "SCOPE", "SIZE", "ENTRIES", "NAMES"}, func(u artifact.SpaceUse) []any {
			return []any{u.Code.Short(), u.Scope, byteSize(u.Bytes), u.Entries, list(u.Names)}
		})
		if len(space.Quotas) > 0 {
			printQuotas(p, space.Quotas)
			p.line("")
		}
		switch {
		case space.Stored > 0:
			p.line("the store takes %s, with shared blobs counted once", byteSize(space.Stored))
			p.line("gc would free %s, or %s with --retention 0", byteSize(space.Collectable), byteSize(space.Collectable+space.Retained))
		case len(space.Scopes) == 0:
			p.line("nothing is stored that you may read")
		}
	})
}

func quotaSize(limit int64) string {
	if limit == 0 {
		return "-"
	}
	return byteSize(limit)
}
