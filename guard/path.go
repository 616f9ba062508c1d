package guard

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode"

	"github.com/artifactd/artifactd/artifact"
)

// A Frame is everything that guards may read about one call.
type Frame struct {
	Inputs  []artifact.Tensor // dense tensors in main memory
	Args    []any             // arguments of any other kind
	Globals map[string]any    // the state that the call runs under
}

// An Object computes its own attributes. Any other value's attributes are the
// exported fields of the struct that it is or points to.
type Object interface {
	// Attr returns the named attribute. Its absence is a miss; an error ends the check.
	Attr(name string) (value any, found bool, err error)
}

// A Path is a chain of accessors from a frame to a value, such as
// `arg[1].Layers[0]["scale"]`. A guard on a path that leads nowhere fails.
type Path string

// Input leads to one of [Frame.Inputs].
func Input(index int) Path { return Path("input").Index(index) }

// Arg leads to one of [Frame.Args].
func Arg(index int) Path { return Path("arg").Index(index) }

// Global leads to one of [Frame.Globals].
func Global(name string) Path { return Path("global").Key(name) }

// Attr leads on to an attribute, whose name is made of letters, digits and "_".
func (p Path) Attr(name string) Path { return p + "." + Path(name) }

// Key leads on to an element of a map with string keys.
func (p Path) Key(key string) Path { return p + "[" + Path(strconv.Quote(key)) + "]" }

// Index leads on to an element of a slice or array.
func (p Path) Index(index int) Path { return p + "[" + Path(strconv.Itoa(index)) + "]" }

type accessorKind uint8

const (
	byInput accessorKind = iota
	byArg
	byGlobal
	byAttr
	byKey
	byIndex
)

type accessor struct {
	kind  accessorKind
	index int
	name  string
}

// accessors parses p. Each value has one spelling, so equal paths are equal strings.
func (p Path) accessors() ([]accessor, error) {
	root, _, _ := strings.Cut(string(p), "[")
	var chain []accessor
	for rest := string(p[len(root):]); rest != ""; {
		if len(chain) == maxDepth {
			return nil, fmt.Errorf("path %.60q is too deep: the limit is %d accessors", p, maxDepth)
		}
		a, text := nextAccessor(rest)
		var ok bool
		rest, ok = strings.CutPrefix(rest, string(text))
		if !ok || text == "" {
			return nil, fmt.Errorf("cannot read path %.60q at %.20q", p, rest)
		}
		chain = append(chain, a)
	}
	switch {
	case len(chain) > 0 && root == "input" && chain[0].kind == byIndex:
		chain[0].kind = byInput
	case len(chain) > 0 && root == "arg" && chain[0].kind == byIndex:
		chain[0].kind = byArg
	case len(chain) > 0 && root == "global" && chain[0].kind == byKey:
		chain[0].kind = byGlobal
	default:
		return nil, fmt.Errorf(`path %.60q does not start with input[N], arg[N] or global["NAME"]`, p)
	}
	return chain, nil
}

// nextAccessor returns the accessor that text starts with and how to spell it, or "".
func nextAccessor(text string) (accessor, Path) {
	rest := text[1:]
	if quoted, err := strconv.QuotedPrefix(rest); err == nil {
		key, _ := strconv.Unquote(quoted)
		return accessor{kind: byKey, name: key}, Path("").Key(key)
	}
	word := rest[:len(rest)-len(strings.TrimLeftFunc(rest, func(r rune) bool {
		return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r)
	}))]
	if text[0] == '.' && word != "" {
		return accessor{kind: byAttr, name: word}, Path("").Attr(word)
	}
	if index, err := strconv.Atoi(word); err == nil {
		return accessor{kind: byIndex, index: index}, Path("").Index(index)
	}
	return accessor{}, ""
}

// get takes one step from parent, or from the frame if this is a path's first.
func (a *accessor) get(f *Frame, parent any) (value any, found bool, err error) {
	switch a.kind {
	case byInput:
		if a.index < len(f.Inputs) {
			return &f.Inputs[a.index], true, nil
		}
	case byArg:
		if a.index < len(f.Args) {
			return f.Args[a.index], true, nil
		}
	case byGlobal:
		value, found = f.Globals[a.name]
	case byAttr:
		return attribute(parent, a.name)
	case byKey:
		value, found = element(parent, a.name)
	case byIndex:
		if list := indirect(parent); isList(list) && a.index < list.Len() {
			return list.Index(a.index).Interface(), true, nil
		}
	}
	return value, found, nil
}

func follow(f *Frame, chain []accessor) (value any, found bool, err error) {
	for i := range chain {
		value, found, err = chain[i].get(f, value)
		if !found || err != nil {
			return nil, false, err
		}
	}
	return value, true, nil
}

func attribute(parent any, name string) (any, bool, error) {
	if object, ok := parent.(Object); ok && !isNone(parent) {
		return object.Attr(name)
	}
	if v := indirect(parent); v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName(name); ok && field.IsExported() {
			// The only error is a nil embedded pointer, where the field is absent.
			if value, err := v.FieldByIndexErr(field.Index); err == nil && value.CanInterface() {
				return value.Interface(), true, nil
			}
		}
	}
	return nil, false, nil
}

func element(parent any, key string) (any, bool) {
	if m, ok := parent.(map[string]any); ok {
		value, found := m[key]
		return value, found
	}
	if m := indirect(parent); isDictionary(m) {
		if value := m.MapIndex(reflect.ValueOf(key).Convert(m.Type().Key())); value.IsValid() {
			return value.Interface(), true
		}
	}
	return nil, false
}

func indirect(value any) reflect.Value { return reflect.Indirect(reflect.ValueOf(value)) }

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

func isDictionary(v reflect.Value) bool {
	return v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String
}
