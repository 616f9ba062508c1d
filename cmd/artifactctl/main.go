// Artifactctl loads, runs and manages compiled artifacts, in a cluster or in a
// store on this machine. See docs/reference/artifactctl.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/system/version"
	"github.com/artifactd/artifactd/precompile"
)

// Exit statuses, besides 0.
const (
	exitFailed = 1
	exitUsage  = 2
	exitMiss   = 3
)

func main() {
	app := newApp()
	args, err := flagsFirst(app, os.Args)
	keepChosen(app, args)

	ctx := context.Background()
	if !isWrap(args) { // whose signals are for its job
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
	}
	if os.Getenv("ARTIFACT_TRUSTED_KEYS") != "" { // while the flags are read, when nothing needs another core
		signing.PrepareToVerify()
	}
	if err == nil {
		err = app.RunContext(ctx, args)
	}
	if err == nil {
		return
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	terminal.NewPrinter(os.Stderr).Say("artifactctl: %v", err)
	os.Exit(exitStatus(err))
}

// keepChosen drops the other commands if args name one, since urfave/cli takes a millisecond to set them all up.
func keepChosen(app *cli.App, args []string) {
	if len(args) < 2 {
		return
	}
	if chosen := app.Command(args[1]); chosen != nil && chosen.Name != "completion" { // which describes the others
		app.Commands = []*cli.Command{chosen}
	}
}

func exitStatus(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if errors.Is(err, precompile.ErrMiss) {
		return exitMiss
	}
	return exitFailed
}

// A usageError is a command line that is wrong whatever the store holds.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func newApp() *cli.App {
	app := &cli.App{
		Name:           "artifactctl",
		Usage:          "compile once, start warm anywhere",
		Version:        version.String(),
		Description:    "CODE is a model file, a name or a unique prefix of a code hash. Flags may come before or after arguments.",
		Flags:          globalFlags(),
		Commands:       commands(),
		Action:         chooseCommand,
		OnUsageError:   badFlag,
		ExitErrHandler: func(*cli.Context, error) {}, // main reports errors
	}
	addDefaults(app.Commands)
	return app
}

// addDefaults gives each command the usage handlers, and the global flags that it does not redefine.
func addDefaults(commands []*cli.Command) {
	for _, c := range commands {
		own := c.Flags
		for _, global := range globalFlags() {
			if !slices.ContainsFunc(own, func(f cli.Flag) bool { return f.Names()[0] == global.Names()[0] }) {
				c.Flags = append(c.Flags, global)
			}
		}
		c.OnUsageError, c.HideHelpCommand = badFlag, true
		if c.Action == nil {
			c.Action = chooseCommand
		}
		addDefaults(c.Subcommands)
	}
}

func badFlag(c *cli.Context, err error, _ bool) error {
	return usagef("%v; see %s --help", err, c.Command.HelpName)
}

// chooseCommand is the action of a command that only groups others.
func chooseCommand(c *cli.Context) error {
	if c.Args().Present() {
		return usagef("there is no command %q; see %s --help", c.Args().First(), c.Command.HelpName)
	}
	c.App.Writer = c.App.ErrWriter
	show := cli.ShowSubcommandHelp
	if c.Command.HelpName == c.App.Name {
		show = cli.ShowAppHelp
	}
	return errors.Join(show(c), usagef("a command is needed"))
}
