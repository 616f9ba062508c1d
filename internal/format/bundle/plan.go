package bundle

import (
	"context"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/storedplan"
	"github.com/artifactd/artifactd/planner"
)

// typicalSize stands for every open dimension while buffers are placed. The plan
// is valid for all sizes, and tightest near this one.
const typicalSize = 64

// plan places the buffers, and orders the tasks that share memory.
func (v *builder) plan(ctx context.Context) error {
	problem, err := v.problem()
	if err != nil {
		return err
	}
	solution, err := planner.Solve(ctx, problem, planner.Options{})
	if err != nil {
		return err
	}
	order, stacking := planner.Stack(problem, solution.Offsets)
	place, listed := make([]int, len(order)), slices.Clone(v.program.Plan)
	for i, b := range order {
		place[b], v.program.Plan[i] = i, listed[b]
		v.program.Plan[i].Below = stacking[i]
	}
	for _, task := range v.program.Tasks {
		for _, operands := range [][]artifact.Operand{task.Reads, task.Writes} {
			for i := range operands {
				if operands[i].Space == artifact.ArenaSpace {
					operands[i].Index = place[operands[i].Index]
				}
			}
		}
	}
	// For ordering, each output is one more buffer, on top of all the others.
	for i := range v.outputs {
		below := []int{len(stacking) - 1}
		if i == 0 {
			below = place
		}
		stacking = append(stacking, below)
	}
	tasks := storedplan.Uses(&v.program)
	stacking.Sequence(tasks)
	for i, task := range tasks {
		v.program.Tasks[i].After = task.After
	}
	return nil
}

func (v *builder) problem() (planner.Problem, error) {
	var all, pinned planner.Problem
	var offsets []int64
	lifetimes, err := storedplan.Lifetimes(&v.program)
	if err != nil {
		return all, err
	}
	typical := slices.Repeat([]int64{typicalSize}, len(v.symbols))
	for i, buffer := range v.Buffers {
		size := v.program.Plan[i].Size
		bytes, _ := size.Eval(typical)
		b := planner.Buffer{ID: buffer.Name, Lifetime: lifetimes[i], Size: max(bytes, 0), Alignment: artifact.Alignment}
		if buffer.Offset != nil {
			if _, fixed := size.Int(); !fixed {
				return all, fmt.Errorf("buffer %q has an offset, so it needs a fixed size", buffer.Name)
			}
			b.Pinned, b.Offset = true, *buffer.Offset
			pinned.Buffers, offsets = append(pinned.Buffers, b), append(offsets, b.Offset)
		}
		all.Buffers = append(all.Buffers, b)
	}
	if err := planner.Validate(pinned, offsets); err != nil {
		return all, fmt.Errorf("the buffers' offsets overlap or are misaligned: %w", err)
	}
	return all, nil
}
