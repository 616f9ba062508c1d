// Package layout gives every stored value its place in memory, and turns a
// list of steps into tasks that may run side by side.
package layout

import (
	"context"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler/internal/fuse"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/kernel"
	"github.com/artifactd/artifactd/planner"
)

// searchBudget is a few tens of milliseconds of the planner's exact search for a
// usual model, and enough for one descent in a large one.
func searchBudget(buffers int64) int64 { return min(max(10_000_000, 64*buffers*buffers), 1<<28) }

// A Step is a fused step with what its kernel allows.
type Step struct {
	fuse.Step
	InPlace []int // inputs that the result may overwrite
	// Constants has an operand for each input that is a constant.
	Constants map[int]artifact.Operand
}

// A Layout is a program's tasks, still without kernels, and its memory plan.
type Layout struct {
	Tasks []artifact.Task
	Steps []int // the step behind each task; the others had nothing to do
	Plan  []artifact.Buffer
	// Copied is how many bytes, at the example sizes, are written by tasks that only move data.
	Copied int64
}

type builder struct {
	env     *ir.Env
	steps   []Step
	outputs map[ir.Value]int // the position of each
	graph   planner.Graph
	values  []ir.Value // of each tensor
	tensors map[ir.Value]int
	tied    *planner.Constraints
}

// Place plans for the example sizes in env, in a way that holds for all sizes.
func Place(ctx context.Context, env *ir.Env, steps []Step, outputs []ir.Value, level int) (*Layout, error) {
	b := &builder{env: env, steps: steps, outputs: map[ir.Value]int{}, tensors: map[ir.Value]int{}}
	for i, output := range outputs {
		b.outputs[output] = i
	}
	for _, step := range steps {
		b.graph.Ops = append(b.graph.Ops, b.op(step))
	}
	var err error
	b.tied, err = planner.Constrain(b.graph, planner.Rules{Level: level, BufferAlignment: artifact.Alignment})
	if err != nil {
		return nil, err
	}
	problem, roots := b.tied.Problem()
	l := b.tasks(roots)
	lifetimes, err := planner.Lifetimes(len(roots), uses(l.Tasks))
	if err != nil {
		return nil, err
	}
	for i := range problem.Buffers {
		problem.Buffers[i].Lifetime = lifetimes[i]
	}
	solution, err := planner.Solve(ctx, problem, planner.Options{Budget: searchBudget(int64(len(roots)))})
	if err != nil {
		return nil, err
	}
	order, stacking := planner.Stack(problem, solution.Offsets)
	stacked := ir.Pick(roots, order)
	l = b.tasks(stacked)
	for i, root := range stacked {
		l.Plan = append(l.Plan, artifact.Buffer{Name: b.graph.Tensors[root].Name, Size: b.values[root].Bytes(), Below: stacking[i]})
	}
	sequenced := uses(l.Tasks)
	stacking.Sequence(sequenced)
	for i := range l.Tasks {
		l.Tasks[i].After = sequenced[i].After
	}
	if err := stacking.ValidateTasks(sequenced); err != nil {
		return nil, fmt.Errorf("the compiler made an %w", err)
	}
	return l, nil
}

func (b *builder) tensor(v ir.Value, name string) int {
	if t, ok := b.tensors[v]; ok {
		return t
	}
	_, isOutput := b.outputs[v]
	t := planner.Tensor{
		Name: name, DType: v.DType.String(), ElemSize: int64(v.DType.Size()),
		Input: v.Op == kernel.Input, Output: isOutput, Constant: v.Op == kernel.Const && name == "",
	}
	for _, size := range v.Shape {
		t.Shape, t.Dynamic = append(t.Shape, b.env.Hint(size)), append(t.Dynamic, len(size.Symbols()) > 0)
	}
	b.tensors[v], b.values, b.graph.Tensors = len(b.values), append(b.values, v), append(b.graph.Tensors, t)
	return b.tensors[v]
}

// op describes a step to the planner, which may find that one that only moves data is free.
func (b *builder) op(step Step) planner.Op {
	op := planner.Op{Kind: planner.Compute}
	op.Inputs = ir.Each(step.Inputs, func(input ir.Value) int { return b.tensor(input, "") })
	op.Outputs = []int{b.tensor(step.Result, fmt.Sprintf("%s#%d", step.Name, len(b.graph.Ops)))}
	root := step.Spec.Graph()
	notInput := func(n ir.Value) bool { return n.Op != kernel.Input }
	switch {
	case root.Op == kernel.Reshape && !notInput(root.Args[0]) && len(step.Constants) == 0:
		op.Kind = planner.View
	case root.Op == kernel.Concat && !slices.ContainsFunc(root.Args, notInput) && len(root.Args) == len(op.Inputs):
		op.Kind, op.Axis = planner.Cat, root.Axes[0]
	default:
		op.InPlace = ir.Pick(op.Inputs, step.InPlace)
	}
	return op
}

// tasks lists the steps that are not free, for a plan with a buffer for each of roots.
func (b *builder) tasks(roots []int) *Layout {
	places := make(map[int]artifact.Operand, len(b.values))
	for i, root := range roots {
		places[root] = artifact.Operand{Space: artifact.ArenaSpace, Index: i}
	}
	l := &Layout{}
	touched := map[int]int{} // the last task to use each output
	for i, step := range b.steps {
		if b.tied.Free(i) || step.Result.Count().IsZero() {
			continue
		}
		op := b.graph.Ops[i]
		task := artifact.Task{Name: step.Name, Dims: step.Dims, Writes: []artifact.Operand{b.operand(op.Outputs[0], places)}}
		for j, t := range op.Inputs {
			operand, constant := step.Constants[j]
			if !constant {
				operand = b.operand(t, places)
			}
			task.Reads = append(task.Reads, operand)
		}
		// The planner orders the tasks that use the arena. Those that use one output run in sequence.
		for _, operand := range slices.Concat(task.Reads, task.Writes) {
			if operand.Space != artifact.OutputSpace {
				continue
			}
			if last, used := touched[operand.Index]; used && last < len(l.Tasks) {
				task.After = append(task.After, last)
			}
			touched[operand.Index] = len(l.Tasks)
		}
		if !slices.ContainsFunc(kernel.Order(step.Spec.Graph()), computes) {
			l.Copied += b.env.Hint(step.Result.Bytes())
		}
		l.Tasks, l.Steps = append(l.Tasks, task), append(l.Steps, i)
	}
	return l
}

func computes(n ir.Value) bool {
	moves := []kernel.Op{kernel.Input, kernel.Const, kernel.Reshape, kernel.View, kernel.Pad, kernel.Concat}
	return !slices.Contains(moves, n.Op) && (n.Op != kernel.Cast || n.DType != n.Args[0].DType)
}

// operand follows a tensor's ties up to the memory that holds it. It memoises
// in places, since a long chain of in-place results may all lie in one buffer.
func (b *builder) operand(t int, places map[int]artifact.Operand) artifact.Operand {
	operand, known := places[t]
	switch tie, tied := b.tied.Tie(t); {
	case known:
	case tied:
		operand = b.operand(tie.Parent, places)
		if op := b.graph.Ops[tie.Op]; op.Kind == planner.Cat {
			for _, earlier := range op.Inputs[:tie.Piece] {
				operand.Offset = operand.Offset.Add(b.values[earlier].Bytes())
			}
		}
	case b.graph.Tensors[t].Input:
		operand = artifact.Operand{Space: artifact.InputSpace, Index: b.values[t].Index}
	default:
		operand = artifact.Operand{Space: artifact.OutputSpace, Index: b.outputs[b.values[t]]}
	}
	operand.Size = b.values[t].Bytes()
	places[t] = operand
	return operand
}

// uses restates tasks for the planner.
func uses(tasks []artifact.Task) []planner.Task {
	inArena := func(operands []artifact.Operand) (buffers []int) {
		for _, operand := range operands {
			if operand.Space == artifact.ArenaSpace {
				buffers = append(buffers, operand.Index)
			}
		}
		return buffers
	}
	return ir.Each(tasks, func(task artifact.Task) planner.Task {
		return planner.Task{Reads: inArena(task.Reads), Writes: inArena(task.Writes), After: slices.Clone(task.After)}
	})
}
