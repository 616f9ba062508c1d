package main

import (
	"cmp"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func objectsCommand() *cli.Command {
	return &cli.Command{
		Name: "objects", Usage: "list a namespace's keys, with who stored each and when", ArgsUsage: "NAMESPACE",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "prefix", Usage: "only the keys that start with `TEXT`"},
			&cli.StringFlag{Name: "from", Usage: "start at this `KEY`"},
			&cli.IntFlag{Name: "limit", Value: 1000, Usage: "list at most `N`"},
		},
		Action: storeAction(1, objects),
	}
}

func objects(inv *invocation, s *ctl.Session) error {
	limit := inv.Int("limit")
	if limit < 1 {
		return usagef("--limit is at least 1, not %d", limit)
	}
	all := artifact.Writes{Writes: []artifact.Write{}, Next: inv.String("from")}
	for more := true; more; more = all.Next != "" && len(all.Writes) < limit {
		next, err := s.Store.Objects(inv.ctx, inv.Args().First(), inv.String("prefix"), all.Next, limit-len(all.Writes))
		if err != nil {
			return err
		}
		all.Writes, all.Next = append(all.Writes, next.Writes...), next.Next
	}
	return inv.print(all, func(p *page) {
		p.row("KEY", "SIZE", "STORED", "TOKEN")
		for _, w := range all.Writes {
			p.row(w.Key, byteSize(w.Blob.Size), writeTime(&w), cmp.Or(w.Token, "-"))
		}
		if all.Next != "" {
			p.line("more follow; raise --limit, or go on with --from %q", all.Next)
		}
	})
}

func writeTime(w *artifact.Write) string {
	if w.Time.IsZero() {
		return "-"
	}
	return w.Time.Format(time.RFC3339)
}
