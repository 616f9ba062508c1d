package ir

import (
	"math"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/kernel"
)

// A size that depends on data is a symbol that the run measures. This file makes those.

const (
	// typicalSize is the example of a measured size. As a prime, it equals no other size by chance.
	typicalSize = 61
	// maxSetting is the most elements of an input that counts as a setting; see [Builder.Settled].
	maxSetting = 16
)

// Measure returns the elements of an integer tensor, which should not be negative, as sizes.
// most, if given, is a bound on them.
func (b *Builder) Measure(x Value, most ...dim.Expr) []dim.Expr {
	return b.measure(x, typicalSize, most...)
}

// MeasureSmall is like [Builder.Measure] for one size that is seldom more than a few.
func (b *Builder) MeasureSmall(x Value) dim.Expr { return b.measure(x, 3)[0] }

func (b *Builder) measure(x Value, typical int64, most ...dim.Expr) []dim.Expr {
	if x.Op == kernel.Sizes {
		return x.Dims
	}
	x = b.vector(x)
	if sizes, measured := b.measured[x]; measured {
		return sizes
	}
	if b.fixed(x) || b.Pin(x.Count()) > 2*maxRank {
		return Shape(kernel.Ints(b.Evaluate(x))...)
	}
	if b.fromSizes(x) && slices.Min(kernel.Ints(b.interpret(x, kernel.Bindings{Symbols: b.Example}))) < 0 {
		return Shape(kernel.Ints(b.Evaluate(x))...)
	}
	stage := new(Stage)
	sizes := Each(b.elements(x), func(element Value) dim.Expr {
		switch {
		case element.Op == kernel.Sizes:
			return element.Dims[0]
		case b.fixed(element):
			return dim.Const(kernel.Ints(b.Evaluate(element))[0])
		case b.measured[element] == nil:
			m := b.newSymbol(element, b.measureOf(element, typical, most))
			stage.Writes, stage.Measures = append(stage.Writes, Write{Value: element, Variable: m.Variable}), append(stage.Measures, m)
			b.measured[element] = []dim.Expr{dim.Symbol(m.Symbol)}
		}
		return b.measured[element][0]
	})
	if len(stage.Measures) > 0 {
		b.addStage(stage)
	}
	b.measured[x] = sizes
	return sizes
}

// measureOf gives an int64 scalar a variable, a range and an example.
func (b *Builder) measureOf(x Value, typical int64, most []dim.Expr) artifact.Measure {
	m := artifact.Measure{Variable: b.newVariable(), Axis: -1, Min: max(lowerBound(b.Env, x), 0), Max: MaxSize, Example: typical}
	if likely := b.likelyValue(x, typical, maxFormulaDepth); 1 < likely && likely <= maxRevision {
		m.Example = likely
	}
	for _, bound := range most {
		m.Example = min(m.Example, b.Hint(bound))
		if _, highest, ok := bound.Bounds(b.Low, b.High); ok {
			m.Max = min(m.Max, highest)
		}
	}
	if b.fromSizes(x) { // its example must agree with theirs
		m.Example = kernel.Ints(b.interpret(x, kernel.Bindings{Symbols: b.Example}))[0]
	}
	m.Max, m.Example = max(m.Max, m.Min), max(m.Example, m.Min)
	return m
}

func (b *Builder) vector(x Value) Value { return b.Reshape(b.Cast(x, artifact.Int64), x.Count()) }

// AtLeastZero returns the larger of x and 0.
func (b *Builder) AtLeastZero(x Value) Value {
	if lowerBound(b.Env, x) >= 0 {
		return x
	}
	return b.Map(kernel.Max, x, 0)
}

// newSymbol completes a measure with a new symbol. source is the value that decides it, if one does.
func (b *Builder) newSymbol(source Value, m artifact.Measure) artifact.Measure {
	m.Symbol = len(b.Example)
	if m.Symbol > math.MaxUint16 {
		Fail("the model has over %d sizes that depend on data", math.MaxUint16)
	}
	if revised, ok := b.Revised[m.Symbol]; ok {
		m.Example = revised
	}
	b.Example, b.Low, b.High = append(b.Example, m.Example), append(b.Low, m.Min), append(b.High, m.Max)
	b.sources[m.Symbol] = source
	return m
}

// fromSizes reports whether x is a small function of symbols alone.
func (b *Builder) fromSizes(x Value) bool {
	return !slices.ContainsFunc(kernel.Order(x), func(n Value) bool {
		return n.Op == kernel.Random || n.Op == kernel.Input || n.Op != kernel.Const && b.Hint(n.Count()) > maxEagerElements
	})
}

// fixed reports whether x has one value for the graph: it reads only constants, and inputs whose values the guards fix.
func (b *Builder) fixed(x Value) bool {
	if b.Eager || b.Known(x) {
		return true
	}
	nodes := kernel.Order(x)
	return slices.ContainsFunc(nodes, func(n Value) bool { return n.Op == kernel.Input }) &&
		!slices.ContainsFunc(nodes, func(n Value) bool { return n.Op == kernel.Random || n.Op == kernel.Input && !b.ValuesUsed[n.Index] })
}

// settings lists the inputs that x reads, if it is a simple function of settings: short
// lists of integers, such as a flag, a sample rate or a shape. Those have few different
// values, so an entry for each is better than code that serves all.
func (b *Builder) settings(x Value) (inputs []int) {
	for _, n := range kernel.Order(x) {
		if b.Known(n) {
			continue
		}
		count, static := n.Count().Int()
		if !static || count > maxSetting || n.Op == kernel.Random || n.Op == kernel.Reduce || slices.ContainsFunc(n.Dims, b.IsMeasured) {
			return nil
		}
		if n.Op == kernel.Input {
			if n.Index >= len(b.examples) || n.DType.IsFloat() || len(n.Shape) > 1 {
				return nil
			}
			inputs = append(inputs, n.Index)
		}
	}
	return inputs
}

// Settled reports whether x should be computed now: it is known, or follows from settings whose values are given.
func (b *Builder) Settled(x Value) bool {
	settings := b.settings(x)
	return b.fixed(x) || settings != nil && !slices.ContainsFunc(settings, func(i int) bool { return b.examples[i].Validate() != nil })
}

// Pin returns the value of e for the example, and relies on it. For a measured size
// that means relying on all that it depends on, and lowering again.
func (b *Builder) Pin(e dim.Expr) int64 {
	for _, symbol := range e.Symbols() {
		source, measured := b.sources[symbol]
		if measured && source == nil {
			Fail("it needs one size, and that depends on a loop or a branch")
		}
		if measured {
			b.relyOn(source)
			b.Stale = true
		}
	}
	return b.Env.Pin(e)
}

// Min returns the smaller of two sizes. It relies on their order, unless one is measured.
func (b *Builder) Min(x, y dim.Expr) dim.Expr {
	if b.orderVaries(x, y) {
		return b.measureMinOrMax(kernel.Min, x, y)
	}
	return b.Env.Min(x, y)
}

// Max is like [Builder.Min] for the larger.
func (b *Builder) Max(x, y dim.Expr) dim.Expr {
	if b.orderVaries(x, y) {
		return b.measureMinOrMax(kernel.Max, x, y)
	}
	return b.Env.Max(x, y)
}

func (b *Builder) orderVaries(x, y dim.Expr) bool {
	return b.IsMeasured(x.Sub(y)) && !b.decided(kernel.Min, x, y)
}

// measureMinOrMax computes the smaller or the larger of two sizes during the run, and returns a new size that stands for it.
func (b *Builder) measureMinOrMax(op kernel.Op, x, y dim.Expr) dim.Expr {
	chosen := b.Map(op, b.Size(x), b.Size(y))
	offset := dim.Const(min(max(lowerBound(b.Env, chosen), -MaxSize/2), 0)) // since a symbol is never negative
	bounds := []dim.Expr{x.Sub(offset), y.Sub(offset)}
	if op == kernel.Max {
		bounds = nil
	}
	if !offset.IsZero() {
		chosen = b.Sub(chosen, b.Size(offset))
	}
	return b.Measure(chosen, bounds...)[0].Add(offset)
}

// lowerBound returns a number that no element of x is likely to be under: the run checks it.
// It spares the compiler the cases of a length that a model has clamped to at least 1.
func lowerBound(env *Env, x Value) int64 {
	const unknown = math.MinInt64
	bounds := map[Value]int64{}
	follows := []kernel.Op{kernel.Reshape, kernel.View, kernel.Cast, kernel.Gather, kernel.Max, kernel.Min, kernel.Reduce, kernel.Scan}
	for _, n := range kernel.OrderUntil(func(n Value) bool { return !slices.Contains(follows, n.Op) }, x) {
		bound := int64(unknown)
		switch splat, isSplat := Splat(n); {
		case isSplat && math.Abs(splat) <= MaxSize:
			bound = int64(math.Floor(splat))
		case n.Op == kernel.Sizes && len(n.Dims) == 1:
			if low, _, ok := n.Dims[0].Bounds(env.Low, env.High); ok {
				bound = low
			}
		case !slices.Contains(follows, n.Op):
		case n.Op == kernel.Max:
			bound = max(bounds[n.Args[0]], bounds[n.Args[1]])
		case n.Op == kernel.Min:
			bound = min(bounds[n.Args[0]], bounds[n.Args[1]])
		case n.Op == kernel.Cast && (n.DType == artifact.Bool || n.DType.Size() < 4):
		case n.Combine == kernel.Mul, n.Combine == kernel.Add && bounds[n.Args[0]] < 0:
		default:
			bound = bounds[n.Args[0]]
		}
		bounds[n] = bound
	}
	return bounds[x]
}
