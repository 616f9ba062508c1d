package exec_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/testing/capped"
)

// loadError loads the entry as it stands, under a cap, and wants a refusal.
func (f *fixture) loadError(t *testing.T, bytes uint64, want string) {
	t.Helper()
	capped.Run(t, bytes, func() {
		_, err := exec.Load(&f.entry, f.open)
		wantError(t, err, want)
	})
}

func TestTheMostTasksRun(t *testing.T) {
	for name, build := range map[string]func(f *fixture, count artifact.Operand){
		"in a chain on one output": func(f *fixture, count artifact.Operand) {
			f.task("tally", num(1), count)
			for i := range exec.MaxTasks - 1 {
				f.task("tally", num(1), count).After = []int{i}
			}
		},
		"side by side, with a buffer each": func(f *fixture, count artifact.Operand) {
			var all []int
			for i := range exec.MaxTasks - 1 {
				f.task("tally", num(1), f.buffer(num(16), all[max(i-1, 0):]...))
				all = append(all, i)
			}
			f.task("tally", num(exec.MaxTasks), count).After = all
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			build(f, f.output(artifact.Uint64, num(2)))
			entry, rt := f.seal(), newRuntime(t, 2)
			capped.Run(t, 256*capped.MiB, func() {
				e, err := exec.Load(entry, f.open)
				must(t, err)
				defer e.Close()
				if count := artifact.Values[uint64](run(t, e, rt).Outputs[0])[0]; count != exec.MaxTasks {
					t.Errorf("counted %d", count)
				}
			})
		})
	}
}

func TestTooManyTasksAreRefused(t *testing.T) {
	f := newFixture(t)
	for tasks, want := range map[int]string{
		exec.MaxTasks + 1: "32769 tasks, and the limit is 32768",
		5_000_000:         "5000001 values, and the limit is 2097152",
	} {
		f.entry.Program = f.put(fmt.Appendf(nil, `{"format":1,"tasks":[{}%s]}`, strings.Repeat(",{}", tasks-1)))
		f.loadError(t, 64*capped.MiB, want)
	}
}

func TestTheLargestProgramLoads(t *testing.T) {
	capped.NeedLarge(t)
	const values, head = 1 << 21, `{"format":1,"outputs":[{"dtype":"bool","shape":[1`
	f := newFixture(t)
	text := bytes.Repeat([]byte(" "), exec.MaxProgramBytes)
	copy(text, head+strings.Repeat(",1", values-3)+"]}]}")
	f.entry.Program = f.put(text)
	capped.Run(t, 8*exec.MaxProgramBytes, func() {
		e, err := exec.Load(&f.entry, f.open)
		must(t, err)
		must(t, e.Close())
	})
}

func TestAProgramOrLibraryPastItsSizeIsRefusedUnread(t *testing.T) {
	f := newFixture(t)
	f.seal()
	f.entry.Libraries[0].Size = 1 << 40
	f.loadError(t, capped.MiB, "read library 0: it has 1099511627776 bytes, and the limit is 1073741824")
	f.entry.Program.Size = 1 << 40
	f.loadError(t, capped.MiB, "read the program: it has 1099511627776 bytes, and the limit is 67108864")
}

func TestAnMLIRFunctionTakes32Arguments(t *testing.T) {
	f := newFixture(t)
	task := f.task("last_of_32", num(1))
	task.Dims, f.Kernels[0].Convention = append(make([]dim.Expr, 31), num(7)), artifact.MLIRStatus
	_, err := f.load().Run(t.Context(), newRuntime(t, 1), nil, exec.RunOptions{})
	wantError(t, err, "it returned 7")
	for _, n := range []int{33, 100_000} {
		task.Dims = slices.Repeat([]dim.Expr{num(1)}, n)
		f.seal()
		f.loadError(t, 32*capped.MiB, fmt.Sprintf("it passes %d arguments, and an MLIR function may take 32", n))
	}
}

func TestARuntimeHasUpTo1024Threads(t *testing.T) {
	const most = 1024
	f := newFixture(t)
	f.task("gather", num(most)).Dims = []dim.Expr{num(most)}
	f.task("count_threads", num(1), f.output(artifact.Int64, num(1))).After = []int{0}
	e := f.load()
	capped.Run(t, capped.MiB, func() {
		if got := artifact.Values[int64](run(t, e, newRuntime(t, math.MaxInt)).Outputs[0])[0]; got != most {
			t.Errorf("it has %d", got)
		}
	})
}
