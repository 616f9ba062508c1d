package main

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/format/shape"
	"github.com/artifactd/artifactd/internal/format/storedplan"
	"github.com/artifactd/artifactd/planner"
)

func planCommand() *cli.Command {
	return &cli.Command{
		Name:      "plan",
		Usage:     "place the buffers of a CSV in one arena, or show a code's memory plan",
		ArgsUsage: "FILE.csv|CODE",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "capacity", Usage: "fail unless the plan fits in `BYTES`, such as 1048576 or 1MiB", DefaultText: "as few as possible"},
			&cli.StringFlag{Name: "output", Usage: "write the buffers and their offsets to `FILE.csv`"},
			&cli.StringFlag{Name: "svg", Usage: "draw the plan in `FILE`, even if it does not fit"},
			&cli.Int64Flag{Name: "budget", Usage: "for a CSV: the most `STEPS` of exact search; 0 leaves only heuristics", DefaultText: "2^28, or 2^32 with --capacity"},
			&cli.StringFlag{Name: "shape", Usage: "for a code: the `SHAPE` to show the plan for", DefaultText: "typical sizes"},
			&cli.StringFlag{Name: "entry", Usage: "for a code: the start of an entry's `ID`", DefaultText: "the newest that takes the shape"},
		},
		Action: action(1, plan),
	}
}

func plan(inv *invocation) error {
	var capacity uint64
	if text := inv.String("capacity"); inv.IsSet("capacity") {
		var err error
		capacity, err = bytesize.Parse(text)
		if err != nil || capacity == 0 || capacity > math.MaxInt64 {
			return usagef("--capacity is a size such as 1048576 or 1MiB, not %q", text)
		}
	}
	source, find := inv.Args().First(), planOfCode
	if slices.Contains([]string{".csv", ".tsv", ".txt"}, strings.ToLower(filepath.Ext(source))) {
		find = planOfCSV
	}
	p, err := find(inv, source, int64(capacity))
	if p == nil {
		return err
	}
	// A plan that does not fit is still drawn: the picture shows why.
	title := strings.TrimSpace(filepath.Base(source) + " " + p.Inputs)
	err = errors.Join(err, savePlan(inv.String("svg"), func(b *bytes.Buffer) error { return planner.WriteSVG(b, title, p.Problem, p.Solution) }))
	if err != nil {
		return err
	}
	if err := savePlan(inv.String("output"), func(b *bytes.Buffer) error { return planner.WriteCSV(b, p.Problem, p.Offsets) }); err != nil {
		return err
	}
	return printPlan(inv, p)
}

func planOfCSV(inv *invocation, path string, capacity int64) (*storedplan.Plan, error) {
	if inv.IsSet("shape") || inv.IsSet("entry") {
		return nil, usagef("--shape and --entry are for a code, not a CSV")
	}
	options := planner.Options{Budget: inv.Int64("budget")}
	if options.Budget < 0 {
		return nil, usagef("--budget is a number of steps, not %d", options.Budget)
	}
	if inv.IsSet("budget") && options.Budget == 0 {
		options.Budget = -1
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	p := new(storedplan.Plan)
	p.Problem, err = planner.ReadCSV(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p.Capacity = capacity
	p.Solution, err = planner.Solve(inv.ctx, p.Problem, options)
	switch {
	case errors.Is(err, planner.ErrBudget):
		return p, fmt.Errorf("%w; try a larger --budget", err)
	case err != nil && !errors.Is(err, planner.ErrInfeasible):
		return nil, err
	}
	return p, err
}

func planOfCode(inv *invocation, code string, capacity int64) (p *storedplan.Plan, err error) {
	if inv.IsSet("budget") {
		return nil, usagef("--budget is for a CSV; a code's plan is already made")
	}
	var sh shape.Shape
	if inv.IsSet("shape") {
		sh, err = shape.Parse(inv.String("shape"))
		if err != nil {
			return nil, usageError{err}
		}
	}
	if err := inv.withSession(func(s *ctl.Session) error {
		state, err := s.State(inv.ctx, code)
		if err == nil {
			p, err = storedplan.Find(inv.ctx, s.Store, state, inv.String("entry"), sh)
		}
		return err
	}); err != nil {
		return nil, err
	}
	p.Capacity = capacity
	if capacity > 0 && p.Peak > capacity {
		return p, fmt.Errorf("the stored plan needs %d bytes, %d more than the capacity of %d; its lower bound is %d, and --svg shows where",
			p.Peak, p.Peak-capacity, capacity, p.LowerBound)
	}
	return p, nil
}

// savePlan writes a file, unless path is "". It leaves the file alone if write fails.
func savePlan(path string, write func(*bytes.Buffer) error) error {
	if path == "" {
		return nil
	}
	var b bytes.Buffer
	if err := write(&b); err != nil {
		return err
	}
	return os.WriteFile(path, b.Bytes(), 0o666)
}

func printPlan(inv *invocation, p *storedplan.Plan) error {
	result := struct {
		Entry      artifact.Digest `json:"entry,omitzero"`
		Shape      string          `json:"shape,omitempty"`
		Buffers    int             `json:"buffers"`
		Peak       int64           `json:"peak"`
		LowerBound int64           `json:"lower_bound"`
		Optimal    bool            `json:"optimal"`
		Steps      int64           `json:"steps,omitempty"`
	}{p.Entry, p.Inputs, len(p.Buffers), p.Peak, p.LowerBound, p.Optimal, p.Steps}
	return inv.print(result, func(page *page) {
		if !p.Entry.IsZero() {
			page.row("entry", p.Entry.Short())
			page.row("shape", p.Inputs)
		}
		page.row("buffers", len(p.Buffers))
		page.row("peak", fmt.Sprintf("%d bytes (%s)", p.Peak, byteSize(p.Peak)))
		page.row("lower bound", fmt.Sprintf("%d bytes (%s)", p.LowerBound, byteSize(p.LowerBound)))
		verdict := "yes, proved"
		if !p.Optimal {
			verdict = fmt.Sprintf("not proved; %.3g%% above the lower bound", 100*float64(p.Peak-p.LowerBound)/float64(p.LowerBound))
		}
		page.row("optimal", verdict)
		if p.Steps > 0 {
			page.row("search steps", p.Steps)
		}
	})
}
