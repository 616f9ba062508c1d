package guard

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"unicode/utf8"
)

// A Guard is one assumption about a call. [New] reports a malformed one.
type Guard struct {
	at   Path // empty for guards that name their own paths, or none
	kind string
	test test
}

// A test is what a guard asks. Its JSON form is the value under the guard's kind.
type test interface {
	validate() error
	// String says what is expected.
	String() string
}

// A leaf is a test of one value.
type leaf interface {
	test
	check(value any) (bool, error)
	// explain says what check wanted and what it saw.
	explain(value any) (expected, seen string)
}

// Type requires the value to have the same Go type as example.
func (p Path) Type(example any) Guard { return Guard{p, "type", new(typeIs(typeName(example)))} }

// Equals requires a boolean, integer, float or string equal to value, whatever
// its width. Floats compare by their bits, so NaN equals NaN and 0 is not -0.
// A value of any other type is compared deeply. It is not copied, so it must not
// change afterwards, and the guard cannot be serialized.
func (p Path) Equals(value any) Guard {
	if s := scalarOf(value); s.kind != "" {
		return Guard{p, "equals", &s}
	}
	return p.Func(fmt.Sprintf("equal to a %s", typeName(value)), func(seen any) (bool, error) {
		return reflect.DeepEqual(value, seen), nil
	})
}

// None requires nil, or a nil pointer, map, slice, channel or function.
func (p Path) None() Guard { return Guard{p, "none", new(noneIs(true))} }

// NotNone is the opposite of [Path.None].
func (p Path) NotNone() Guard { return Guard{p, "none", new(noneIs(false))} }

// Length requires a slice, array, map or string of length n.
func (p Path) Length(n int) Guard { return Guard{p, "length", new(lengthIs(n))} }

// Keys requires a map with exactly these keys.
func (p Path) Keys(keys ...string) Guard {
	return Guard{p, "keys", new(append(keysAre{}, keys...))}
}

// Contains requires a map with this key, or a slice or array with this element.
func (p Path) Contains(key string) Guard { return Guard{p, "contains", &membership{key, true}} }

// Lacks requires a map without this key, or a slice or array without this element.
func (p Path) Lacks(key string) Guard { return Guard{p, "lacks", &membership{key, false}} }

// Func requires check to accept the value. It runs after the other leaf guards
// on p have passed. A manager that holds it works in this process only:
// serializing it fails and quotes the description.
func (p Path) Func(description string, check func(value any) (bool, error)) Guard {
	return Guard{p, "func", &funcTest{description, check}}
}

type typeIs string

func (t typeIs) validate() error                { return validText(string(t)) }
func (t typeIs) String() string                 { return "type " + printable(string(t)) }
func (t typeIs) check(v any) (bool, error)      { return typeName(v) == string(t), nil }
func (t typeIs) explain(v any) (string, string) { return t.String(), typeIs(typeName(v)).String() }

func typeName(value any) string {
	if value == nil {
		return "nil"
	}
	return qualified(reflect.TypeOf(value))
}

// qualified spells out import paths, since two packages may share a name.
func qualified(t reflect.Type) string {
	switch {
	case t.PkgPath() != "":
		return t.PkgPath() + "." + t.Name()
	case t.Kind() == reflect.Pointer:
		return "*" + qualified(t.Elem())
	case t.Kind() == reflect.Slice:
		return "[]" + qualified(t.Elem())
	case t.Kind() == reflect.Array:
		return "[" + strconv.Itoa(t.Len()) + "]" + qualified(t.Elem())
	case t.Kind() == reflect.Map:
		return "map[" + qualified(t.Key()) + "]" + qualified(t.Elem())
	}
	return t.String()
}

// A scalar is a value that compares with == and survives JSON exactly.
type scalar struct {
	kind string // "bool", "int", "uint" (past int64), "float" or "string"; "" for anything else
	bits uint64
	text string
}

func scalarOf(value any) scalar {
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool && v.Bool():
		return scalar{kind: "bool", bits: 1}
	case v.Kind() == reflect.Bool:
		return scalar{kind: "bool"}
	case v.CanInt():
		return scalar{kind: "int", bits: uint64(v.Int())}
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return scalar{kind: "int", bits: v.Uint()}
	case v.CanUint():
		return scalar{kind: "uint", bits: v.Uint()}
	case v.CanFloat() && math.IsNaN(v.Float()):
		return scalar{kind: "float", bits: math.Float64bits(math.NaN())}
	case v.CanFloat():
		return scalar{kind: "float", bits: math.Float64bits(v.Float())}
	case v.Kind() == reflect.String:
		return scalar{kind: "string", text: v.String()}
	}
	return scalar{}
}

func (s scalar) literal() string {
	switch s.kind {
	case "bool":
		return strconv.FormatBool(s.bits != 0)
	case "int":
		return strconv.FormatInt(int64(s.bits), 10)
	case "uint":
		return strconv.FormatUint(s.bits, 10)
	case "float":
		return strconv.FormatFloat(math.Float64frombits(s.bits), 'g', -1, 64)
	}
	return s.text
}

func (s scalar) String() string {
	if s.kind == "string" {
		return fmt.Sprintf("string %.80q", s.text)
	}
	return s.kind + " " + s.literal()
}

func (s scalar) validate() error                { return validText(s.text) }
func (s scalar) check(v any) (bool, error)      { return scalarOf(v) == s, nil }
func (s scalar) explain(v any) (string, string) { return s.String(), describe(v) }

type noneIs bool

func (n noneIs) validate() error                { return nil }
func (n noneIs) check(v any) (bool, error)      { return isNone(v) == bool(n), nil }
func (n noneIs) explain(v any) (string, string) { return n.String(), describe(v) }

func (n noneIs) String() string {
	if n {
		return "none"
	}
	return "anything but none"
}

func isNone(value any) bool {
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Chan, reflect.Func:
		return v.IsNil()
	default:
		return value == nil
	}
}

type lengthIs int

func (n lengthIs) validate() error {
	if n < 0 {
		return errors.New("the length is negative")
	}
	return nil
}

func (n lengthIs) String() string            { return "length " + strconv.Itoa(int(n)) }
func (n lengthIs) check(v any) (bool, error) { return lengthOf(v) == n, nil }

func (n lengthIs) explain(v any) (string, string) {
	if seen := lengthOf(v); seen >= 0 {
		return n.String(), seen.String()
	}
	return n.String(), describe(v)
}

func lengthOf(value any) lengthIs {
	if v := indirect(value); isList(v) || v.Kind() == reflect.Map || v.Kind() == reflect.String {
		return lengthIs(v.Len())
	}
	return -1
}

type keysAre []string

func (k *keysAre) validate() error { return validText(*k...) }
func (k *keysAre) String() string  { return fmt.Sprintf("keys %.40q", []string(*k)) }

func (k *keysAre) canonical() test {
	sorted := append(keysAre{}, *k...)
	slices.Sort(sorted)
	return new(slices.Compact(sorted))
}

func (k *keysAre) check(v any) (bool, error) {
	if m := indirect(v); !isDictionary(m) || m.Len() != len(*k) {
		return false, nil
	}
	for _, key := range *k {
		if _, found := element(v, key); !found {
			return false, nil
		}
	}
	return true, nil
}

func (k *keysAre) explain(v any) (string, string) { return k.String(), describe(v) }

type membership struct {
	key  string
	want bool
}

func (m *membership) validate() error                { return validText(m.key) }
func (m *membership) explain(v any) (string, string) { return m.String(), describe(v) }

func (m *membership) String() string {
	if m.want {
		return fmt.Sprintf("a collection with %.80q", m.key)
	}
	return fmt.Sprintf("a collection without %.80q", m.key)
}

func (m *membership) check(v any) (bool, error) {
	collection := indirect(v)
	if isDictionary(collection) {
		_, found := element(v, m.key)
		return found == m.want, nil
	}
	if !isList(collection) {
		return false, nil
	}
	for i := range collection.Len() {
		if scalarOf(collection.Index(i).Interface()) == (scalar{kind: "string", text: m.key}) {
			return m.want, nil
		}
	}
	return !m.want, nil
}

type funcTest struct {
	description string
	fn          func(any) (bool, error)
}

func (f *funcTest) validate() error {
	if f.fn == nil {
		return errors.New("the function is nil")
	}
	return nil
}

func (f *funcTest) String() string                 { return f.description }
func (f *funcTest) check(v any) (bool, error)      { return f.fn(v) }
func (f *funcTest) explain(v any) (string, string) { return f.description, describe(v) }

// validText refuses what JSON would silently change.
func validText(texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fmt.Errorf("%.40q is not UTF-8", text)
		}
	}
	return nil
}
