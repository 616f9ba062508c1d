package guard

import (
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/internal/testing/property"
)

type config struct {
	Mode   string
	Layers []map[string]float64
	hidden int
}

// lazy is an Object that logs what is asked of it.
type lazy struct{ asked *[]string }

var errBroken = errors.New("broken attribute")

func (l lazy) Attr(name string) (any, bool, error) {
	if l.asked != nil {
		*l.asked = append(*l.asked, name)
	}
	if name == "broken" {
		return nil, false, errBroken
	}
	return len(name), name != "absent", nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func floats(shape ...int64) artifact.Tensor {
	return artifact.Tensor{DType: artifact.Float32, Shape: shape}
}

func args(values ...any) *Frame { return &Frame{Args: values} }

func inputs(tensors ...artifact.Tensor) *Frame { return &Frame{Inputs: tensors} }

type guardCase struct {
	name       string
	guards     []Guard
	pass, fail *Frame
	why        string
}

func guardCases() []guardCase {
	one := func(g ...Guard) []Guard { return g }
	a, s0, s1 := Arg(0), dim.Symbol(0), dim.Symbol(1)
	memory, large := make([]byte, 16), make([]byte, 1000)
	data := func(b []byte) artifact.Tensor { return artifact.NewTensor(artifact.Uint8, []int64{int64(len(b))}, b) }
	ints := func(v ...int64) artifact.Tensor { return artifact.NewTensor(artifact.Int64, nil, v) }
	shared := &config{}
	return []guardCase{
		{"type", one(a.Type(&config{})), args(shared), args(config{}), "saw type github.com/artifactd/artifactd/guard.config"},
		{"integer", one(a.Equals(3)), args(uint8(3)), args(3.0), "expected int 3, saw float 3"},
		{"large integer", one(a.Equals(uint64(math.MaxUint64))), args(uint64(math.MaxUint64)), args(-1), "saw int -1"},
		{"NaN", one(a.Equals(math.NaN())), args(float32(math.NaN())), args(0.0), "expected float NaN"},
		{"negative zero", one(a.Equals(0.0)), args(0.0), args(math.Copysign(0, -1)), "saw float -0"},
		{"string", one(a.Equals("a\x1b<")), args("a\x1b<"), args("b"), `expected string "a\x1b<"`},
		{"none", one(a.None()), args((*config)(nil)), args(0), "expected none, saw int 0"},
		{"not none", one(a.NotNone()), args(0), args(nil), "saw none"},
		{"length", one(a.Length(2)), args([]int{1, 2}), args("abc"), "expected length 2, saw length 3"},
		{"key set", one(a.Keys("b", "a", "b")), args(map[string]int{"a": 1, "b": 2}), args(map[string]any{"a": 1, "c": 2}), `saw keys ["a" "c"]`},
		{"no keys", one(a.Keys()), args(map[string]int{}), args([]int{}), "saw a []int"},
		{"contains", one(a.Contains("x")), args([]any{1, "x"}), args([]string{"y"}), `with "x", saw ["y"]`},
		{"lacks", one(a.Lacks("x")), args(map[string]int{"y": 1}), args(map[string]int{"x": 1}), `without "x"`},
		{"attribute, index and key", one(a.Attr("Layers").Index(0).Key(`s"]`).Equals(0.5)),
			args(&config{Layers: []map[string]float64{{`s"]`: 0.5}}}), args(config{}), "saw nothing"},
		{"unexported field", one(a.Attr("hidden").NotNone()), args(lazy{}), args(config{hidden: 1}), "saw nothing"},
		{"global state", one(Global("grad").Equals(true)), &Frame{Globals: map[string]any{"grad": true}}, &Frame{}, `on global["grad"]`},
		{"dtype", one(Input(0).Tensor(artifact.Float32)), inputs(floats()), inputs(ints()), "expected float32[], saw int64[]"},
		{"rank", one(Input(0).Tensor(artifact.Float32, Open)), inputs(floats(0)), inputs(floats(1, 1)), "expected float32[?], saw float32[1x1]"},
		{"size", one(Input(0).Tensor(artifact.Float32, Open, 3)), inputs(floats(9, 3)), inputs(floats(9, 4)), "saw float32[9x4]"},
		{"missing input", one(Input(1).Tensor(artifact.Float32)), inputs(floats(), floats()), inputs(floats()), "saw nothing"},
		{"device", one(a.Match(TensorMatch{DType: artifact.Float32, Device: "cuda:0"})),
			args(View{Tensor: floats(), Device: "cuda:0"}), args(new(floats())), "expected float32[] on cuda:0"},
		{"dense", one(a.Tensor(artifact.Float32, 2, 1, 3)), args(&View{floats(2, 1, 3), "cpu", []int64{3, 99, 1}}),
			args(View{floats(2, 1, 3), "", []int64{1, 1, 2}}), "with strides [1 1 2]"},
		{"strides", one(a.Match(TensorMatch{DType: artifact.Float32, Sizes: []int64{2, 3}, Strides: []int64{1, Open}})),
			args(View{floats(2, 3), "", []int64{1, 8}}), args(new(floats(2, 3))), "with strides [1 ?]"},
		{"data", one(Input(0).Data(ints(2, -1).Data)), inputs(ints(2, -1)), inputs(ints(2, 4)), "expected values [2 -1], saw values [2 4]"},
		{"empty data", one(Input(0).Data(nil)), inputs(ints()), inputs(ints(1)), "expected values []"},
		{"large data", one(Input(0).Data(large)), inputs(data(large)), inputs(data(large[1:])), "data with hash"},
		{"aliased tensors", one(Aliased(Input(0), Input(1))), inputs(data(memory), data(memory)), inputs(data(memory), data(memory[:8])), "other memory"},
		{"aliased objects", one(Aliased(a, Arg(1))), args(shared, shared), args(shared, &config{}), "other memory"},
		{"distinct", one(Distinct(Input(0), Input(1), Input(2))), inputs(data(memory[8:]), data(nil), data(memory[:8])),
			inputs(data(memory[7:]), data(large), data(memory[:8])), "an overlap with input[2]"},
		{"distinct on a device", one(Distinct(a, Arg(1))), args(data(memory), data(large)),
			args(View{Tensor: floats(4), Device: "cuda:0"}, View{Tensor: floats(4), Device: "cuda:0"}), "without its data"},
		{"one symbol, two axes", one(Input(0).Symbol(0, 0), Input(1).Symbol(0, 1)), inputs(floats(4), floats(1, 4)),
			inputs(floats(4), floats(4, 1)), "expected axis 1 to be 4 (axis 0 of input[0]), saw 1"},
		{"missing axis", one(a.Symbol(40, 1)), args(floats(1, 2)), args(floats(1)), "a tensor with an axis 1"},
		{"equal", one(Input(0).Symbol(0, 0), Input(0).Symbol(1, 1), Shape(s0.Add(s0), Equal, s1)), inputs(floats(2, 4)), inputs(floats(2, 5)), "2*s0 == s1"},
		{"not equal", one(Input(0).Symbol(0, 0), Shape(s0, NotEqual, dim.Const(1))), inputs(floats(0)), inputs(floats(1)), "s0 = 1"},
		{"division by zero", one(Input(0).Symbol(0, 0), Shape(dim.Const(8).Div(s0), AtMost, dim.Const(4))), inputs(floats(2)), inputs(floats(0)), "s0 = 0"},
	}
}

func TestEveryGuardChecksSerializesAndExplains(t *testing.T) {
	for _, c := range guardCases() {
		t.Run(c.name, func(t *testing.T) {
			built := must(New(c.guards...))
			stored := must(built.MarshalJSON())
			loaded := must(Parse(stored))
			if again := must(loaded.MarshalJSON()); string(again) != string(stored) {
				t.Errorf("stored %s, then %s", stored, again)
			}
			for _, m := range []*Manager{built, loaded} {
				if !must(m.Check(c.pass)) || must(m.Check(c.fail)) || must(m.Explain(c.pass)) != nil {
					t.Errorf("%s gives the wrong answer", stored)
				}
				if why := must(m.Explain(c.fail)); len(why) != 1 || !strings.Contains(why[0].String(), c.why) {
					t.Errorf("explained as %q, want %q", why, c.why)
				}
			}
		})
	}
}

func drawGuards(t *rapid.T) (guards []Guard, frames []*Frame) {
	for _, c := range rapid.SliceOfN(rapid.SampledFrom(guardCases()), 0, 3).Draw(t, "cases") {
		guards, frames = append(guards, c.guards...), append(frames, c.pass, c.fail)
	}
	return guards, frames
}

func TestOrderAndRepeatsChangeNothing(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		guards, frames := drawGuards(t)
		a := must(New(guards...))
		b := must(New(rapid.Permutation(slices.Concat(guards, guards)).Draw(t, "order")...))
		if x, y := must(a.MarshalJSON()), must(b.MarshalJSON()); string(x) != string(y) {
			t.Fatalf("%s\n%s", x, y)
		}
		for _, f := range frames {
			if ok := must(a.Check(f)); ok != must(b.Check(f)) || ok != (must(a.Explain(f)) == nil) {
				t.Fatalf("Check and Explain disagree on\n%v", a)
			}
		}
	})
}

func TestDiffGuardsAgreeWhereAnyManagerPasses(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		common, frames := drawGuards(t)
		var managers []*Manager
		for range rapid.IntRange(1, 3).Draw(t, "managers") {
			own, more := drawGuards(t)
			managers, frames = append(managers, must(New(slices.Concat(common, own)...))), append(frames, more...)
		}
		shared := managers[0]
		for _, m := range managers {
			shared = shared.Shared(m)
		}
		for _, f := range frames {
			if !slices.ContainsFunc(managers, func(m *Manager) bool { return must(m.Check(f)) }) {
				continue
			}
			for _, m := range managers {
				if diff := m.Diff(shared); must(diff.Check(f)) != must(m.Check(f)) {
					t.Fatalf("%v\ndisagrees with\n%v", diff, m)
				}
			}
		}
	})
}

func TestDiffKeepsTensorGuardsAndThoseThatTellApart(t *testing.T) {
	variant := func(mode string) *Manager {
		return must(New(Input(0).Tensor(artifact.Float32), Arg(0).Length(1), Arg(1).Equals(mode)))
	}
	got := variant("a").Diff(variant("a").Shared(variant("b"))).String()
	if want := "arg[1]: string \"a\"\ninput[0]: float32[]"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestStoredFormIsStable(t *testing.T) {
	const stored = `{"version":1,"guards":[{"at":"global[\"g\"]","equals":{"bool":"false"}},` +
		`{"at":"input[0]","tensor":{"dtype":"int64","sizes":[-1]}},{"at":"input[0]","data":{"bytes":"AQ=="}},` +
		`{"distinct":["arg[0]","input[0]"]},{"at":"input[0]","symbol":{"index":0,"axis":0}},{"shape":"s0 \u003c= 8"}]}`
	m := must(New(Shape(dim.Symbol(0), AtMost, dim.Const(8)), Input(0).Symbol(0, 0), Input(0).Data([]byte{1}),
		Input(0).Tensor(artifact.Int64, Open), Global("g").Equals(false), Distinct(Input(0), Arg(0))))
	if got := string(must(m.MarshalJSON())); got != stored {
		t.Errorf("entry IDs hash this form, and it changed to\n%s", got)
	}
}

func TestGuardsThatFailOftenAreTriedFirst(t *testing.T) {
	var asked []string
	m := must(New(Arg(0).Attr("a").NotNone(), Arg(1).Equals(1), Arg(2).Equals(2)))
	for _, failing := range []*Frame{args(lazy{&asked}, 1, 0), args(lazy{&asked}, 0, 2)} {
		for range 3 * maxFailures {
			must(m.Check(failing))
		}
		if asked = nil; must(m.Check(failing)) || asked != nil {
			t.Errorf("a guard that always passes ran first, reading %q", asked)
		}
	}
	if first := (*m.root.children.Load())[0].accessor.index; first != 1 {
		t.Errorf("arg[%d] is first, though only arg[1] still fails", first)
	}
}

func TestConcurrentChecksSurviveReordering(t *testing.T) {
	m := must(New(Arg(0).Equals(0), Arg(1).Equals(0), Arg(2).Equals(0)))
	var wg sync.WaitGroup
	for wrong := range 4 {
		wg.Go(func() {
			values := []any{0, 0, 0, 0}
			values[wrong] = 1
			for range 5000 {
				if must(m.Check(args(values...))) != (wrong == 3) {
					t.Errorf("wrong answer for %v", values)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestAnErrorIsNotAMiss(t *testing.T) {
	broken := Arg(0).Attr("broken")
	for _, g := range []Guard{broken.NotNone(), broken.Symbol(0, 0), Distinct(broken, Arg(0)),
		Arg(0).Func("f", func(any) (bool, error) { return true, errBroken })} {
		m := must(New(g))
		ok, err := m.Check(args(lazy{}))
		if _, explained := m.Explain(args(lazy{})); ok || !errors.Is(err, errBroken) || !errors.Is(explained, errBroken) {
			t.Errorf("%v: got %v, %v and %v", m, ok, err, explained)
		}
	}
}

func TestUnserializableGuardIsNeverDropped(t *testing.T) {
	m := must(New(Arg(0).Length(1), Arg(0).Equals([]int{1})))
	if !must(m.Check(args([]int{1}))) || must(m.Check(args([]int{2}))) {
		t.Error("the guard does not work in this process")
	}
	if _, err := m.MarshalJSON(); err == nil || !strings.Contains(err.Error(), `"equal to a []int" on arg[0]`) {
		t.Errorf("got %v", err)
	}
}

func TestGuardCarriesTheStateItWasBuiltUnder(t *testing.T) {
	sizes, data := []int64{1}, []byte{7}
	m := must(New(Input(0).Tensor(artifact.Uint8, sizes...), Input(0).Data(data)))
	sizes[0], data[0] = 2, 8
	if !must(m.Check(inputs(artifact.Tensor{DType: artifact.Uint8, Shape: []int64{1}, Data: []byte{7}}))) {
		t.Error("the guard followed a later change to its arguments")
	}
}

func TestMalformedGuardsAreRefused(t *testing.T) {
	list := func(guards string) string { return `{"version":1,"guards":[` + guards + `]}` }
	for text, want := range map[string]string{
		``:                                      "JSON object",
		list(``) + `x`:                          "JSON object",
		strings.Repeat("[", 1e5):                "JSON object",
		`{"version":2,"guards":[]}`:             `version "2" is unknown`,
		`{"version":1}`:                         `a list "guards"`,
		`{"version":1,"guards":[],"guards":[]}`: "twice",
		list(`{"at":"arg[0]","length":1,"length":2}`):                          "twice",
		list(`{"at":"arg[0]","length":1,"none":true}`):                         "one kind",
		list(`{"at":"arg[0]","func":1}`):                                       `"func" is unknown`,
		list(`{"at":"arg[0]","length":null}`):                                  "null",
		list(`{"at":"arg[0]","length":-1}`):                                    "negative",
		list(`{"at":"arg[-1]","none":true}`):                                   "cannot read path",
		list(`{"at":"arg[01]","none":true}`):                                   "cannot read path",
		list(`{"at":"global[0]","none":true}`):                                 "does not start with",
		list(`{"none":true}`):                                                  "does not start with",
		list(`{"at":"arg[0]","at":"arg[1]","none":true}`):                      "twice",
		list(`{"at":null,"none":true}`):                                        "null",
		list(`{"at":"arg[0]","contains":null}`):                                "null",
		list(`{"at":"arg[0]","keys":null}`):                                    "null",
		list(`{"at":"arg[0]"}`):                                                "one kind",
		list(`0`):                                                              "JSON object",
		list(`{"at":"input[0]","tensor":{"dtype":"float32"}}`):                 "sizes are missing",
		list(`{"at":"input[0]","tensor":{"dtype":"int8","sizes":[],"pin":1}}`): "unknown field",
		list(`{"at":"input[0]","symbol":{"index":99999999,"axis":0}}`):         "out of range",
		list(`{"at":"arg[0]","equals":{"complex":"1"}}`):                       "unknown",
		list(`{"shape":"s0 <= 1"}`):                                            "bound to no axis",
		list(`{"shape":"1 < 2"}`):                                              "none of",
		list(`{"at":"arg[0]","shape":"1 <= 2"}`):                               `no "at"`,
		list(`{"distinct":["arg[0]"]}`):                                        "two paths",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", text, err, want)
		}
	}
}

func TestHitDoesNotAllocate(t *testing.T) {
	m := must(New(Input(0).Tensor(artifact.Float32, Open), Input(1).Tensor(artifact.Float32, Open), Input(1).Data(make([]byte, 12)),
		Input(0).Symbol(0, 0), Input(1).Symbol(0, 0), Shape(dim.Symbol(0), AtMost, dim.Const(8)), Distinct(Input(0), Input(1))))
	tensors := []artifact.Tensor{floats(3), floats(3)}
	tensors[0].Data, tensors[1].Data = make([]byte, 12), make([]byte, 12)
	if n := testing.AllocsPerRun(100, func() {
		if !must(m.Check(&Frame{Inputs: tensors})) {
			t.Fatal("a miss")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range guardCases() {
		f.Add(must(must(New(c.guards...)).MarshalJSON()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Parse(data)
		if err != nil {
			return
		}
		again := must(Parse(must(m.MarshalJSON())))
		for _, c := range guardCases() {
			ok, err := m.Check(c.pass)
			if failures, errAgain := again.Explain(c.pass); err == nil && errAgain == nil && ok != (failures == nil) {
				t.Errorf("Check gives %v, and Explain %v", ok, failures)
			}
		}
	})
}
