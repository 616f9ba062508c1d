package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/cli/tensorview"
	"github.com/artifactd/artifactd/precompile"
)

const maxThreads = 1024 // the runtime would silently lower a larger number

// callFlags are those that decide which entry serves a call.
func callFlags() []cli.Flag {
	return []cli.Flag{
		repeatedFlag("input", "inputs, as `[NAME=]FILE`: .npy, .npz, JSON, ONNX .pb or a test_data_set_N folder"),
		&cli.BoolFlag{Name: "cast", Usage: "convert inputs to the model's dtypes even if that changes values", DisableDefaultText: true},
		&cli.BoolFlag{Name: "run-only", Usage: "never compile, and accept entries of any backend; a miss exits with status 3", DisableDefaultText: true},
		&cli.Uint64Flag{Name: "revision", Usage: "see the names and entries of revision `N`", DefaultText: "the latest"},
	}
}

func (inv *invocation) call() (ctl.Call, error) {
	call := ctl.Call{Code: inv.Args().First(), Inputs: inv.all("input"), Cast: inv.Bool("cast")}
	call.Config.Revision, call.Options.RunOnly = artifact.Revision(inv.Uint64("revision")), inv.Bool("run-only")
	if inv.IsSet("revision") && call.Config.Revision == 0 {
		return call, usagef("revisions start at 1")
	}
	return call, nil
}

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run a code, compiling it only if nobody has",
		ArgsUsage: "CODE",
		Flags: append(callFlags(),
			&cli.StringFlag{Name: "output", Usage: "write output_0.npy, output_1.npy, ... to `DIR`"},
			&cli.IntFlag{Name: "threads", Usage: "compute on `N` threads", DefaultText: "one for each CPU"},
			&cli.IntFlag{Name: "repeat", Value: 1, Usage: "run `N` times"},
			&cli.Uint64Flag{Name: "seed", Usage: "the seed `N` of random operators"},
			&cli.BoolFlag{Name: "remote", Usage: "execute on a daemon that was started with --allow-remote", DisableDefaultText: true},
			&cli.BoolFlag{Name: "profile", Usage: "give the time in each kernel, and write a Chrome trace", DisableDefaultText: true},
			&cli.BoolFlag{Name: "allow-stale", Usage: "if the cluster is unreachable, use the entries last seen", DisableDefaultText: true},
			&cli.IntFlag{Name: "recompile-limit", Value: precompile.DefaultRecompileLimit, Usage: "interpret a miss once the code has `N` jit entries"},
		),
		Action: storeAction(1, run),
	}
}

func run(inv *invocation, s *ctl.Session) error {
	call, err := inv.call()
	if err != nil {
		return err
	}
	for _, name := range []string{"threads", "repeat", "recompile-limit"} {
		if inv.IsSet(name) && inv.Int(name) < 1 {
			return usagef("--%s is at least 1, not %d", name, inv.Int(name))
		}
	}
	if n := inv.Int("threads"); n > maxThreads {
		return usagef("--threads is at most %d, not %d", maxThreads, n)
	}
	call.Options.Seed, call.Options.Profile = inv.Uint64("seed"), inv.Bool("profile")
	call.Config.AllowStale, call.Config.RecompileLimit = inv.Bool("allow-stale"), inv.Int("recompile-limit")
	opts := ctl.RunOptions{Threads: inv.Int("threads"), Repeat: inv.Int("repeat"), Output: inv.String("output")}
	execute := s.Run
	if inv.Bool("remote") {
		if len(inv.servers()) == 0 {
			return usagef("--remote needs a daemon in --server or ARTIFACT_SERVER")
		}
		execute = s.RunRemote
		for _, name := range []string{"threads", "allow-stale", "recompile-limit"} {
			if inv.IsSet(name) {
				inv.printer.Say("--%s has no effect with --remote", name)
			}
		}
	}
	report, err := execute(inv.ctx, call, opts)
	if err == nil && call.Options.Profile {
		err = report.AddProfile(opts.Output)
	}
	if err != nil {
		return err
	}
	if report.Reason != "" {
		inv.printer.Say("interpreted, which is slow: %s", report.Reason)
	}
	return inv.print(report, func(p *page) {
		for i, output := range report.Outputs {
			p.line("%s %v", output.Name, report.Last.Outputs[i])
			for _, line := range tensorview.Lines(report.Last.Outputs[i]) {
				p.line("  %s", line)
			}
			if output.File != "" {
				p.line("  file:    %s", output.File)
			}
		}
		p.profile(report.Profile)
		p.line("code %s, %s: first result after %.1f ms", report.Code.Short(), report.Source, report.FirstMS)
		if opts.Repeat > 1 {
			p.line("%d runs: min %.3f ms, median %.3f ms", opts.Repeat, report.MinMS, report.MedianMS)
		}
	})
}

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
