// Package ctl is what artifactctl does, apart from its flags and its printing.
package ctl

import (
	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/workspace"
)

// A Session is one command's store and cache.
type Session struct {
	*workspace.Workspace
	Printer *terminal.Printer
}

// Open starts a session. It does not contact a cluster yet.
func Open(opts workspace.Options, printer *terminal.Printer) (*Session, error) {
	w, err := workspace.Open(opts, printer.Logger(), printer.Progress)
	if err != nil {
		return nil, err
	}
	return &Session{w, printer}, nil
}
