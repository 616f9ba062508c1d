package main

import (
	"fmt"

	"github.com/artifactd/artifactd/internal/cli/ctl"
)

// profile writes the table of run --profile, if there is one.
func (p *page) profile(profile *ctl.Profile) {
	if profile == nil {
		return
	}
	var total float64
	for _, k := range profile.Kernels {
		total += k.MS
	}
	p.row("MS", "SHARE", "TASKS", "KERNEL", "FIRST TASK")
	for _, k := range profile.Kernels {
		p.row(fmt.Sprintf("%.3f", k.MS), fmt.Sprintf("%.1f%%", 100*k.MS/total), len(k.Tasks), k.Kernel, k.Tasks[0])
	}
	p.line("trace: %s", profile.Trace)
}
