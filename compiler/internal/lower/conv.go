package lower

import (
	"slices"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/kernel"
)

// fewChannels is the depth below which a convolution stores its padded input,
// so that a whole row of the window is one run in memory.
const fewChannels = 16

func (c *call) convWindow() *window {
	size := ir.Each(c.in[1].Shape[2:], c.Pin)
	if !slices.Equal(c.integers("kernel_shape", size...), size) {
		ir.Fail("kernel_shape differs from the weights' %v", size)
	}
	return c.newWindow(size)
}

func conv(c *call) ir.Value {
	w := c.fit(c.convWindow(), c.in[0].Shape[2:], c.autoPad(), false)
	return c.convolve(w, c.channelsLast(c.in[0]), c.in[1])
}

// convolve applies weights of [outputs, inputs/groups, window...] to a
// channels-last tensor, adds the bias and returns a channels-first result.
func (c *call) convolve(w *window, x, weights ir.Value) ir.Value {
	groups, n := dim.Const(c.integer("group", 1)), len(w.size)
	outputs, depth := weights.Shape[0], weights.Shape[1]
	if c.Hint(groups) < 1 || !c.Equal(x.Shape[n+1], depth.Mul(groups)) || c.Hint(outputs)%c.Hint(groups) != 0 {
		ir.Fail("weights of %v in %v groups do not fit %d channels", c.Hints(weights.Shape), groups, c.Hint(x.Shape[n+1]))
	}
	x, weights = c.Wide(x), c.channelsLast(c.Wide(weights))
	shape := slices.Concat(x.Shape[:1], w.steps, []dim.Expr{outputs})
	var y ir.Value
	if form := c.winogradFor(w, weights, groups); form != nil {
		y = c.asWinograd(form, w, x, weights)
	} else if depth.Is(1) && outputs.Equal(groups) {
		y = c.depthwise(w, x, weights)
	} else {
		y = c.asProduct(w, x, weights, groups)
	}
	y = c.Reshape(y, shape...)
	if bias := c.optional(2); bias != nil {
		y = c.Add(y, c.Reshape(c.Wide(bias), outputs))
	}
	return c.channelsFirst(c.Cast(y, c.in[0].DType))
}

func (c *call) depthwise(w *window, x, weights ir.Value) ir.Value {
	n := len(w.size)
	taps := c.MoveAxis(c.Squeeze(weights, n+1), 0, n)
	return c.sum(c.Mul(c.slide(w, c.padded(w, x, c.Scalar(x.DType, 0))), taps), w.axes()...)
}

// asProduct multiplies the matrix of all windows by the weights. That matrix is
// a view, which the product's kernel reads in place.
func (c *call) asProduct(w *window, x, weights ir.Value, groups dim.Expr) ir.Value {
	depth, taps := weights.Shape[len(w.size)+1], dim.Product(ir.Shape(w.size...)...)
	padded := c.padded(w, x, c.Scalar(x.DType, 0))
	if x.Op == kernel.View || padded != x && groups.Is(1) && c.Hint(depth) < fewChannels {
		padded = c.Copy(padded)
	}
	rows, width := x.Shape[0].Mul(dim.Product(w.steps...)), weights.Shape[0].Div(groups)
	patches := c.MoveAxis(c.Reshape(c.slide(w, padded), rows, taps, groups, depth), 2, 0)
	filters := c.Transpose(c.Reshape(weights, groups, width, taps.Mul(depth)), 0, 2, 1)
	return c.MoveAxis(c.MatMul(c.Reshape(patches, groups, rows, taps.Mul(depth)), filters), 0, 1)
}

// convTranspose spreads the input out with zeros, and convolves it with mirrored weights.
func convTranspose(c *call) ir.Value {
	w, mode, groups := c.convWindow(), c.autoPad(), dim.Const(c.integer("group", 1))
	x, weights, n := c.channelsLast(c.in[0]), c.in[1], len(w.size)
	extra, wanted := c.integers("output_padding", make([]int64, n)...), c.integers("output_shape")
	zeroFill, none := c.Scalar(x.DType, 0), make([]dim.Expr, n+3)
	for i := range n {
		size, stride := x.Shape[1+i], dim.Const(w.stride[i])
		full := size.Sub(one).Mul(stride).Add(w.dilatedSize(i)).Add(dim.Const(extra[i]))
		switch {
		case len(wanted) > 0:
			cut := full.Sub(dim.Const(wanted[len(wanted)-n+i]))
			w.before[i], w.after[i] = splitPadding(cut, mode == "SAME_UPPER")
			if c.Less(cut, zero) {
				w.before[i], w.after[i] = zero, cut
			}
		case mode == "SAME_UPPER" || mode == "SAME_LOWER":
			w.before[i], w.after[i] = splitPadding(c.Max(full.Sub(size.Mul(stride)), zero), mode == "SAME_UPPER")
		}
		border := w.dilatedSize(i).Sub(one)
		w.before[i] = border.Sub(w.before[i])
		w.after[i] = border.Sub(w.after[i]).Add(dim.Const(extra[i])).Sub(stride.Sub(one))
		spread := c.Pad(c.Unsqueeze(x, 2+i), zeroFill, none, ir.With(none, 2+i, stride.Sub(one)))
		x = c.Reshape(spread, ir.With(x.Shape, 1+i, size.Mul(stride))...)
		weights = c.Slice(weights, 2+i, dim.Const(w.size[i]-1), dim.Const(w.size[i]), -1)
	}
	w.stride = slices.Repeat([]int64{1}, n)
	depth, width, taps := weights.Shape[0].Div(groups), weights.Shape[1], weights.Shape[2:]
	weights = c.MoveAxis(c.Reshape(weights, slices.Concat([]dim.Expr{groups, depth, width}, taps)...), 1, 2)
	weights = c.Reshape(weights, slices.Concat([]dim.Expr{groups.Mul(width), depth}, taps)...)
	return c.convolve(c.fit(w, x.Shape[1:n+1], "NOTSET", false), x, weights)
}
