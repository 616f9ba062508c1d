package fuse

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/kernel"
)

// A Step computes one stored value from others.
type Step struct {
	Name   string
	Result ir.Value
	Spec   *kernel.Spec // shared by all equal steps
	Inputs []ir.Value   // what the spec's inputs stand for
	Packed []bool       // which of them are a product's constant weights
	Dims   []dim.Expr   // what the spec's symbols stand for

	// An attention is two or three steps in one kernel, with at most Keys scores in a row; see [codegen.GenerateAttention].
	Stages []Step
	Keys   int64

	product ir.Value
}

// Steps cuts the graph into kernels, in an order in which they can run. It gives
// each output a step of its own. specs holds the specs of earlier calls, and receives the new ones.
func Steps(g *Graph, specs map[artifact.Digest]*kernel.Spec) ([]Step, error) {
	isOutput := map[ir.Value]bool{}
	for i, n := range g.Outputs {
		if n.Op == kernel.Input || n.Op == kernel.Const || isOutput[n] {
			g.Outputs[i] = &kernel.Node{Op: kernel.Cast, DType: n.DType, Shape: n.Shape, Args: []ir.Value{n}}
			g.Labels[g.Outputs[i]] = g.Labels[n]
		}
		isOutput[n] = true
	}
	order := kernel.Order(g.Outputs...)
	isStored := stored(order, g.Outputs)
	results := slices.DeleteFunc(order, func(n ir.Value) bool {
		return !isStored[n] || n.Op == kernel.Input || n.Op == kernel.Const && !n.Count().Is(1)
	})
	if len(results) > ir.MaxTasks {
		return nil, fmt.Errorf("the model needs %d tasks, and the limit is %d", len(results), ir.MaxTasks)
	}
	cut := func(n ir.Value, parameters map[operand]bool) Step {
		step, root := extract(n, isStored, parameters, g.Labels)
		spec, err := kernel.NewSpec(root)
		ir.FailOn(err)
		step.Spec = cmp.Or(specs[spec.Key()], spec) // an earlier one, if that is equal
		specs[spec.Key()] = step.Spec
		return step
	}
	steps := ir.Each(results, func(n ir.Value) Step { return cut(n, quantizationParameters(n, isStored)) })
	staged := attentions(steps, isOutput, g)
	for i, n := range results {
		if stages := staged[n]; stages != nil {
			// Each stage's inputs must be among the whole kernel's, so all keep their scalars as literals.
			parts := ir.Each(stages, func(stage Step) Step { return cut(stage.Result, nil) })
			last := len(stages) - 1
			for _, stage := range stages[:last] {
				isStored[stage.Result] = false
			}
			steps[i] = cut(n, nil)
			steps[i].Stages, steps[i].Keys = parts, stages[last].Keys
		}
	}
	return slices.DeleteFunc(steps, func(s Step) bool { return !isStored[s.Result] }), nil
}

// NeverPassed returns the nodes that each stage computes for itself, or that are in memory from the start.
func NeverPassed(g *Graph) map[ir.Value]bool {
	never := constants(kernel.Order(g.Outputs...))
	for n, constant := range never {
		never[n] = constant || isFree(n) || n.Op == kernel.Input
	}
	return never
}

// extract copies the nodes of one kernel into a graph that stands alone, with
// inputs and symbols numbered as they appear. Its parameters become inputs too.
func extract(result ir.Value, isStored map[ir.Value]bool, parameters map[operand]bool, labels map[ir.Value]string) (step Step, root ir.Value) {
	step = Step{Name: labels[result], Result: result}
	renumber := func(symbol int) dim.Expr {
		if !slices.ContainsFunc(step.Dims, dim.Symbol(symbol).Equal) {
			step.Dims = append(step.Dims, dim.Symbol(symbol))
		}
		return dim.Symbol(slices.IndexFunc(step.Dims, dim.Symbol(symbol).Equal))
	}
	local := func(exprs []dim.Expr) []dim.Expr {
		return ir.Each(exprs, func(e dim.Expr) dim.Expr { return e.Substitute(renumber) })
	}
	input := func(n ir.Value, packed bool) ir.Value {
		step.Inputs, step.Packed = append(step.Inputs, n), append(step.Packed, packed)
		return &kernel.Node{Op: kernel.Input, DType: n.DType, Shape: local(n.Shape), Index: len(step.Inputs) - 1}
	}
	copies := map[ir.Value]ir.Value{}
	var visit func(n ir.Value) ir.Value
	visit = func(n ir.Value) ir.Value {
		switch {
		case copies[n] != nil:
		case isStored[n] && n != result:
			copies[n] = input(n, false)
		default:
			c := *n
			c.Shape, c.Dims, c.Args = local(n.Shape), local(n.Dims), make([]ir.Value, len(n.Args))
			for i, arg := range n.Args {
				switch {
				case n.Op == kernel.MatMul && i == 1 && arg.Op == kernel.Const && !arg.Count().Is(1):
					c.Args[i] = input(arg, true)
				case parameters[operand{n, i}]:
					c.Args[i] = broadcastFirst(input(asPair(arg), false), local(arg.Shape))
				default:
					c.Args[i] = visit(arg)
				}
			}
			copies[n] = &c
			if n.Op == kernel.BlockMatMul {
				step.Name = labels[n]
			}
			if n.Op == kernel.MatMul {
				step.Name, step.product = labels[n], n
			}
		}
		return copies[n]
	}
	root = visit(result)
	return step, root
}
