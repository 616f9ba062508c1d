package guard

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Failure is one guard that a frame does not pass.
type Failure struct {
	Guard    string `json:"guard"` // its kind, as in the JSON form
	At       Path   `json:"at,omitempty"`
	Expected string `json:"expected"`
	Seen     string `json:"seen"`
}

func (f Failure) String() string {
	at := ""
	if f.At != "" {
		at = " on " + string(f.At)
	}
	return fmt.Sprintf("%s guard%s: expected %s, saw %s", f.Guard, at, f.Expected, f.Seen)
}

// Explain lists the guards that fail, in a fixed order, leaving out those that
// depend on one already listed. The list is empty exactly when [Manager.Check] passes.
func (m *Manager) Explain(f *Frame) ([]Failure, error) {
	for _, stage := range []func(*Frame) ([]Failure, error){m.explainLeaves, m.explainAliasing, m.explainShapes} {
		if failures, err := stage(f); len(failures) > 0 || err != nil {
			return failures, err
		}
	}
	return nil, nil
}

func (m *Manager) explainLeaves(f *Frame) ([]Failure, error) {
	var failures []Failure
	failed := map[Path]bool{}
	for _, g := range m.guards {
		l, isLeaf := g.test.(leaf)
		if !isLeaf || within(g.at, failed) {
			continue
		}
		chain, _ := g.at.accessors()
		value, found, err := follow(f, chain)
		passed := false
		if found {
			passed, err = l.check(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s guard on %s: %w", g.kind, g.at, err)
		}
		if passed {
			continue
		}
		failure := Failure{g.kind, g.at, l.String(), "nothing"}
		if found {
			failure.Expected, failure.Seen = l.explain(value)
		}
		failures, failed[g.at] = append(failures, failure), true
	}
	return failures, nil
}

// within reports whether p, which is valid, is one of the paths, or leads through one.
func within(p Path, paths map[Path]bool) bool {
	for end := strings.IndexByte(string(p), '['); end < len(p); {
		_, step := nextAccessor(string(p[end:]))
		end += len(step)
		if paths[p[:end]] {
			return true
		}
	}
	return false
}

func (m *Manager) explainAliasing(f *Frame) ([]Failure, error) {
	var failures []Failure
	for _, a := range m.aliasings {
		first, second, err := a.conflict(f)
		if err != nil {
			return nil, fmt.Errorf("aliasing guard on %s: %w", a.paths[first], err)
		}
		if first < 0 {
			continue
		}
		failure := Failure{"distinct", a.paths[first], a.String(), "an overlap with " + string(a.paths[second])}
		if a.same {
			failure.Guard, failure.Seen = "aliased", "other memory than at "+string(a.paths[second])
		}
		if first == second {
			failure.Seen = "nothing, or a tensor without its data"
		}
		failures = append(failures, failure)
	}
	return failures, nil
}

func (m *Manager) explainShapes(f *Frame) ([]Failure, error) {
	var failures []Failure
	symbols, origins := make([]int64, m.symbols), make([]string, m.symbols)
	for _, axis := range m.axes {
		size, found, err := axis.size(f)
		switch {
		case err != nil:
			return nil, fmt.Errorf("symbol guard on %s: %w", axis.at, err)
		case !found:
			return append(failures, Failure{"symbol", axis.at, fmt.Sprint("a tensor with an axis ", axis.Axis), "none"}), nil
		case axis.defines:
			symbols[axis.Index], origins[axis.Index] = size, fmt.Sprintf("%d (axis %d of %.200s)", size, axis.Axis, axis.at)
		case size != symbols[axis.Index]:
			expected := fmt.Sprintf("axis %d to be %s", axis.Axis, origins[axis.Index])
			failures = append(failures, Failure{"symbol", axis.at, expected, strconv.FormatInt(size, 10)})
		}
	}
	for _, r := range m.relations {
		if !r.holds(symbols) {
			var seen []string
			for _, s := range r.symbols() {
				seen = append(seen, fmt.Sprintf("s%d = %s", s, origins[s]))
			}
			failures = append(failures, Failure{Guard: "shape", Expected: r.String(), Seen: strings.Join(seen, ", ")})
		}
	}
	return failures, nil
}

// describe says briefly what a value is.
func describe(value any) string {
	if v, ok := viewOf(value); ok {
		return (&tensorIs{v.DType, v.Shape, v.Device, v.Strides}).String()
	}
	if s := scalarOf(value); s.kind != "" {
		return s.String()
	}
	switch v := indirect(value); {
	case isNone(value):
		return "none"
	case isDictionary(v):
		var keys keysAre
		for _, key := range v.MapKeys() {
			keys = append(keys, key.String())
		}
		slices.Sort(keys)
		return keys.String()
	case isList(v) && v.Type().Elem().Kind() == reflect.String && v.Len() <= 16:
		return fmt.Sprintf("%.40q", v.Interface())
	}
	return "a " + typeName(value)
}

// printable quotes stored text that could disturb a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
