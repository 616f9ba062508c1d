package main

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
)

func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

func TestCProgramsUseTheLibrary(t *testing.T) {
	dir := t.TempDir()
	library := filepath.Join(dir, "libartifactd.so")
	// With the flags of deploy/build, so that the two share Go's build cache.
	run(t, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-buildmode=c-shared", "-o", library, ".")
	build := func(source string) string {
		if _, err := os.Stat(source); err != nil { // also tells Go's test cache of the file
			t.Fatal(err)
		}
		program := filepath.Join(dir, strings.TrimSuffix(filepath.Base(source), ".c"))
		run(t, "cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", "-I.", source, "-L"+dir, "-Wl,-rpath,"+dir, "-lartifactd", "-pthread", "-o", program)
		return program
	}
	t.Setenv("ARTIFACT_SERVER", "")
	t.Setenv("ARTIFACT_DATA", t.TempDir())
	t.Setenv("ARTIFACT_CACHE", t.TempDir())

	if out := run(t, build("../examples/c-api/digits.c"), "../examples/digits/digits.onnx"); !strings.HasPrefix(out, "a 7,") {
		t.Errorf("the example printed %q", out)
	}

	m := onnxtest.New()
	x, k := m.Input("x", artifact.Float32, "n"), m.Input("k", artifact.Float32)
	m.Output(m.Op("Add", x, k), artifact.Float32).Output(m.Op("Mul", x, k), artifact.Float32)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	run(t, build("testdata/api_test.c"), m.Save(t), silent.Addr().String(), library)
}
