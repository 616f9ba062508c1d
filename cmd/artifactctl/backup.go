package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func backupCommand() *cli.Command {
	return &cli.Command{Name: "backup", Usage: "write the whole store to one checked file", ArgsUsage: "FILE", Action: storeAction(1, backup)}
}

func restoreCommand() *cli.Command {
	return &cli.Command{Name: "restore", Usage: "put a backup into an empty cluster or embedded store", ArgsUsage: "FILE", Action: storeAction(1, restore)}
}

func backup(inv *invocation, s *ctl.Session) error {
	about, size, err := s.Backup(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	return inv.print(about, func(p *page) {
		p.line("wrote %s (%s)", inv.Args().First(), byteSize(size))
		describeBackup(p, about)
	})
}

func restore(inv *invocation, s *ctl.Session) error {
	about, err := s.Restore(inv.ctx, inv.Args().First())
	if err != nil {
		return err
	}
	return inv.print(about, func(p *page) {
		p.line("restored %s", inv.Args().First())
		describeBackup(p, about)
	})
}

func describeBackup(p *page, about artifact.Backup) {
	p.row("taken at revision", about.Revision)
	p.row("codes", about.Usage.Codes)
	p.row("entries", about.Usage.Entries)
	p.row("objects", about.Usage.Objects)
}
