package web

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/internal/format/shape"
)

const (
	// nearby is how far around a typical size, and around each number in a guard, sizes are tried.
	nearby = 512
	// maxNumbers bounds those numbers, for each symbol.
	maxNumbers = 16
	// maxSteps bounds a search for sizes, in candidates listed and tried.
	maxSteps = 1 << 20
	// unlimited is the end of the range that package shape gives to an axis that a shape leaves out.
	unlimited = 1 << 31
)

var numberWord = regexp.MustCompile(`\b\d+\b`)

var errNoSizes = errors.New("no sizes were found that meet this variant's guards; give a shape that does")

// An unknown is a size to be chosen, which one or more axes share.
type unknown struct {
	typical, least, most int64
	axes                 []*artifact.Axis
	relations            []relation // those in which it is the last symbol
	numbers              []int64    // in the relations that have it
	candidates           []int64
}

// fitInputs returns a code's inputs with every axis fixed, at sizes that the given
// shape allows and an entry's guards accept, as near to typical ones as it can find.
func fitInputs(declared []artifact.Param, serializedGuards []byte, given shape.Shape) ([]artifact.Param, error) {
	all, err := conditions(serializedGuards)
	if err != nil {
		return nil, err
	}
	inputs, guarded := slices.Clone(declared), map[guard.Path][]int64{}
	for _, c := range all {
		if c.Tensor != nil {
			guarded[c.At] = c.Tensor.Sizes
		}
	}
	for i := range inputs {
		inputs[i].Axes = slices.Clone(inputs[i].Axes)
		if inputs[i].Axes == nil { // no declared rank
			inputs[i].Axes = append([]artifact.Axis{}, slices.Repeat([]artifact.Axis{{Size: -1}}, len(guarded[guard.Input(i)]))...)
		}
	}
	example, err := given.Variant(inputs)
	if err != nil {
		return nil, err
	}
	axes := map[guard.Path][]unknown{}
	for i, input := range example.Inputs {
		for axis, size := range input.Shape {
			inputs[i].Axes[axis].Size = size
			axes[guard.Input(i)] = append(axes[guard.Input(i)], unknown{typical: size, least: size, most: size, axes: []*artifact.Axis{&inputs[i].Axes[axis]}})
		}
	}
	for _, open := range example.Dynamic {
		u := &axes[guard.Input(open.Input)][open.Axis]
		u.least, u.most = open.Min, open.Max
		if open.Max == unlimited && open.Min == 1 {
			u.least = 0 // as for a decoder's empty cache
		}
	}
	for path, sizes := range guarded {
		for axis, size := range sizes[:min(len(sizes), len(axes[path]))] {
			u := &axes[path][axis]
			if size == guard.Open {
				continue
			}
			if size < u.least || size > u.most {
				return nil, errNoSizes
			}
			u.typical, u.least, u.most, u.axes[0].Size = size, size, size, size
		}
	}
	if !newSizeSearch(all, axes).assign(0) {
		return nil, errNoSizes
	}
	return inputs, nil
}

// A sizeSearch gives values to symbols by backtracking.
type sizeSearch struct {
	symbols  []int // in the order in which they get values
	bySymbol map[int]*unknown
	values   []int64 // by symbol
	steps    int
}

func newSizeSearch(all []condition, axes map[guard.Path][]unknown) *sizeSearch {
	s := &sizeSearch{bySymbol: map[int]*unknown{}}
	for _, c := range all {
		if c.Symbol == nil || c.Symbol.Axis >= len(axes[c.At]) {
			continue
		}
		axis := axes[c.At][c.Symbol.Axis]
		if u := s.bySymbol[c.Symbol.Index]; u != nil {
			u.least, u.most, u.axes = max(u.least, axis.least), min(u.most, axis.most), append(u.axes, axis.axes...)
		} else {
			s.bySymbol[c.Symbol.Index] = &axis
		}
	}
	s.symbols = slices.Sorted(maps.Keys(s.bySymbol))
	if len(s.symbols) > 0 {
		s.values = make([]int64, slices.Max(s.symbols)+1)
	}
	for _, c := range all {
		if c.Shape == "" {
			continue
		}
		r := relationOf(c.Shape)
		symbols := slices.Concat(r.left.Symbols(), r.right.Symbols())
		if len(symbols) == 0 || slices.ContainsFunc(symbols, func(symbol int) bool { return s.bySymbol[symbol] == nil }) {
			continue // no size of an input decides it
		}
		last := s.bySymbol[slices.Max(symbols)]
		last.relations = append(last.relations, r)
		for _, digits := range numberWord.FindAllString(c.Shape, maxNumbers) {
			number, _ := strconv.ParseInt(digits, 10, 64)
			for _, symbol := range symbols {
				s.bySymbol[symbol].numbers = append(s.bySymbol[symbol].numbers, number)
			}
		}
	}
	return s
}

// assign gives values to the symbols from the ith on, and returns false if it finds none.
func (s *sizeSearch) assign(i int) bool {
	if i == len(s.symbols) {
		return true
	}
	u := s.bySymbol[s.symbols[i]]
	if u.candidates == nil {
		u.listCandidates()
		s.steps += len(u.candidates)
	}
	for _, size := range u.candidates {
		if s.steps += 1 + len(u.relations); s.steps > maxSteps {
			return false
		}
		s.values[s.symbols[i]] = size
		if !slices.ContainsFunc(u.relations, func(r relation) bool { return !r.holds(s.values) }) && s.assign(i+1) {
			for _, axis := range u.axes {
				axis.Size = size
			}
			return true
		}
	}
	return false
}

// listCandidates lists the sizes to try, nearest to the typical one first, and 0 last.
func (u *unknown) listCandidates() {
	slices.Sort(u.numbers)
	numbers := slices.Compact(u.numbers)
	u.candidates = []int64{}
	for _, centre := range append([]int64{u.typical, u.least}, numbers[:min(len(numbers), maxNumbers)]...) {
		for offset := int64(-nearby); offset <= nearby; offset++ {
			if size := centre + offset; u.least <= size && size <= u.most {
				u.candidates = append(u.candidates, size)
			}
		}
	}
	distance := func(size int64) int64 {
		if size == 0 {
			return math.MaxInt64
		}
		return max(size-u.typical, u.typical-size)
	}
	slices.SortFunc(u.candidates, func(a, b int64) int { return cmp.Or(cmp.Compare(distance(a), distance(b)), cmp.Compare(b, a)) })
	u.candidates = slices.Compact(u.candidates)
}

func (r relation) holds(symbols []int64) bool {
	left, okLeft := r.left.Eval(symbols)
	right, okRight := r.right.Eval(symbols)
	return okLeft && okRight && (left == right && r.op != guard.NotEqual || left != right && r.op == guard.NotEqual || left < right && r.op == guard.AtMost)
}
