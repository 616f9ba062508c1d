package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/cli/gocache"
	"github.com/artifactd/artifactd/internal/format/bytesize"
)

func gocacheprogCommand() *cli.Command {
	return &cli.Command{
		Name:        "gocacheprog",
		Usage:       "be the go command's build cache",
		Description: `Set GOCACHEPROG="artifactctl gocacheprog". Without --server, nothing leaves this machine.`,
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "namespace", Value: "go", Usage: "share outputs in `NAMESPACE`"},
			&cli.BoolFlag{Name: "read-only", Usage: "use the cluster's outputs, but upload none", DisableDefaultText: true},
		},
		Action: storeAction(0, gocacheprog),
	}
}

func gocacheprog(inv *invocation, s *ctl.Session) error {
	limit, _ := bytesize.Parse(inv.String("cache-size")) // the session has checked it
	cluster, _ := s.Store.(*client.Client)
	if cluster != nil && s.Keys.Checks() {
		inv.printer.Say("artifactctl: Go's outputs have no signatures, so with trusted keys they stay on this machine")
		cluster = nil
	}
	return gocache.Serve(inv.ctx, inv.App.Reader, inv.App.Writer, gocache.Config{
		Dir:   s.Cache.Dir("../gocacheprog"), // beside the blob cache, which other commands trim at any time
		Limit: int64(limit), Key: s.OutputKey(), Log: inv.printer.Logger(),
		Cluster: cluster, Namespace: inv.String("namespace"), ReadOnly: inv.Bool("read-only"),
	})
}
