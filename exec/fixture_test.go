package exec_test

import (
	"cmp"
	"encoding/json"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/exec"
)

var libraries sync.Map

func compilerCommand() []string { return strings.Fields(cmp.Or(os.Getenv("CC"), "cc")) }

// compile builds a file of testdata into a shared library, once.
func compile(t testing.TB, source string, flags ...string) []byte {
	t.Helper()
	key := source + strings.Join(flags, " ")
	if data, ok := libraries.Load(key); ok {
		return data.([]byte)
	}
	out := filepath.Join(t.TempDir(), "library.so")
	cc := compilerCommand()
	args := slices.Concat(cc[1:], []string{"-O2", "-fPIC", "-shared", "-o", out, filepath.Join("testdata", source)}, flags, []string{"-lm"})
	if text, err := osexec.Command(cc[0], args...).CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", source, err, text)
	}
	data, err := os.ReadFile(out)
	must(t, err)
	libraries.Store(key, data)
	return data
}

func must(t interface {
	Helper()
	Fatal(...any)
}, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// A fixture is an entry under construction, with its blobs in a folder.
type fixture struct {
	artifact.Program
	t     testing.TB
	dir   string
	entry artifact.Entry
}

func newFixture(t testing.TB) *fixture { return fixtureOf(t, compile(t, "kernels.c")) }

func fixtureOf(t testing.TB, library []byte) *fixture {
	f := &fixture{t: t, dir: t.TempDir(), Program: artifact.Program{Format: artifact.ProgramFormat}}
	f.entry = artifact.Entry{
		Format: artifact.EntryFormat, Code: artifact.Sum(nil), Kind: artifact.Precompiled,
		Target: artifact.Host(), Guards: json.RawMessage("{}"), Libraries: []artifact.Blob{f.put(library)},
	}
	return f
}

func (f *fixture) path(blob artifact.Blob) string { return filepath.Join(f.dir, blob.Digest.String()) }

func (f *fixture) put(data []byte) artifact.Blob {
	blob := artifact.BlobOf(data)
	must(f.t, os.WriteFile(f.path(blob), data, 0o600))
	return blob
}

func (f *fixture) open(blob artifact.Blob) (*os.File, error) { return os.Open(f.path(blob)) }

func (f *fixture) seal() *artifact.Entry {
	text, err := json.Marshal(f.Program)
	must(f.t, err)
	f.entry.Program = f.put(text)
	return &f.entry
}

func (f *fixture) load() *exec.Executable {
	f.t.Helper()
	e, err := exec.Load(f.seal(), f.open)
	must(f.t, err)
	f.t.Cleanup(func() { must(f.t, e.Close()) })
	return e
}

func whole(space artifact.Space, index int, dtype artifact.DType, n dim.Expr) artifact.Operand {
	return artifact.Operand{Space: space, Index: index, Size: n.Mul(num(int64(dtype.Size())))}
}

func (f *fixture) input(dtype artifact.DType, n dim.Expr) artifact.Operand {
	f.Inputs = append(f.Inputs, artifact.Port{Name: "x", DType: dtype, Shape: []dim.Expr{n}})
	return whole(artifact.InputSpace, len(f.Inputs)-1, dtype, n)
}

func (f *fixture) output(dtype artifact.DType, n dim.Expr) artifact.Operand {
	f.Outputs = append(f.Outputs, artifact.Port{Name: "y", DType: dtype, Shape: []dim.Expr{n}})
	return whole(artifact.OutputSpace, len(f.Outputs)-1, dtype, n)
}

func (f *fixture) buffer(size dim.Expr, below ...int) artifact.Operand {
	f.Plan = append(f.Plan, artifact.Buffer{Name: "b", Size: size, Below: below})
	return artifact.Operand{Space: artifact.ArenaSpace, Index: len(f.Plan) - 1, Size: size}
}

func (f *fixture) constant(data []byte) artifact.Operand {
	f.entry.Constants = append(f.entry.Constants, f.put(data))
	return whole(artifact.ConstantSpace, len(f.entry.Constants)-1, artifact.Uint8, num(int64(len(data))))
}

// task adds a task named after its kernel. It writes the last operand, unless
// that is an input.
func (f *fixture) task(symbol string, tiles dim.Expr, operands ...artifact.Operand) *artifact.Task {
	kernel := slices.IndexFunc(f.Kernels, func(k artifact.Kernel) bool { return k.Symbol == symbol })
	if kernel < 0 {
		kernel, f.Kernels = len(f.Kernels), append(f.Kernels, artifact.Kernel{Symbol: symbol})
	}
	reads := len(operands)
	if reads > 0 && operands[reads-1].Space != artifact.InputSpace {
		reads--
	}
	f.Tasks = append(f.Tasks, artifact.Task{Name: symbol, Kernel: kernel, Tiles: tiles, Reads: operands[:reads], Writes: operands[reads:]})
	return &f.Tasks[len(f.Tasks)-1]
}

func num(n int64) dim.Expr { return dim.Const(n) }

func vector[T artifact.Element](dtype artifact.DType, values ...T) artifact.Tensor {
	return artifact.NewTensor(dtype, []int64{int64(len(values))}, values)
}

func newRuntime(t testing.TB, threads int) *exec.Runtime {
	rt := exec.NewRuntime(threads)
	t.Cleanup(rt.Close)
	return rt
}

func run(t testing.TB, e *exec.Executable, rt *exec.Runtime, inputs ...artifact.Tensor) *exec.Result {
	t.Helper()
	result, err := e.Run(t.Context(), rt, inputs, exec.RunOptions{})
	must(t, err)
	return result
}

// expPlusBias is y = exp(x) + bias, for x of up to 1024 elements.
func expPlusBias(t testing.TB) *fixture {
	f, n := newFixture(t), dim.Symbol(0)
	f.Symbols = []artifact.Symbol{{}}
	x, y := f.input(artifact.Float32, n), f.output(artifact.Float32, n)
	bias := f.constant(vector(artifact.Float32, slices.Repeat([]float32{10}, 1024)...).Data)
	bias.Size = x.Size
	between := f.buffer(x.Size)
	f.task("exponential", n, x, between)
	f.task("add", n, between, bias, y).After = []int{0}
	return f
}
