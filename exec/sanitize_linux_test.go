package exec_test

import (
	"errors"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// buildC links the given arguments to the runtime's C, less its bridge to Go and the file named without.
func buildC(t *testing.T, program, without string, args ...string) {
	sources, err := filepath.Glob("internal/native/*.c")
	must(t, err)
	sources = slices.DeleteFunc(sources, func(path string) bool { return filepath.Base(path) == "bridge.c" || filepath.Base(path) == without })
	cc := compilerCommand()
	command(t, cc[0], slices.Concat(cc[1:], []string{"-D_GNU_SOURCE", "-Iinternal/native", "-o", program}, sources, args, []string{"-lm", "-pthread"})...)
}

func TestAWorkerLeavesItsCallersCPUEvenIfItMissesTheRun(t *testing.T) {
	program := filepath.Join(t.TempDir(), "program")
	buildC(t, program, "cpu.c", "testdata/one_core.c")
	command(t, program)
}

func TestTheCRuntimePassesTheSanitizers(t *testing.T) {
	for _, sanitizer := range []string{"thread", "address,undefined"} {
		t.Run(sanitizer, func(t *testing.T) {
			dir := t.TempDir()
			probe, program := filepath.Join(dir, "probe.c"), filepath.Join(dir, "program")
			must(t, os.WriteFile(probe, []byte("int main(void) { return 0; }"), 0o600))
			flags := []string{"-g", "-fsanitize=" + sanitizer, "-fno-sanitize-recover=all"}
			// Older sanitizers cannot start in a fully randomized address space.
			start := []string{"setarch", "-R", program}
			for i, args := range [][]string{slices.Concat(compilerCommand(), flags, []string{"-o", program, probe}), start} {
				out, err := osexec.Command(args[0], args[1:]...).CombinedOutput()
				if missing := i == 0 || errors.Is(err, osexec.ErrNotFound); err != nil && missing && os.Getenv("CI") == "true" {
					t.Fatalf("%v\n%s", err, out)
				} else if err != nil {
					t.Skipf("this sanitizer does not work here: %v\n%s", err, out)
				}
			}
			buildC(t, program, "", append(flags, "testdata/sanitize.c", "testdata/async.c", "testdata/kernels.c")...)
			command(t, start[0], start[1:]...)
		})
	}
}
