package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

func purgeCommand() *cli.Command {
	return &cli.Command{
		Name: "purge", Usage: "remove the objects, entries and names that a token wrote, in every scope", ArgsUsage: "TOKEN-NAME",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "since", Usage: "only from this `TIME` on, such as 2030-01-31T12:00:00Z, 2030-01-31 (UTC), or 12h or 2d ago", DefaultText: "ever"},
			&cli.BoolFlag{Name: "dry-run", Usage: "only list them", DisableDefaultText: true},
		},
		Action: clientAction(1, purge),
	}
}

func purge(inv *invocation, c *client.Client) (err error) {
	request := artifact.Purge{Token: inv.Args().First(), DryRun: inv.Bool("dry-run")}
	if inv.IsSet("since") {
		if request.Since, err = parseSince(inv.String("since"), time.Now()); err != nil {
			return err
		}
		if request.Since.After(time.Now()) {
			inv.printer.Say("--since is %s, which is in the future; check its time zone", request.Since.UTC().Format(time.RFC3339))
		}
	}
	tokens, err := c.Tokens(inv.ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(tokens, func(t artifact.Token) bool { return t.Name == request.Token && !t.Expired(time.Now()) }) {
		inv.printer.Say("token %s is still valid; to stop its writes, run: token revoke %[1]s", request.Token)
	}
	all := artifact.Writes{Writes: []artifact.Write{}}
	for more := true; more; more = request.From != "" {
		inv.printer.Progress("searching", 0, 0)
		next, err := c.Purge(inv.ctx, request)
		if err != nil && len(all.Writes) > 0 && !request.DryRun {
			return fmt.Errorf("stopped after removing %d; run it again for the rest: %w", len(all.Writes), err)
		} else if err != nil {
			return err
		}
		all.Writes, request.From = append(all.Writes, next.Writes...), next.Next
	}
	return inv.print(all, func(p *page) { printPurge(p, all.Writes, request.DryRun) })
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := parseDuration(text); err == nil && ago > 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if since, err := time.Parse(layout, text); err == nil {
			return since, nil
		}
	}
	return time.Time{}, usagef("--since is a time such as 2030-01-31T12:00:00Z, a date, or a duration such as 12h or 2d, not %q", text)
}

func printPurge(p *page, writes []artifact.Write, dryRun bool) {
	if len(writes) > 0 {
		p.row("KIND", "SCOPE", "WRITTEN", "WHAT")
	}
	counts := map[string]int{}
	for _, w := range writes {
		counts[w.Kind]++
		p.row(w.Kind, w.Scope, writeTime(&w), describeWrite(&w))
	}
	verb := "removed"
	if dryRun {
		verb = "would remove"
	}
	p.line("%s objects: %d, entries: %d, moves of names: %d", verb, counts["object"], counts["entry"], counts["name"])
}

func describeWrite(w *artifact.Write) string {
	switch {
	case w.Kind == "object":
		return w.Namespace + "/" + w.Key
	case w.Kind == "entry":
		return w.Entry.Short() + " of code " + w.Code.Short()
	case w.After.IsZero():
		return fmt.Sprintf("%s to code %s; afterwards the name is gone", w.Name, w.Code.Short())
	}
	return fmt.Sprintf("%s to code %s; afterwards it points at %s", w.Name, w.Code.Short(), w.After.Short())
}
