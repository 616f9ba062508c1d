package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/workspace"
)

// An invocation is one run of a command.
type invocation struct {
	*cli.Context
	ctx     context.Context
	printer *terminal.Printer // standard error
}

// action makes the action of a command that takes exactly n arguments.
func action(n int, do func(*invocation) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if c.NArg() != n {
			return usagef("usage: %s; see %s --help", strings.TrimSpace(c.Command.HelpName+" [flags] "+c.Command.ArgsUsage), c.Command.HelpName)
		}
		inv := &invocation{c, c.Context, terminal.NewPrinter(c.App.ErrWriter)}
		defer inv.printer.Clear()
		return do(inv)
	}
}

// storeAction is like action, for a command that needs the store.
func storeAction(n int, do func(*invocation, *ctl.Session) error) cli.ActionFunc {
	return action(n, func(inv *invocation) error {
		return inv.withSession(func(s *ctl.Session) error { return do(inv, s) })
	})
}

// clientAction is like storeAction, for a command that needs a cluster.
func clientAction(n int, do func(*invocation, *client.Client) error) cli.ActionFunc {
	return action(n, func(inv *invocation) error {
		if len(inv.servers()) == 0 {
			return usagef("this command needs a cluster in --server or ARTIFACT_SERVER")
		}
		return inv.withSession(func(s *ctl.Session) error { return do(inv, s.Store.(*client.Client)) })
	})
}

func (inv *invocation) servers() []string {
	return workspace.SplitServers(inv.String("server"))
}

func (inv *invocation) checkScope() error {
	if _, err := storeapi.ParseScopes(inv.String("scope")); err != nil {
		return usagef("--scope or ARTIFACT_SCOPE: %v", err)
	}
	return nil
}

func (inv *invocation) withSession(do func(*ctl.Session) error) error {
	opts := workspace.Options{Token: inv.String("token"), CA: inv.String("ca"), Data: inv.String("data"), Cache: inv.String("cache")}
	opts.Servers, opts.Scope = inv.servers(), inv.String("scope")
	if err := inv.checkScope(); err != nil {
		return err
	}
	opts.SignKey, opts.TrustedKeys = inv.String("sign-key"), inv.String("trusted-keys")
	if len(opts.Servers) > 0 {
		if _, err := client.New(opts.Servers); err != nil {
			return usageError{err}
		}
	}
	if text := inv.String("cache-size"); text != "" {
		size, err := bytesize.Parse(text)
		if err != nil || size == 0 || size > math.MaxInt64 {
			return usagef("--cache-size is a size such as 20GiB, not %q", text)
		}
		opts.CacheSize = int64(size)
	}
	s, err := ctl.Open(opts, inv.printer)
	if err != nil {
		return err
	}
	return errors.Join(do(s), s.Close())
}

// print gives the command's result: value with --json, and otherwise what text writes.
func (inv *invocation) print(value any, text func(*page)) error {
	inv.printer.Clear()
	out := bufio.NewWriter(inv.App.Writer)
	if inv.Bool("json") {
		e := json.NewEncoder(out)
		e.SetIndent("", "  ")
		e.SetEscapeHTML(false)
		return errors.Join(e.Encode(value), out.Flush())
	}
	p := &page{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	text(p)
	return errors.Join(p.w.Flush(), out.Flush())
}

// A page is text for a person. Whatever it is given is escaped for a terminal.
type page struct{ w *tabwriter.Writer }

// line writes one line.
func (p *page) line(format string, args ...any) { p.row(fmt.Sprintf(format, args...)) }

// row writes cells that line up with those of the rows around it.
func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = terminal.Text(fmt.Sprint(cell))
	}
	fmt.Fprintln(p.w, strings.Join(texts, "\t"))
}

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

// entries counts in words, as in "1 entry".
func entries(n int) string {
	if n == 1 {
		return "1 entry"
	}
	return fmt.Sprintf("%d entries", n)
}

// list joins items with commas, or gives "-" for none.
func list[T any](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	if len(texts) == 0 {
		return "-"
	}
	return strings.Join(texts, ", ")
}
