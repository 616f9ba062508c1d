// Command artifactd runs one node of a cluster that stores compiled artifacts.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/completion"
	"github.com/artifactd/artifactd/internal/cluster/datadir"
	"github.com/artifactd/artifactd/internal/cluster/fencing"
	"github.com/artifactd/artifactd/internal/daemon/node"
	"github.com/artifactd/artifactd/internal/system/version"
)

// errUsage marks an error in the command line, for exit status 2.
var errUsage = errors.New("see artifactd --help")

func usage(format string, args ...any) error {
	return fmt.Errorf("%s; %w", fmt.Sprintf(format, args...), errUsage)
}

func main() {
	// A panic or a fatal error then ends the process with SIGABRT. Go's usual status
	// for them is 2, which tells a supervisor that a restart is of no use.
	debug.SetTraceback("crash")
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(200) // the heap is small, as the data is in files, so the default collects too often
	}
	dropEmptyVariables()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := newApp().RunContext(ctx, os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "artifactd:", err)
		os.Exit(exitStatus(err))
	}
}

func exitStatus(err error) int {
	switch {
	case errors.Is(err, errUsage):
		return 2
	case errors.As(err, new(fencing.FinalError)):
		return 3
	}
	return 1
}

func newApp() *cli.App {
	onUsageError := func(_ *cli.Context, err error, _ bool) error { return usage("%v", err) }
	return &cli.App{
		Name:            "artifactd",
		Usage:           "run one node of a cluster that stores compiled artifacts",
		Version:         version.String(),
		HideHelpCommand: true,
		Flags:           slices.Concat(flags(), tierFlags(), accessFlags(), limitFlags(), remoteFlags()),
		OnUsageError:    onUsageError,
		Action: func(c *cli.Context) error {
			config, err := configure(c)
			if err != nil {
				return err
			}
			return node.Run(c.Context, config)
		},
		Commands: []*cli.Command{{
			Name:  "rebuild",
			Usage: "make a stopped node drop its database and log, and copy them from its peers at its next start",
			Flags: []cli.Flag{dataFlag(), configFlag()}, OnUsageError: onUsageError, Before: applyConfig, Action: rebuild,
		}, {
			Name:  "recover",
			Usage: "make a stopped node a cluster of one, after a quorum has been lost for good",
			Flags: []cli.Flag{dataFlag(), configFlag()}, OnUsageError: onUsageError, Before: applyConfig, Action: recoverAlone,
		}, completion.Command(usage)},
	}
}

func rebuild(c *cli.Context) error {
	dir, err := dataDir(c)
	if err != nil {
		return err
	}
	kept, err := datadir.Rebuild(dir)
	if err == nil {
		fmt.Printf("Start the node again to copy the state from its peers. Once it is ready, delete %s.\n", kept)
	}
	return err
}

func recoverAlone(c *cli.Context) error {
	dir, err := dataDir(c)
	if err != nil {
		return err
	}
	status, err := datadir.Recover(dir)
	if err == nil {
		fmt.Printf("The node is now a cluster of one, at revision %d. Start it without --join, then join empty nodes to it.\n", status.Revision)
	}
	return err
}
