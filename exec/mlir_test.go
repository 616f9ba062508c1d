package exec_test

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/exec/internal/native"
)

const llvmRuntime = "/usr/lib/llvm-19/lib/libmlir_async_runtime.so.19.1"

func command(t *testing.T, name string, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, messages bytes.Buffer
	cmd := osexec.CommandContext(t.Context(), name, args...)
	cmd.Stdout, cmd.Stderr = &out, &messages
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, &messages)
	}
	return out.String(), messages.String()
}

func TestMLIRPrograms(t *testing.T) {
	for _, tool := range []string{"mlir-opt-19", "clang-19"} {
		if _, err := osexec.LookPath(tool); err != nil && os.Getenv("CI") == "true" {
			t.Fatal(err)
		} else if err != nil {
			t.Skipf("needs mlir-19-tools and clang-19: %v", err)
		}
	}
	dir := t.TempDir()
	object, shared, driver := filepath.Join(dir, "program.o"), filepath.Join(dir, "program.so"), filepath.Join(dir, "driver")
	command(t, "../examples/mlir-async/lower.sh", "testdata/conformance.mlir", object)
	command(t, "clang-19", "-shared", object, "-o", shared)
	command(t, "clang-19", "-rdynamic", "testdata/driver.c", object, llvmRuntime, "-Wl,-rpath,"+filepath.Dir(llvmRuntime), "-o", driver)
	library, err := os.ReadFile(shared)
	must(t, err)

	t.Run("use all 23 symbols", func(t *testing.T) {
		file, err := elf.NewFile(bytes.NewReader(library))
		must(t, err)
		symbols, err := file.ImportedSymbols()
		must(t, err)
		symbols = slices.DeleteFunc(symbols, func(s elf.ImportedSymbol) bool { return !strings.HasPrefix(s.Name, "mlirAsyncRuntim") })
		if len(symbols) != 23 {
			t.Errorf("they use %d: %v", len(symbols), symbols)
		}
	})
	for function, want := range map[string][]int64{
		"tokens":       {10, 20, 30},
		"values":       {77},
		"groups":       {0, 1, 99},
		"parallel":     {333833500, 1},
		"errors":       {1, 1, 0, 0},
		"group_errors": {0, 1, 42, 1},
		"recursion":    {610},
	} {
		t.Run(function+" agrees with LLVM's runtime", func(t *testing.T) {
			if _, text := command(t, driver, "_mlir_ciface_"+function); "["+strings.TrimSpace(text)+"]" != fmt.Sprint(want) {
				t.Errorf("LLVM's runtime gives %s, want %v", text, want)
			}
			checkMLIRFunction(t, library, function, want)
		})
	}
	t.Run("memrefs, scalars and results", func(t *testing.T) {
		checkMLIRSignature(t, library, "transpose", artifact.MLIRToken)
		checkMLIRSignature(t, library, "status", artifact.MLIRStatus)
	})
}

func checkMLIRFunction(t *testing.T, library []byte, function string, want []int64) {
	expectNoLeak(t)
	f := fixtureOf(t, library)
	out := f.output(artifact.Int64, num(8))
	out.Shape = f.Outputs[0].Shape
	f.task("_mlir_ciface_"+function, num(1), out)
	f.Kernels[0].Convention = artifact.MLIR
	e, reclaimed := f.load(), native.Reclaimed()
	for _, threads := range []int{1, 2, 8} {
		got := artifact.Values[int64](run(t, e, newRuntime(t, threads)).Outputs[0])
		got = got[1:][:got[0]]
		if !slices.Equal(got, want) {
			t.Errorf("%d threads give %v, want %v", threads, got, want)
		}
	}
	if n := native.Reclaimed() - reclaimed; n != 0 {
		t.Errorf("reference counting left %d objects behind", n)
	}
}

func checkMLIRSignature(t *testing.T, library []byte, function string, convention artifact.Convention) {
	f, rows, columns := fixtureOf(t, library), dim.Symbol(0), dim.Symbol(1)
	f.Symbols = []artifact.Symbol{{Axis: 0}, {Axis: 1}}
	x, y := f.input(artifact.Int32, rows.Mul(columns)), f.output(artifact.Int32, rows.Mul(columns))
	x.Shape, y.Shape = []dim.Expr{rows, columns}, []dim.Expr{columns, rows}
	f.Inputs[0].Shape, f.Outputs[0].Shape = x.Shape, y.Shape
	task := f.task("_mlir_ciface_"+function, num(1), x, y)
	task.Dims, task.Faults = []dim.Expr{num(1).Sub(rows)}, []string{"one row is too few"}
	f.Kernels[0].Convention = convention
	e, rt, values := f.load(), newRuntime(t, 2), []int32{1, 2, 3, 4, 5, 6}

	got := artifact.Values[int32](run(t, e, rt, artifact.NewTensor(artifact.Int32, []int64{2, 3}, values)).Outputs[0])
	if !slices.Equal(got, []int32{-1, -4, -2, -5, -3, -6}) {
		t.Errorf("%s gives %v", function, got)
	}
	_, err := e.Run(t.Context(), rt, []artifact.Tensor{artifact.NewTensor(artifact.Int32, []int64{1, 6}, values)}, exec.RunOptions{})
	wantError(t, err, "one row is too few")
}
