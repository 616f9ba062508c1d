package web

import (
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/guard"
)

// A stored expression is a polynomial in canonical form, in which n%8 == 0 has become
// -8*div(s0,8)+s0 == 0. This file writes such a relation as a person would.

// maxReworded bounds the text in which remainders are looked for, since that takes quadratic time.
const maxReworded = 512

// A relation is a guard on sizes.
type relation struct {
	left, right dim.Expr
	op          guard.Op
}

// relationOf reads the stored text of a relation that package guard has checked.
func relationOf(text string) relation {
	parts := strings.Fields(text)
	return relation{expression(parts[0]), expression(parts[2]), guard.Op(parts[1])}
}

// expression reads what [dim.Expr.String] wrote.
func expression(text string) dim.Expr {
	e, _ := dim.Parse(text)
	return e
}

// A term is a coefficient times factors in their stored form, or in the form mod(a,b) for a remainder.
type term struct {
	coefficient int64
	factors     []string
}

// split cuts text before each of the separators that no bracket encloses.
func split(text, separators string) (parts []string) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case depth == 0 && i > 0 && strings.ContainsRune(separators, c):
			parts, start = append(parts, text[start:i]), i
		}
	}
	return append(parts, text[start:])
}

func termsOf(e dim.Expr) (terms []term) {
	if e.IsZero() {
		return nil
	}
	for _, text := range split(e.String(), "+-") {
		t := term{coefficient: 1}
		for _, factor := range split(text, "*") {
			if n, err := strconv.ParseInt(strings.TrimPrefix(factor, "*"), 10, 64); err == nil {
				t.coefficient = n
				continue
			}
			if factor[0] == '-' {
				t.coefficient = -1
			}
			t.factors = append(t.factors, strings.TrimLeft(factor, "+-*"))
		}
		terms = append(terms, t)
	}
	return terms
}

// call takes apart a factor such as div(a,b). The function is empty for a symbol.
func call(factor string) (function string, a, b dim.Expr) {
	function, inside, found := strings.Cut(factor, "(")
	if !found {
		return "", a, b
	}
	arguments := split(strings.TrimSuffix(inside, ")"), ",")
	return function, expression(arguments[0]), expression(arguments[1][1:])
}

// weight adds up the magnitudes of the coefficients, apart from the constant.
func weight(e dim.Expr) (sum float64) {
	for _, t := range termsOf(e) {
		if len(t.factors) > 0 {
			sum += max(float64(t.coefficient), -float64(t.coefficient))
		}
	}
	return sum
}

// withRemainders returns the terms of e, with each k*(n - d*div(n,d)) in it folded into k*mod(n,d).
func withRemainders(e dim.Expr) []term {
	if len(e.String()) > maxReworded {
		return termsOf(e)
	}
	var folded []term
	terms := termsOf(e)
	// An outer remainder repeats the terms of an inner one, so it has to claim them first.
	slices.SortStableFunc(terms, func(a, b term) int { return len(strings.Join(b.factors, "")) - len(strings.Join(a.factors, "")) })
	for _, t := range terms {
		for i := range t.factors {
			if remainder, value, ok := remainderAt(t, i); ok && weight(e.Sub(value)) == weight(e)-weight(value) {
				folded, e = append(folded, remainder), e.Sub(value)
				break
			}
		}
	}
	return append(folded, termsOf(e)...)
}

// remainderAt returns the remainder that would give rise to a term with a division as its ith factor, and its value.
func remainderAt(t term, i int) (remainder term, value dim.Expr, ok bool) {
	function, n, d := call(t.factors[i])
	if function != "div" {
		return remainder, value, false
	}
	// (n/2)%4 is stored with div(n,8), since successive divisions are merged.
	if merged, _ := d.Int(); t.coefficient < -1 && merged > -t.coefficient && merged%t.coefficient == 0 {
		n, d = n.Div(dim.Const(merged/-t.coefficient)), dim.Const(-t.coefficient)
	}
	multiplier := dim.Const(-t.coefficient)
	for _, other := range slices.Concat(t.factors[:i], t.factors[i+1:]) {
		multiplier = multiplier.Mul(expression(other))
	}
	k, ok := multiplier.DivExact(d)
	if !ok || len(termsOf(k)) != 1 {
		return remainder, value, false
	}
	remainder = termsOf(k)[0]
	remainder.factors = append(remainder.factors, "mod("+n.String()+","+d.String()+")")
	return remainder, k.Mul(n.Sub(d.Mul(expression(t.factors[i])))), true
}

// sides returns a relation's terms, each on the side where it is added and not subtracted.
func (r relation) sides() (left, right []term) {
	difference := r.left.Sub(r.right)
	negated := dim.Const(0).Sub(difference)
	if !r.right.Sub(negated).Equal(r.left) || !r.right.Add(difference).Equal(r.left) { // an overflow
		return termsOf(r.left), termsOf(r.right)
	}
	terms := withRemainders(difference)
	// A merged division shows its remainder only where that is added.
	if other := withRemainders(negated); len(other) < len(terms) {
		terms = other
		for i := range terms {
			terms[i].coefficient *= -1
		}
	}
	for _, t := range terms {
		if t.coefficient > 0 {
			left = append(left, t)
		} else {
			right = append(right, term{-t.coefficient, t.factors})
		}
	}
	return left, right
}

func isConstant(terms []term) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return len(t.factors) > 0 })
}

func (w *wording) relation(r relation) string {
	left, right := r.sides()
	verb := map[guard.Op]string{guard.Equal: "equals", guard.NotEqual: "is not", guard.AtMost: "is at most"}[r.op]
	switch last := len(left) - 1; {
	case isConstant(left):
		left, right, verb = right, left, strings.Replace(verb, "most", "least", 1)
	case r.op == guard.AtMost && isConstant(left[last:]) && left[last].coefficient == 1:
		left, verb = left[:last], "is less than"
	}
	if r.op != guard.AtMost && len(right) == 0 && len(left) == 1 && len(left[0].factors) == 1 {
		if function, n, d := call(left[0].factors[0]); function == "mod" {
			verb = map[guard.Op]string{guard.Equal: "is", guard.NotEqual: "is not"}[r.op] + " a multiple of"
			left, right = withRemainders(n), withRemainders(d)
		}
	}
	return w.sum(left) + " " + verb + " " + w.sum(right)
}

func (w *wording) sum(terms []term) string {
	if len(terms) == 0 {
		return "0"
	}
	var added, subtracted []string
	for _, t := range terms {
		var factors []string
		if magnitude := strings.TrimPrefix(humanize.Comma(t.coefficient), "-"); magnitude != "1" || len(t.factors) == 0 {
			factors = append(factors, magnitude)
		}
		alone := len(terms) == 1 && t.coefficient == 1 && len(t.factors) == 1
		for _, factor := range t.factors {
			factors = append(factors, w.factor(factor, alone))
		}
		if product := strings.Join(factors, " × "); t.coefficient > 0 {
			added = append(added, product)
		} else {
			subtracted = append(subtracted, " − "+product)
		}
	}
	return strings.TrimSpace(strings.Join(added, " + ") + strings.Join(subtracted, ""))
}

func (w *wording) factor(text string, alone bool) string {
	function, a, b := call(text)
	switch function {
	case "div":
		return "⌊" + w.operand(a) + " / " + w.operand(b) + "⌋"
	case "max":
		return "max(" + w.sum(withRemainders(a)) + ", " + w.sum(withRemainders(b)) + ")"
	case "mod":
		remainder := w.operand(a) + " % " + w.operand(b)
		if !alone {
			return "(" + remainder + ")"
		}
		return remainder
	}
	return w.name(text)
}

// operand writes e in brackets, unless it is a number or a single factor.
func (w *wording) operand(e dim.Expr) string {
	terms := withRemainders(e)
	switch {
	case isConstant(terms):
		return w.sum(terms)
	case len(terms) == 1 && terms[0].coefficient == 1 && len(terms[0].factors) == 1:
		return w.factor(terms[0].factors[0], false)
	}
	return "(" + w.sum(terms) + ")"
}
