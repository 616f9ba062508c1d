package guard

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/artifactd/artifactd/artifact/dim"
)

// Aliased requires the values to be the same memory: tensors with the same
// data, or the same pointer, map or slice.
func Aliased(paths ...Path) Guard {
	return Guard{kind: "aliased", test: &aliasing{paths: slices.Clone(paths), same: true}}
}

// Distinct requires that no two of the values overlap in memory. A tensor that has
// elements but no Data, as one on another device may, could be anywhere, and fails.
func Distinct(paths ...Path) Guard {
	return Guard{kind: "distinct", test: &aliasing{paths: slices.Clone(paths)}}
}

// Symbol binds the [dim.Symbol] with this index to the size of one axis of the
// tensor at p. Axes bound to one symbol must be equal.
func (p Path) Symbol(index, axis int) Guard {
	return Guard{p, "symbol", &binding{Index: index, Axis: axis}}
}

// An Op compares two dimensions.
type Op string

// The comparisons of [Shape].
const (
	Equal    Op = "=="
	NotEqual Op = "!="
	AtMost   Op = "<="
)

// Shape requires a relation between expressions of bound symbols. It does not
// hold where an expression overflows or divides by zero.
func Shape(left dim.Expr, op Op, right dim.Expr) Guard {
	return Guard{kind: "shape", test: &relation{left, right, op}}
}

type aliasing struct {
	paths  []Path
	same   bool
	chains [][]accessor
}

func (a *aliasing) validate() error {
	if len(a.paths) < 2 {
		return errors.New("it needs two paths or more")
	}
	for _, path := range a.paths {
		if _, err := path.accessors(); err != nil {
			return err
		}
	}
	return nil
}

func (a *aliasing) canonical() test {
	c := &aliasing{paths: slices.Sorted(slices.Values(a.paths)), same: a.same}
	for _, path := range c.paths {
		chain, _ := path.accessors() // validated
		c.chains = append(c.chains, chain)
	}
	return c
}

func (a *aliasing) String() string {
	if a.same {
		return fmt.Sprint("the same memory at ", a.paths)
	}
	return fmt.Sprint("separate memory at ", a.paths)
}

// A span is the memory of the value at one of an aliasing guard's paths.
type span struct {
	start, end uintptr
	path       int
}

func spanOf(value any) (start, end uintptr) {
	if t, ok := viewOf(value); ok {
		start = uintptr(unsafe.Pointer(unsafe.SliceData(t.Data)))
		return start, start + uintptr(len(t.Data))
	}
	switch v := reflect.ValueOf(value); {
	case isNone(value):
		return 0, 0
	case v.Kind() == reflect.Pointer:
		return v.Pointer(), v.Pointer() + v.Type().Elem().Size()
	case v.Kind() == reflect.Slice:
		return v.Pointer(), v.Pointer() + uintptr(v.Len())*v.Type().Elem().Size()
	case v.Kind() == reflect.Map || v.Kind() == reflect.Chan:
		return v.Pointer(), v.Pointer() + 1
	}
	return 0, 0
}

// hasUnknownMemory reports whether a value is a tensor whose memory is unknown.
func hasUnknownMemory(value any) bool {
	t, ok := viewOf(value)
	return ok && len(t.Data) == 0 && !slices.Contains(t.Shape, 0)
}

// conflict returns the indexes of two paths that break the guard, equal if that
// path alone does, or -1.
func (a *aliasing) conflict(f *Frame) (first, second int, err error) {
	spans := make([]span, 0, 8)
	for i, chain := range a.chains {
		value, found, err := follow(f, chain)
		if !found || hasUnknownMemory(value) {
			return i, i, err
		}
		if start, end := spanOf(value); a.same || start != end {
			spans = append(spans, span{start, end, i})
		}
	}
	slices.SortFunc(spans, func(x, y span) int { return cmp.Compare(x.start, y.start) })
	for i := 1; i < len(spans); i++ {
		x, y := spans[i-1], spans[i]
		identical := x.start == y.start && x.end == y.end && x.start != x.end
		if a.same && !identical || !a.same && y.start < x.end {
			return min(x.path, y.path), max(x.path, y.path), nil
		}
	}
	return -1, -1, nil
}

type binding struct {
	Index int `json:"index"`
	Axis  int `json:"axis"`
}

func (b *binding) validate() error {
	if b.Index < 0 || b.Index >= maxSymbols {
		return fmt.Errorf("symbol %d is out of range: the limit is %d symbols", b.Index, maxSymbols)
	}
	if b.Axis < 0 {
		return fmt.Errorf("axis %d is negative", b.Axis)
	}
	return nil
}

func (b *binding) String() string { return fmt.Sprintf("axis %d = s%d", b.Axis, b.Index) }

// A boundAxis is a binding ready to run.
type boundAxis struct {
	binding
	at      Path
	chain   []accessor
	defines bool // the first of its symbol, which the others must equal
}

func (b *boundAxis) size(f *Frame) (size int64, found bool, err error) {
	var shape []int64
	if first := &b.chain[0]; len(b.chain) == 1 && first.kind == byInput && first.index < len(f.Inputs) {
		shape = f.Inputs[first.index].Shape
	} else {
		value, _, err := follow(f, b.chain)
		if err != nil {
			return 0, false, err
		}
		v, _ := viewOf(value)
		shape = v.Shape
	}
	if b.Axis >= len(shape) {
		return 0, false, nil
	}
	return shape[b.Axis], true, nil
}

type relation struct {
	left, right dim.Expr
	op          Op
}

func (r *relation) validate() error {
	if r.op != Equal && r.op != NotEqual && r.op != AtMost {
		return fmt.Errorf("the comparison %q is unknown", r.op)
	}
	return new(relation).UnmarshalText([]byte(r.String())) // what is written must be readable
}

func (r *relation) String() string { return fmt.Sprint(r.left, " ", r.op, " ", r.right) }

func (r *relation) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (r *relation) UnmarshalText(text []byte) error {
	for _, op := range []Op{Equal, NotEqual, AtMost} {
		if left, right, found := strings.Cut(string(text), string(op)); found {
			var errLeft, errRight error
			r.op = op
			r.left, errLeft = dim.Parse(left)
			r.right, errRight = dim.Parse(right)
			return cmp.Or(errLeft, errRight)
		}
	}
	return fmt.Errorf("%.60q has none of ==, != and <=", text)
}

func (r *relation) symbols() []int {
	all := slices.Concat(r.left.Symbols(), r.right.Symbols())
	slices.Sort(all)
	return slices.Compact(all)
}

func (r *relation) holds(symbols []int64) bool {
	left, okLeft := r.left.Eval(symbols)
	right, okRight := r.right.Eval(symbols)
	switch {
	case !okLeft || !okRight:
		return false
	case r.op == AtMost:
		return left <= right
	case r.op == Equal:
		return left == right
	}
	return left != right
}
