package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func gcCommand() *cli.Command {
	return &cli.Command{
		Name:  "gc",
		Usage: "free the blobs that nothing refers to",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "retention", Value: fmt.Sprintf("%.0fh", artifact.Retention.Hours()), Usage: "keep entries that were reset or invalidated within `DURATION`, for pinned jobs"},
			&cli.BoolFlag{Name: "compact", Usage: "also rewrite the database files without their free pages", DisableDefaultText: true},
		},
		Action: storeAction(0, gc),
	}
}

func gc(inv *invocation, s *ctl.Session) (err error) {
	var result struct {
		Entries int `json:"entries"`
		artifact.Collection
	}
	retention, err := parseDuration(inv.String("retention"))
	if err != nil || retention < 0 {
		return usagef("--retention is a duration such as 0, 12h or 2d, not %q", inv.String("retention"))
	}
	inv.printer.Progress("collecting", 0, 0)
	result.Entries, err = s.Store.Expire(inv.ctx, retention)
	if err != nil {
		return err
	}
	result.Collection, err = s.Store.Collect(inv.ctx, inv.Bool("compact"))
	if err != nil {
		return err
	}
	return inv.print(result, func(p *page) {
		p.line("freed %s (entries: %d, codes: %d, blobs: %d)", byteSize(result.Bytes), result.Entries, result.Codes, result.Blobs)
		if !inv.IsSet("retention") {
			p.line("entries reset or invalidated in the last %.0f hours are kept; --retention 0 frees them too", retention.Hours())
		}
		for _, problem := range result.Problems {
			p.line("not yet on %s", problem)
		}
	})
}
