package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/guard"
)

const (
	anySize = "any"
	// maxQuoted is how many characters of a user's text are shown.
	maxQuoted = 80
)

var (
	plainName  = regexp.MustCompile(`^[\pL_][\pL\pN_.]*$`)
	symbolWord = regexp.MustCompile(`\bs\d+\b`)
)

// A condition is a guard's stored form, for the kinds that are reworded.
type condition struct {
	At     guard.Path
	Tensor *guard.TensorMatch
	Symbol *struct{ Index, Axis int }
	Shape  string // holds only symbols, numbers and operators
	Equals struct{ String *string }

	text string // what the guard itself says that it expects
}

// conditions reads guards in their canonical order: tensors, then symbols, then shapes.
func conditions(serialized []byte) ([]condition, error) {
	manager, err := guard.Parse(serialized)
	if err != nil {
		return nil, err
	}
	var stored struct{ Guards []condition }
	serialized, err = manager.MarshalJSON()
	if err == nil {
		err = json.Unmarshal(serialized, &stored)
	}
	lines := strings.Split(manager.String(), "\n")
	for i, c := range stored.Guards {
		stored.Guards[i].text = strings.TrimPrefix(lines[i], string(c.At)+": ")
	}
	return stored.Guards, err
}

// guardsInWords says what guards require, in the names that the code gives its inputs and axes.
func guardsInWords(serialized []byte, inputs []artifact.Param) []string {
	all, err := conditions(serialized)
	if err != nil {
		return []string{"this node cannot read the guards: " + err.Error()}
	}
	w := wording{
		names: map[string]string{}, taken: map[string]bool{}, axes: map[guard.Path][]artifact.Axis{},
		sizes: map[guard.Path][]string{}, ranges: map[string]span{},
	}
	for i, input := range inputs {
		w.axes[guard.Input(i)] = input.Axes
		w.assignName(string(guard.Input(i)), input.Name)
	}
	var tensors, rest []condition
	for _, c := range all {
		switch {
		case w.tensor(c):
			tensors = append(tensors, c)
		case !w.binding(c) && !w.bound(c):
			rest = append(rest, c)
		}
	}
	lines := []string{}
	for _, c := range tensors {
		lines = append(lines, w.tensorSentence(c))
	}
	for _, symbol := range slices.Sorted(maps.Keys(w.ranges)) {
		lines = append(lines, w.name(symbol)+" is "+w.ranges[symbol].String())
	}
	for _, c := range rest {
		lines = append(lines, w.sentence(c))
	}
	return lines
}

type wording struct {
	names  map[string]string // of paths and symbols
	taken  map[string]bool   // those names
	axes   map[guard.Path][]artifact.Axis
	sizes  map[guard.Path][]string
	ranges map[string]span // by symbol
}

// assignName gives a path or a symbol a user's name, unless it has one or that one is taken.
// A name that could be read as a size or as part of the sentence is quoted.
func (w *wording) assignName(thing, name string) {
	if name == "" || w.names[thing] != "" {
		return
	}
	if len(name) > maxQuoted || !plainName.MatchString(name) || name == anySize || symbolWord.MatchString(name) {
		name = quote(name)
	}
	if !w.taken[name] {
		w.names[thing], w.taken[name] = name, true
	}
}

func (w *wording) name(thing string) string { return cmp.Or(w.names[thing], thing) }

func quote(text string) string {
	quoted := fmt.Sprintf("%.*q", maxQuoted, text)
	if utf8.RuneCountInString(text) > maxQuoted {
		quoted += "…"
	}
	return quoted
}

// tensor records c and returns true if it is the first guard on a dense tensor in main memory.
func (w *wording) tensor(c condition) bool {
	if c.Tensor == nil || c.Tensor.Device != "" || c.Tensor.Strides != nil || w.sizes[c.At] != nil {
		return false
	}
	sizes := slices.Repeat([]string{anySize}, len(c.Tensor.Sizes))
	for i, size := range c.Tensor.Sizes {
		if size != guard.Open {
			sizes[i] = strconv.FormatInt(size, 10)
		}
	}
	w.sizes[c.At] = sizes
	return true
}

func (w *wording) tensorSentence(c condition) string {
	shape := "of shape " + strings.Join(w.sizes[c.At], " × ")
	if len(c.Tensor.Sizes) == 0 {
		shape = "a scalar"
	}
	return fmt.Sprintf("%s is %s, %s", w.name(string(c.At)), c.Tensor.DType, shape)
}

// binding writes a symbol into the shape of its tensor.
func (w *wording) binding(c condition) bool {
	sizes := w.sizes[c.At]
	if c.Symbol == nil || c.Symbol.Axis >= len(sizes) || sizes[c.Symbol.Axis] != anySize {
		return false
	}
	symbol, axis := fmt.Sprint("s", c.Symbol.Index), c.Symbol.Axis
	if _, shown := w.names[symbol]; !shown && axis < len(w.axes[c.At]) {
		w.assignName(symbol, w.axes[c.At][axis].Name)
	}
	w.names[symbol] = w.name(symbol) // a later axis must not rename it
	sizes[axis] = w.names[symbol]
	return true
}

// A span is the tightest limits on a symbol.
type span struct {
	least, most int64
	bounded     bool
}

func (s span) String() string {
	if s.bounded {
		return fmt.Sprintf("from %s to %s", humanize.Comma(s.least), humanize.Comma(s.most))
	}
	return "at least " + humanize.Comma(s.least)
}

// bound records c and returns true if it compares a symbol with a number.
func (w *wording) bound(c condition) bool {
	left, right, _ := strings.Cut(c.Shape, " <= ")
	if least, err := strconv.ParseInt(left, 10, 64); err == nil && w.names[right] != "" {
		s := w.ranges[right]
		s.least = max(s.least, least)
		w.ranges[right] = s
		return true
	}
	most, err := strconv.ParseInt(right, 10, 64)
	if err != nil || w.names[left] == "" {
		return false
	}
	if s := w.ranges[left]; !s.bounded || most < s.most {
		w.ranges[left] = span{s.least, most, true}
	}
	return true
}

func (w *wording) sentence(c condition) string {
	at := string(c.At)
	if global, err := strconv.Unquote(strings.TrimSuffix(strings.TrimPrefix(at, "global["), "]")); err == nil {
		w.assignName(at, global)
	}
	switch {
	case c.Shape != "":
		return w.relation(relationOf(c.Shape))
	case c.Symbol != nil:
		return fmt.Sprintf("%s: axis %d = %s", w.name(at), c.Symbol.Axis, w.name(fmt.Sprint("s", c.Symbol.Index)))
	case c.Equals.String != nil:
		return w.name(at) + " is " + quote(*c.Equals.String)
	case at != "":
		return w.name(at) + ": " + c.text
	}
	return c.text
}
