package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/client"
)

func clusterCommand() *cli.Command {
	return &cli.Command{
		Name:  "cluster",
		Usage: "change a cluster's members or its leader",
		Subcommands: []*cli.Command{{
			Name: "remove", Usage: "take a node out, once the others hold every blob", ArgsUsage: "ID",
			Flags: []cli.Flag{
				&cli.BoolFlag{Name: "force", Usage: "do not wait for blobs that only this node may have", DisableDefaultText: true},
			},
			Action: memberAction(func(inv *invocation, c *client.Client, id string) error {
				return c.RemoveNode(inv.ctx, id, inv.Bool("force"))
			}),
		}, {
			Name: "promote", Usage: "make a replica a voter, once it holds every blob", ArgsUsage: "ID",
			Action: memberAction(func(inv *invocation, c *client.Client, id string) error { return c.PromoteNode(inv.ctx, id) }),
		}, {
			Name: "transfer", Usage: "make a voter the leader", ArgsUsage: "ID",
			Action: memberAction(func(inv *invocation, c *client.Client, id string) error { return c.TransferLeadership(inv.ctx, id) }),
		}},
	}
}

// memberAction makes a change to the node that its argument names, and shows the cluster after it.
func memberAction(change func(*invocation, *client.Client, string) error) cli.ActionFunc {
	return clientAction(1, func(inv *invocation, c *client.Client) error {
		if inv.Args().First() == "" {
			return usagef("this command needs a node's ID")
		}
		inv.printer.Progress("changing the cluster", 0, 0)
		if err := change(inv, c, inv.Args().First()); err != nil {
			return err
		}
		return printStatus(inv, c)
	})
}
