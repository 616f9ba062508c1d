package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/workspace"
)

func statusCommand() *cli.Command {
	return &cli.Command{Name: "status", Usage: "show the leader, the revision and the nodes", Action: storeAction(0, status)}
}

func status(inv *invocation, s *ctl.Session) error { return printStatus(inv, s.Store) }

func printStatus(inv *invocation, store workspace.Store) error {
	st, err := store.Status(inv.ctx)
	if err != nil {
		return err
	}
	return inv.print(st, func(p *page) {
		p.row("leader", st.Leader)
		p.row("version", max(st.Version, 1))
		p.row("revision", st.Revision)
		p.row("codes", st.Usage.Codes)
		p.row("entries", st.Usage.Entries)
		p.row("objects", st.Usage.Objects)
		p.row("size", byteSize(st.Usage.Bytes))
		if st.Bucket != "" {
			p.row("bucket", st.Bucket)
			p.row("blobs not in the bucket", st.BucketLacks)
		}
		p.line("")
		p.row("ID", "ADDRESS", "ROLE", "REVISION")
		for _, n := range st.Nodes {
			cells := []any{n.ID, n.Address, n.Role, n.Revision}
			if n.Problem != "" {
				cells = append(cells, n.Problem)
			}
			p.row(cells...)
		}
	})
}
