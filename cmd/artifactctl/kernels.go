package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func kernelFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "kernels", Usage: "list each entry's kernels and the tasks that run them"},
		&cli.BoolFlag{Name: "source", Usage: "print the generated C of those kernels too"},
	}
}

func (p *page) kernels(kernels []ctl.Kernel) {
	for i, k := range kernels {
		p.line("")
		p.line("  kernel %d, library %s of %s, runs %s", i, k.Library.Digest.Short(), byteSize(k.Library.Size), list(k.Tasks))
		for line := range strings.Lines(k.Source) {
			p.line("    %s", strings.TrimSuffix(line, "\n"))
		}
	}
}
