package lower

import (
	"math"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/compiler/internal/ir"
	"github.com/artifactd/artifactd/internal/system/memory"
	"github.com/artifactd/artifactd/kernel"
)

// maxResizeTaps bounds the table of positions and weights for one axis.
const maxResizeTaps = 1 << 24

// maxFactor is the most by which an axis can be enlarged and stay open.
const maxFactor = 1 << 10

func resizing() table { return table{"Resize": resize, "Upsample": resize} }

// A resampler resizes one axis at a time, as a weighted sum of gathered elements.
type resampler struct {
	mode, transform, rounding string
	cubic                     float64
	antialias, excludeOutside bool

	in, out    int64
	scale      float64
	start, end float64 // the region of interest
}

func resize(c *call) ir.Value {
	r := resampler{
		mode: c.choice("mode", "nearest", "linear", "cubic"),
		transform: c.choice("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric",
			"pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
		rounding: c.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
		cubic:    c.float("cubic_coeff_a", -0.75), antialias: c.flag("antialias"), excludeOutside: c.flag("exclude_outside"),
	}
	if c.opset < 11 {
		r.transform, r.rounding = "asymmetric", "simple" // down when it enlarges, and up when it shrinks
	}
	x, axes, outside := c.in[0], c.axesOrAll(ir.Shape(c.integers("axes")...)), c.float("extrapolation_value", 0)
	sizes, scales := c.resizedTo(axes)
	if r.mode != "nearest" {
		x = c.Wide(c.real(x))
	}
	for i, axis := range axes {
		if r.transform == "tf_crop_and_resize" {
			region := c.floats(c.in[1])
			r.start, r.end = region[i], region[len(axes)+i]
		} else if scales[i] == 1 && r.transform != "tf_half_pixel_for_nn" {
			continue
		}
		r.scale = scales[i]
		if r.repeats() && wholeFactor(sizes[i], x.Shape[axis]) == r.scale && c.Less(zero, x.Shape[axis]) {
			x = c.enlarge(&r, x, axis)
			continue
		}
		r.in, r.out = c.Pin(x.Shape[axis]), c.Pin(sizes[i])
		x = c.resample(&r, x, axis, outside)
	}
	if !c.in[0].DType.IsFloat() && r.mode != "nearest" {
		lowest, highest := kernel.Identity(kernel.Max, c.in[0].DType), kernel.Identity(kernel.Min, c.in[0].DType)
		x = c.Clamp(c.Map(kernel.Round, x), kernel.Floats(lowest)[0], kernel.Floats(highest)[0])
	}
	return c.Cast(x, c.in[0].DType)
}

// resizedTo returns each axis's new size and scale, whichever of the two the model gives.
func (c *call) resizedTo(axes []int) (sizes []dim.Expr, scales []float64) {
	shape, policy := c.in[0].Shape, c.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	rounding := 0.0
	switch given := c.optional(3); {
	case given != nil && !given.Count().Is(0):
		sizes = c.Exprs(given)
		for i, axis := range axes {
			scale := wholeFactor(sizes[i], shape[axis])
			if sizes[i].Equal(shape[axis]) {
				scale = 1
			} else if scale == 0 {
				scale = float64(c.Pin(sizes[i])) / float64(c.Pin(shape[axis]))
			}
			scales = append(scales, scale)
		}
		switch policy {
		case "stretch":
			return sizes, scales
		case "not_larger":
			scales = slices.Repeat([]float64{slices.Min(scales)}, len(axes))
		default:
			scales = slices.Repeat([]float64{slices.Max(scales)}, len(axes))
		}
		sizes, rounding = nil, 0.5
	case c.opset < 9:
		scales = c.required("scales").Floats
	case c.opset < 11:
		scales = c.floats(c.in[1])
	default:
		scales = c.floats(c.in[2])
	}
	for i, axis := range axes {
		size := shape[axis].Mul(dim.Const(int64(min(scales[i], maxFactor))))
		if scales[i] != 1 && wholeFactor(size, shape[axis]) != scales[i] || scales[i] == 0 {
			size = dim.Const(int64(float32(scales[i]*float64(c.Pin(shape[axis])) + rounding)))
		}
		sizes = append(sizes, size)
	}
	return sizes, scales
}

// wholeFactor returns out/in if in is an open size and that is a number from 2 to
// maxFactor whatever the size is. Otherwise it returns 0.
func wholeFactor(out, in dim.Expr) float64 {
	quotient, exact := out.DivExact(in)
	if factor, number := quotient.Int(); exact && number && factor >= 2 && factor <= maxFactor && len(in.Symbols()) > 0 {
		return float64(factor)
	}
	return 0
}

// repeats reports whether, for a whole factor, every element of the input gives its
// outputs the same offsets and weights, whatever the input's size.
func (r *resampler) repeats() bool {
	return r.scale >= 2 && !r.excludeOutside && r.transform != "align_corners" && r.transform != "tf_crop_and_resize"
}

// enlarge resizes an open axis by a whole factor, with the table for one element.
func (c *call) enlarge(r *resampler, x ir.Value, axis int) ir.Value {
	size, factor := x.Shape[axis], int64(r.scale)
	r.in, r.out = 1, factor
	offsets, weights, _ := r.table()
	taps := int64(len(offsets)) / factor
	index := c.Add(c.Along(c.Iota(size), 0, 3), c.Const(artifact.NewTensor(artifact.Int64, []int64{factor, taps}, offsets)))
	y := c.Take(x, axis, c.Clamp(index, 0, c.Size(size.Sub(one))))
	y = c.weigh(r, y, axis+2, weights)
	return c.Reshape(y, ir.With(x.Shape, axis, size.Mul(dim.Const(factor)))...)
}

// weigh sums x over its axis of taps, which follows an axis of r.out positions.
func (c *call) weigh(r *resampler, x ir.Value, tapAxis int, weights []float64) ir.Value {
	if r.mode != "nearest" {
		shape := append([]int64{r.out, c.Pin(x.Shape[tapAxis])}, slices.Repeat([]int64{1}, len(x.Shape)-tapAxis-1)...)
		x = c.sum(c.Mul(x, c.Cast(c.Const(artifact.NewTensor(artifact.Float64, shape, weights)), x.DType)), tapAxis)
	}
	return c.Squeeze(x, tapAxis)
}

// resample resizes an axis of a known size, with a table for the whole of it.
func (c *call) resample(r *resampler, x ir.Value, axis int, outside float64) ir.Value {
	index, weights, inside := r.table()
	for i, from := range index {
		index[i] = min(max(from, 0), r.in-1)
	}
	taps := max(int64(len(index))/max(r.out, 1), 1)
	y := c.weigh(r, c.Take(x, axis, c.Const(artifact.NewTensor(artifact.Int64, []int64{r.out, taps}, index))), axis+1, weights)
	if slices.Contains(inside, 0) {
		y = c.Where(c.Along(c.Const(artifact.NewTensor(artifact.Bool, []int64{r.out}, inside)), axis, len(x.Shape)), y, outside)
	}
	return y
}

// table lists, for each position in the output, the positions that it reads, which may lie
// past either end of the input, and their weights. inside is 0 where it is extrapolated.
func (r *resampler) table() (index []int64, weights []float64, inside []uint8) {
	// A filter that smooths before it shrinks is stretched over more elements.
	stretch, taps := 1.0, int64(1)
	if r.antialias {
		stretch = min(r.scale, 1)
	}
	if radius := map[string]float64{"linear": 1, "cubic": 2}[r.mode]; radius > 0 && r.out > 0 {
		taps = 2 * int64(math.Ceil(radius/stretch))
	}
	if r.out < 0 || r.in < 1 || taps < 1 {
		ir.Fail("cannot resize %d elements to %d", r.in, r.out)
	}
	if r.out > maxResizeTaps/taps {
		ir.Fail("resizing %d elements to %d is over the limit of %d taps along one axis", r.in, r.out, maxResizeTaps)
	}
	ir.FailOn(memory.Check(16 * taps * r.out))
	index, weights, inside = make([]int64, taps*r.out), make([]float64, taps*r.out), make([]uint8, r.out)
	for i := range r.out {
		at := r.source(float64(i))
		if r.transform != "tf_crop_and_resize" || at >= 0 && at <= float64(r.in-1) {
			inside[i] = 1
		}
		first, total := int64(math.Floor(at))-taps/2+1, 0.0
		if r.mode == "nearest" {
			first = r.nearest(at)
		}
		for tap := range taps {
			from, slot := first+tap, i*taps+tap
			index[slot] = from
			if !r.excludeOutside || from >= 0 && from < r.in {
				weights[slot] = r.weight(math.Abs(float64(from)-at) * stretch)
			}
			total += weights[slot]
		}
		for tap := range taps {
			weights[i*taps+tap] /= total
		}
	}
	return index, weights, inside
}

// source maps a position in the output to one in the input.
func (r *resampler) source(i float64) float64 {
	in := float64(r.in)
	out := r.scale * in // before rounding
	switch {
	case r.transform == "asymmetric":
		return i / r.scale
	case r.transform == "tf_half_pixel_for_nn":
		return (i + 0.5) / r.scale
	case r.transform == "half_pixel_symmetric":
		return in/2*(1-float64(r.out)/out) + (i+0.5)/r.scale - 0.5
	case r.transform == "tf_crop_and_resize" && r.out == 1:
		return (r.start + r.end) / 2 * (in - 1)
	case r.transform == "tf_crop_and_resize":
		return r.start*(in-1) + i*(r.end-r.start)*(in-1)/float64(r.out-1)
	case r.transform != "half_pixel" && r.out == 1:
		return 0
	case r.transform == "align_corners":
		return i * (in - 1) / (out - 1)
	}
	return (i+0.5)/r.scale - 0.5
}

func (r *resampler) nearest(at float64) int64 {
	// A scale such as 7/3 is inexact, which must not move a tie.
	if tie := math.Round(2*at) / 2; math.Abs(at-tie) < 1e-9 {
		at = tie
	}
	switch {
	case r.rounding == "ceil", r.rounding == "simple" && r.scale < 1:
		return int64(math.Ceil(at))
	case r.rounding == "floor", r.rounding == "simple":
		return int64(math.Floor(at))
	case r.rounding == "round_prefer_ceil":
		return int64(math.Floor(at + 0.5))
	}
	return int64(math.Ceil(at - 0.5))
}

// weight is the filter's value at a distance: a triangle, or Keys's cubic.
func (r *resampler) weight(d float64) float64 {
	switch a := r.cubic; {
	case r.mode != "cubic":
		return max(1-d, 0)
	case d <= 1:
		return ((a+2)*d-(a+3))*d*d + 1
	case d < 2:
		return a * (((d-5)*d+8)*d - 4)
	}
	return 0
}
