package main

import (
	"fmt"
	"strings"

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
	path := inv.Args().First()
	about, size, err := s.Backup(inv.ctx, path)
	if err != nil {
		return err
	}
	if about.Loss != "" {
		path += ctl.IncompleteSuffix
	}
	err = inv.print(about, func(p *page) {
		p.line("wrote %s (%s)", path, byteSize(size))
		describeBackup(p, about)
	})
	if err == nil && about.Loss != "" {
		return fmt.Errorf("the store has lost some blobs; everything else is in %s, and %s was not written", path, inv.Args().First())
	}
	return err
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
	for line := range strings.Lines(about.Loss) {
		p.line("%s", strings.TrimSuffix(line, "\n"))
	}
}
