package kernel

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
)

// A layout places the elements of some shape in a flat array.
type layout struct {
	offset  int64
	strides []int64
}

func dense(shape []int64) layout {
	strides := make([]int64, len(shape))
	for axis, stride := len(shape)-1, int64(1); axis >= 0; axis-- {
		strides[axis] = stride
		stride *= shape[axis]
	}
	return layout{strides: strides}
}

func (l layout) at(position []int64) layout {
	for axis, i := range position {
		l.offset += i * l.strides[axis]
	}
	return l
}

// forEachRow calls visit for each run along the last axis of shape, with where it
// starts in two layouts, its length and its step in each.
func forEachRow(shape []int64, a, b layout, visit func(atA, atB, n, stepA, stepB int64)) {
	var walk func(axis int, atA, atB int64)
	walk = func(axis int, atA, atB int64) {
		if axis == len(shape)-1 {
			visit(atA, atB, shape[axis], a.strides[axis], b.strides[axis])
			return
		}
		for i := range shape[axis] {
			walk(axis+1, atA+i*a.strides[axis], atB+i*b.strides[axis])
		}
	}
	switch {
	case len(shape) == 0:
		visit(a.offset, b.offset, 1, 1, 1)
	case count(shape) > 0:
		walk(0, a.offset, b.offset)
	}
}

func move(shape []int64, to artifact.Tensor, toAt layout, from artifact.Tensor, fromAt layout) {
	switch to.DType.Size() {
	case 1:
		forEachRow(shape, toAt, fromAt, mover[uint8](to, from))
	case 2:
		forEachRow(shape, toAt, fromAt, mover[uint16](to, from))
	case 4:
		forEachRow(shape, toAt, fromAt, mover[uint32](to, from))
	default:
		forEachRow(shape, toAt, fromAt, mover[uint64](to, from))
	}
}

func mover[T artifact.Element](to, from artifact.Tensor) func(atTo, atFrom, n, stepTo, stepFrom int64) {
	dst, src := artifact.Values[T](to), artifact.Values[T](from)
	return func(atTo, atFrom, n, stepTo, stepFrom int64) {
		if stepTo == 1 && stepFrom == 1 {
			copy(dst[atTo:atTo+n], src[atFrom:])
			return
		}
		for i := range n {
			dst[atTo+i*stepTo] = src[atFrom+i*stepFrom]
		}
	}
}

func (c *call) view() {
	source := dense(c.args[0].Shape).at(c.dims)
	strides := make([]int64, len(c.Axes))
	for i, axis := range c.Axes {
		if axis >= 0 {
			strides[i] = c.Steps[i] * source.strides[axis]
		}
	}
	move(c.out.Shape, c.out, dense(c.out.Shape), c.args[0], layout{source.offset, strides})
}

func fill(t, scalar artifact.Tensor) {
	for done := copy(t.Data, scalar.Data); done < len(t.Data); done *= 2 {
		copy(t.Data[done:], t.Data[:done])
	}
}

func (c *call) pad() {
	x := c.args[0]
	fill(c.out, c.args[1])
	move(x.Shape, c.out, dense(c.out.Shape).at(c.dims), x, dense(x.Shape))
}

func (c *call) concat() {
	position := make([]int64, len(c.out.Shape))
	for _, x := range c.args {
		move(x.Shape, c.out, dense(c.out.Shape).at(position), x, dense(x.Shape))
		position[c.Axes[0]] += x.Shape[c.Axes[0]]
	}
}

// forEachIndex calls visit with the position of each index in the second argument,
// and the position in the first that it addresses.
func (c *call) forEachIndex(visit func(i, target int64)) error {
	axis, indexes := c.Axes[0], artifact.Values[int64](c.args[1])
	size, others := c.args[0].Shape[axis], dense(c.args[0].Shape)
	stride := others.strides[axis]
	others.strides[axis] = 0
	var err error
	forEachRow(c.args[1].Shape, dense(c.args[1].Shape), others, func(at, base, n, _, step int64) {
		for i := range n {
			index := indexes[at+i]
			if index < -size || index >= size {
				err = fmt.Errorf("%w: %d, on an axis of size %d", ErrIndex, index, size)
				return
			}
			visit(at+i, base+i*step+(index+size)%size*stride)
		}
	})
	return err
}

func (c *call) gather() error {
	size := int64(c.DType.Size())
	return c.forEachIndex(func(i, source int64) {
		copy(c.out.Data[i*size:(i+1)*size], c.args[0].Data[source*size:])
	})
}

func (c *call) scatter() error {
	copy(c.out.Data, c.args[0].Data)
	switch {
	case c.Combine == "":
		size := int64(c.DType.Size())
		return c.forEachIndex(func(i, target int64) {
			copy(c.out.Data[target*size:(target+1)*size], c.args[2].Data[i*size:])
		})
	case c.DType.IsFloat():
		return merge(c, floatBinary(c.Combine))
	}
	return merge(c, intBinary(c.Combine, c.DType == artifact.Uint64))
}

func merge[N number](c *call, f func(a, b N) N) error {
	updates, value := all[N](c.args[2]), make([]N, 1)
	return c.forEachIndex(func(i, target int64) {
		load(c.out, int(target), value)
		value[0] = f(value[0], updates[i])
		store(c.out, int(target), value)
	})
}
