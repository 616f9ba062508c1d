// Package index is the algebra of positions inside generated loops.
//
// A kernel starts as one flat loop, and each reshape or broadcast divides the
// position into coordinates. Most of those divisions cancel when the
// coordinates become an address again. The few that remain say where the loop
// must be split so that every access is a plain stride.
package index

import (
	"fmt"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact/dim"
)

// An Index is a constant plus a sum of scaled atoms.
type Index struct {
	constant dim.Expr
	terms    []term // sorted by their atoms' text
}

type term struct {
	scale dim.Expr
	atom  *Atom
}

// An Atom is an integer from 0 up to Extent that the algebra cannot look into.
type Atom struct {
	Text   string // in C
	Extent dim.Expr
	Depth  int // of the innermost loop that it varies with

	from Index // what it is computed from
	op   byte  // '/' or '%', for a division of from by by
	by   dim.Expr
}

// Const returns an index that does not vary.
func Const(e dim.Expr) Index { return Index{constant: e} }

// Of returns the index that is one atom.
func Of(a *Atom) Index {
	if a.Extent.Is(1) {
		return Index{}
	}
	return Index{terms: []term{{dim.Const(1), a}}}
}

// Derived returns an atom that some C text computes from x.
func Derived(text string, extent dim.Expr, x Index) Index {
	return Of(&Atom{Text: text, Extent: extent, Depth: x.Depth(), from: x})
}

// Add returns x+y.
func (x Index) Add(y Index) Index {
	sum := Index{constant: x.constant.Add(y.constant), terms: slices.Clone(x.terms)}
	for _, t := range y.terms {
		i, found := slices.BinarySearchFunc(sum.terms, t, func(a, b term) int { return strings.Compare(a.atom.Text, b.atom.Text) })
		if found {
			sum.terms[i].scale = sum.terms[i].scale.Add(t.scale)
		} else {
			sum.terms = slices.Insert(sum.terms, i, t)
		}
	}
	sum.terms = slices.DeleteFunc(sum.terms, func(t term) bool { return t.scale.IsZero() })
	return sum
}

// Times returns x*by.
func (x Index) Times(by dim.Expr) Index {
	if by.IsZero() {
		return Index{}
	}
	product := Index{constant: x.constant.Mul(by), terms: slices.Clone(x.terms)}
	for i := range product.terms {
		product.terms[i].scale = product.terms[i].scale.Mul(by)
	}
	return product
}

// DivMod returns x/by and x%by, for an x that is never negative.
func (x Index) DivMod(by dim.Expr) (quotient, remainder Index) {
	n, numeric := x.constant.Int()
	if q, exact := x.constant.DivExact(by); exact {
		quotient.constant = q
	} else if d, ok := by.Int(); ok && numeric && n > 0 && d > 0 {
		quotient.constant, remainder.constant = dim.Const(n/d), dim.Const(n%d)
	} else {
		remainder.constant = x.constant
	}
	for _, t := range x.terms {
		if q, exact := t.scale.DivExact(by); exact {
			quotient.terms = append(quotient.terms, term{q, t.atom})
		} else {
			remainder.terms = append(remainder.terms, t)
		}
	}
	highest, plain := remainder.highest()
	switch {
	case !plain:
		quotient, remainder = Index{}, x
	case by.Sub(dim.Const(1)).Sub(highest).NonNegative(), len(remainder.terms) == 0 && highest.IsZero():
		return quotient, remainder
	}
	divided := func(op byte, extent dim.Expr) Index {
		text := fmt.Sprintf("(%s %c %s)", remainder.operand(), op, Operand(by))
		return Of(&Atom{Text: text, Extent: extent, Depth: remainder.Depth(), from: remainder, op: op, by: by})
	}
	extent := dim.Const(unknownExtent)
	if plain {
		var exact bool
		extent, exact = highest.Add(dim.Const(1)).DivExact(by)
		if !exact {
			extent = highest.Div(by).Add(dim.Const(1))
		}
	}
	return quotient.Add(divided('/', extent)), divided('%', by)
}

// unknownExtent is above the size of any tensor.
const unknownExtent = 1<<40 + 1

// highest returns the largest value of x, if nothing in x is subtracted.
func (x Index) highest() (dim.Expr, bool) {
	highest := x.constant
	for _, t := range x.terms {
		if !t.scale.NonNegative() || t.atom.Extent.Is(unknownExtent) {
			return dim.Expr{}, false
		}
		highest = highest.Add(t.scale.Mul(t.atom.Extent.Sub(dim.Const(1))))
	}
	return highest, x.constant.NonNegative()
}

// Unflatten returns the coordinates in a shape of the row-major position x.
func Unflatten(x Index, shape []dim.Expr) []Index {
	coordinates := make([]Index, len(shape))
	first := slices.IndexFunc(shape, func(size dim.Expr) bool { return !size.Is(1) })
	for axis := len(shape) - 1; axis > first && first >= 0; axis-- {
		x, coordinates[axis] = x.DivMod(shape[axis])
	}
	if first >= 0 {
		coordinates[first] = x
	}
	return coordinates
}

// Flatten is the inverse of [Unflatten].
func Flatten(coordinates []Index, shape []dim.Expr) Index {
	var x Index
	for axis, size := range shape {
		x = x.Times(size).Add(coordinates[axis]).rejoined()
	}
	return x
}

// rejoined turns each (y/d)*d + y%d in x back into y.
func (x Index) rejoined() Index {
	for _, low := range x.terms {
		if low.atom.op != '%' {
			continue
		}
		for _, high := range x.terms {
			if high.atom.op == '/' && high.atom.by.Equal(low.atom.by) && high.scale.Equal(low.scale.Mul(low.atom.by)) &&
				high.atom.from.String() == low.atom.from.String() {
				rest := Index{x.constant, slices.DeleteFunc(slices.Clone(x.terms), func(t term) bool {
					return t.atom == low.atom || t.atom == high.atom
				})}
				return rest.Add(low.atom.from.Times(low.scale)).rejoined()
			}
		}
	}
	return x
}

// Depth returns the depth of the innermost loop that x varies with.
func (x Index) Depth() int {
	depth := 0
	for _, t := range x.terms {
		depth = max(depth, t.atom.Depth)
	}
	return depth
}

// Divisions calls visit for each atom that x divides, and the divisor.
func (x Index) Divisions(visit func(a *Atom, by dim.Expr)) {
	for _, t := range x.terms {
		from := t.atom.from
		if t.atom.op != 0 && len(from.terms) == 1 && from.constant.IsZero() && from.terms[0].scale.Is(1) {
			visit(from.terms[0].atom, t.atom.by)
		}
		from.Divisions(visit)
	}
}

// Stride returns how far x moves when a does by 1, if that is always the same.
func (x Index) Stride(a *Atom) (stride dim.Expr, ok bool) {
	for _, t := range x.terms {
		if t.atom == a {
			stride = t.scale
		} else if t.atom.from.Uses(a) {
			return dim.Expr{}, false
		}
	}
	return stride, true
}

// Uses reports whether x varies with a.
func (x Index) Uses(a *Atom) bool {
	return slices.ContainsFunc(x.terms, func(t term) bool { return t.atom == a || t.atom.from.Uses(a) })
}

// String gives x in C.
func (x Index) String() string {
	var parts []string
	for _, t := range x.terms {
		if t.scale.Is(1) {
			parts = append(parts, t.atom.Text)
		} else {
			parts = append(parts, t.atom.Text+" * "+Operand(t.scale))
		}
	}
	if len(parts) == 0 || !x.constant.IsZero() {
		parts = append(parts, Operand(x.constant))
	}
	return strings.Join(parts, " + ")
}

func (x Index) operand() string {
	if len(x.terms) == 1 && x.constant.IsZero() && x.terms[0].scale.Is(1) {
		return x.String()
	}
	return "(" + x.String() + ")"
}

// Operand gives e in C, in brackets unless it is a single token.
func Operand(e dim.Expr) string {
	if text := e.String(); strings.ContainsAny(text, "+-*") {
		return "(" + text + ")"
	}
	return e.String()
}
