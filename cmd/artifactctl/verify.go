package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:   "verify",
		Usage:  "check all stored data, repair it from peers, and compare the replicas",
		Action: storeAction(0, verify),
	}
}

func verify(inv *invocation, s *ctl.Session) (err error) {
	var result struct {
		OK    bool                    `json:"ok"`
		Nodes []artifact.Verification `json:"nodes"`
	}
	inv.printer.Progress("verifying", 0, 0)
	result.Nodes, err = s.Store.Verify(inv.ctx)
	if err != nil {
		return err
	}
	result.OK = !slices.ContainsFunc(result.Nodes, func(n artifact.Verification) bool { return len(n.Problems) > 0 })
	err = inv.print(result, func(p *page) {
		p.row("ID", "REVISION", "CHECKSUM", "BLOBS", "SIZE", "REPAIRED", "PROBLEMS")
		for _, n := range result.Nodes {
			p.row(n.Node, n.Revision, cmp.Or(n.Checksum, "-"), n.Blobs, byteSize(n.Bytes), n.Repaired, len(n.Problems))
		}
		for _, n := range result.Nodes {
			for _, problem := range n.Problems {
				p.line("%s: %s", n.Node, problem)
			}
		}
	})
	if err == nil && !result.OK {
		return errors.New("the store has problems that could not be repaired")
	}
	return err
}
