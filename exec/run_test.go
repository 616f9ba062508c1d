package exec_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

func TestConcurrentRunsOfManyShapesAreRight(t *testing.T) {
	e, rt := expPlusBias(t).load(), newRuntime(t, 3)
	var runs sync.WaitGroup
	for range 4 {
		runs.Go(func() {
			for n := range 300 { // more shapes than are remembered
				x := make([]float32, n)
				for i := range x {
					x[i] = float32(i%7) / 4
				}
				result, err := e.Run(t.Context(), rt, []artifact.Tensor{vector(artifact.Float32, x...)}, exec.RunOptions{})
				if err != nil {
					t.Error(err)
					return
				}
				y := artifact.Values[float32](result.Outputs[0])
				near := func(x, y float32) bool { return math.Abs(math.Exp(float64(x))+10-float64(y)) < 1e-5 }
				if !slices.EqualFunc(x, y, near) || result.ArenaBytes != int64(4*n) {
					t.Errorf("n=%d: got %v in an arena of %d bytes", n, y, result.ArenaBytes)
					return
				}
			}
		})
	}
	runs.Wait()
}

func TestRandomGraphsGiveTheSerialResult(t *testing.T) {
	runtimes := []*exec.Runtime{newRuntime(t, 1), newRuntime(t, 2), newRuntime(t, 5)}
	property.Check(t, func(r *rapid.T) {
		n := rapid.SampledFrom([]int64{1, 2, 3, 64, 1000}).Draw(r, "n")
		f := newFixture(t)
		x := make([]uint32, n)
		for i := range x {
			x[i] = uint32(i)
		}
		operands, values := []artifact.Operand{f.input(artifact.Uint32, num(n))}, [][]uint32{x}
		var want [][]uint32
		for i := range rapid.IntRange(1, 30).Draw(r, "tasks") {
			a, b := rapid.IntRange(0, i).Draw(r, "a"), rapid.IntRange(0, i).Draw(r, "b")
			y := make([]uint32, n)
			for k := range y {
				y[k] = values[a][k]*31 + values[b][len(y)-1-k] + uint32(i)
			}
			var out artifact.Operand
			if rapid.IntRange(0, 2).Draw(r, "space") == 2 {
				out = f.buffer(num(4 * n))
			} else {
				out, want = f.output(artifact.Uint32, num(n)), append(want, y)
			}
			task := f.task("mix", num(n), operands[a], operands[b], out)
			task.Dims = []dim.Expr{num(n), num(int64(i))}
			task.After = slices.DeleteFunc([]int{a - 1, b - 1}, func(j int) bool { return j < 0 })
			operands, values = append(operands, out), append(values, y)
		}
		sharePlan(r, f)
		e := f.load()
		defer e.Close()
		for _, rt := range slices.Repeat(runtimes, 3) {
			result, err := e.Run(t.Context(), rt, []artifact.Tensor{vector(artifact.Uint32, x...)}, exec.RunOptions{})
			must(r, err)
			for i, output := range result.Outputs {
				if !slices.Equal(artifact.Values[uint32](output), want[i]) {
					r.Fatalf("output %d is wrong", i)
				}
			}
		}
	})
}

// sharePlan lets buffers with separate lifetimes share memory.
func sharePlan(r *rapid.T, f *fixture) {
	var live []int // by buffer: the last task that uses it
	tasks := make([]planner.Task, len(f.Tasks))
	for i, task := range f.Tasks {
		tasks[i].After = task.After
		for _, operand := range task.Reads {
			if operand.Space == artifact.ArenaSpace {
				tasks[i].Reads, live[operand.Index] = append(tasks[i].Reads, operand.Index), i
			}
		}
		if out := task.Writes[0]; out.Space == artifact.ArenaSpace {
			tasks[i].Writes, live = []int{out.Index}, append(live, i)
		}
	}
	lifetimes, err := planner.Lifetimes(len(live), tasks)
	must(r, err)
	stacking := make(planner.Stacking, len(live))
	for i := range stacking {
		for j, last := range live[:i] {
			if int64(last) >= lifetimes[i].Lower {
				stacking[i] = append(stacking[i], j)
			}
		}
		f.Plan[i].Below = stacking[i]
	}
	stacking.Sequence(tasks)
	for i, task := range tasks {
		f.Tasks[i].After = task.After
	}
}

func TestEveryTileRunsOnce(t *testing.T) {
	for _, tiles := range []int64{0, 1, 2, 3, 7, 1000, 1<<30 + 1, math.MaxInt64} {
		f := newFixture(t)
		f.task("tally", num(tiles), f.output(artifact.Uint64, num(2)))
		e := f.load()
		want := []uint64{uint64(tiles), uint64(tiles/2) * uint64((tiles-1)|1)}
		for threads := 1; threads <= 4; threads++ {
			if got := artifact.Values[uint64](run(t, e, newRuntime(t, threads)).Outputs[0]); !slices.Equal(got, want) {
				t.Errorf("%d tiles on %d threads: count and sum are %v, want %v", tiles, threads, got, want)
			}
		}
	}
}

func TestIndependentTasksAndTilesOverlap(t *testing.T) {
	f := newFixture(t)
	flags := f.input(artifact.Int32, num(2))
	f.task("meet", num(1), flags).Dims = []dim.Expr{num(3)}
	f.task("meet", num(2), flags).Dims = []dim.Expr{num(3)}
	run(t, f.load(), newRuntime(t, 3), vector[int32](artifact.Int32, 0, 0))
}

func TestAThreadThatComesFreeJoinsATaskUnderWay(t *testing.T) {
	f, rt, flags := newFixture(t), newRuntime(t, 2), make([]int32, 3)
	f.task("await_company", num(1<<30), f.input(artifact.Int32, num(3)))
	e, busy := f.load(), make(chan struct{})
	rt.Execute(t.Context(), func(context.Context) error {
		close(busy)
		awaitFlag(&flags[0])
		atomic.StoreInt32(&flags[1], 1)
		return nil
	}).DropRef(1)
	<-busy
	if run(t, e, rt, vector(artifact.Int32, flags...)); flags[2] == 0 {
		t.Error("one thread ran every tile")
	}
}

// awaitFlag waits until a kernel has set flag.
func awaitFlag(flag *int32) {
	for atomic.LoadInt32(flag) == 0 {
		time.Sleep(time.Millisecond)
	}
}

func TestKernelsGetTheirDimsThenTheSeedAndAMebibyteOfStack(t *testing.T) {
	f := newFixture(t)
	f.task("echo_dims", num(3), f.output(artifact.Int64, num(3))).Dims = []dim.Expr{num(-5), num(6)}
	f.task("nothing", num(0))
	f.task("use_stack", num(100)).After = []int{0, 1}
	result, err := f.load().Run(t.Context(), newRuntime(t, 2), nil, exec.RunOptions{Seed: 42, Profile: true})
	must(t, err)
	if got := artifact.Values[int64](result.Outputs[0]); !slices.Equal(got, []int64{-5, 6, 42}) {
		t.Errorf("the kernel saw %v", got)
	}
	p := result.Profile
	if len(p) != 2 || p[0].Name != "echo_dims" || p[1].Duration <= 0 || p[1].Start < p[0].Start+p[0].Duration {
		t.Errorf("profile: %+v", p)
	}
}

func TestAFaultIsReportedByItsTextAndStopsLaterTasks(t *testing.T) {
	f := newFixture(t)
	status, flags := f.input(artifact.Int32, num(1)), f.input(artifact.Int32, num(2))
	f.task("return_input", num(8), status).Faults = []string{"first", "index out of range"}
	f.task("meet", num(1), flags).After = []int{0}
	f.Tasks[1].Dims = []dim.Expr{num(0)}
	e := f.load()
	for threads := 1; threads <= 2; threads++ {
		rt, calls := newRuntime(t, threads), []int32{0, 0}
		for status, text := range map[int32]string{2: `"return_input": index out of range`, 3: "returned 3", -1: "returned -1"} {
			_, err := e.Run(t.Context(), rt, []artifact.Tensor{vector(artifact.Int32, status), vector(artifact.Int32, calls...)}, exec.RunOptions{})
			if wantError(t, err, text); !errors.Is(err, exec.ErrFault) || calls[0] != 0 {
				t.Errorf("error %v, and %d later launches", err, calls[0])
			}
		}
		run(t, e, rt, vector[int32](artifact.Int32, 0), vector(artifact.Int32, calls...))
	}
}

// startHeld starts a run whose first kernel goes on until flags[1] is set.
func startHeld(ctx context.Context, t *testing.T) (e *exec.Executable, flags []int32, done chan error) {
	f := newFixture(t)
	x := f.input(artifact.Int32, num(2))
	f.task("meet", num(1), x).Dims = []dim.Expr{num(100)}
	e, flags, done = f.load(), make([]int32, 2), make(chan error, 1)
	rt := newRuntime(t, 2)
	go func() {
		_, err := e.Run(ctx, rt, []artifact.Tensor{vector(artifact.Int32, flags...)}, exec.RunOptions{})
		done <- err
	}()
	awaitFlag(&flags[0])
	return e, flags, done
}

func TestCloseWaitsForRuns(t *testing.T) {
	e, flags, done := startHeld(t.Context(), t)
	time.AfterFunc(20*time.Millisecond, func() { atomic.StoreInt32(&flags[1], 1) })
	must(t, e.Close())
	if atomic.LoadInt32(&flags[1]) == 0 {
		t.Error("Close returned during a run")
	}
	must(t, <-done)
	if _, err := e.Run(t.Context(), newRuntime(t, 1), nil, exec.RunOptions{}); !errors.Is(err, exec.ErrClosed) {
		t.Errorf("run after Close: %v", err)
	}
}

func TestAContextStopsARunBetweenTasks(t *testing.T) {
	f := newFixture(t)
	x := f.input(artifact.Int32, num(2))
	const tasks = 20000
	for i := range tasks {
		task := f.task("nap", num(1), x)
		if i > 0 {
			task.After = []int{i - 1}
		}
	}
	e, cause := f.load(), errors.New("no longer needed")
	for threads := 1; threads <= 2; threads++ {
		ctx, cancel := context.WithCancelCause(t.Context())
		calls := make([]int32, 2)
		go func() {
			awaitFlag(&calls[0])
			cancel(cause)
		}()
		_, err := e.Run(ctx, newRuntime(t, threads), []artifact.Tensor{vector(artifact.Int32, calls...)}, exec.RunOptions{})
		if !errors.Is(err, cause) || atomic.LoadInt32(&calls[0]) == tasks {
			t.Errorf("got %v after %d tasks", err, calls[0])
		}
	}
}

func TestAContextStopsARunWithinATask(t *testing.T) {
	f := newFixture(t)
	const tiles = 8000
	f.task("nap_each", num(tiles), f.input(artifact.Int32, num(2)))
	e := f.load()
	for threads := 1; threads <= 2; threads++ {
		ctx, cancel := context.WithCancel(t.Context())
		done := make([]int32, 2)
		go func() {
			awaitFlag(&done[0])
			cancel()
		}()
		_, err := e.Run(ctx, newRuntime(t, threads), []artifact.Tensor{vector(artifact.Int32, done...)}, exec.RunOptions{})
		if n := atomic.LoadInt32(&done[0]); !errors.Is(err, context.Canceled) || n >= tiles/4 {
			t.Errorf("on %d threads, got %v after %d tiles", threads, err, n)
		}
	}
}

func TestBadInputsAreRefused(t *testing.T) {
	f := expPlusBias(t)
	f.input(artifact.Int8, dim.Symbol(0))
	e, rt := f.load(), newRuntime(t, 1)
	x, second := vector[float32](artifact.Float32, 1, 2), vector[int8](artifact.Int8, 1, 2)
	for want, inputs := range map[string][]artifact.Tensor{
		"takes 2 inputs, not 1":                   {x},
		"is int32[1], and the program takes floa": {vector[int32](artifact.Int32, 1), second},
		"of rank 1":                       {{DType: artifact.Float32, Data: x.Data[:4]}, second},
		"needs 12 bytes and has 8":        {{DType: artifact.Float32, Shape: []int64{3}, Data: x.Data}, second},
		"negative":                        {{DType: artifact.Float32, Shape: []int64{-1}}, second},
		"the program takes int8[2]":       {x, vector[int8](artifact.Int8, 1)},
		"outside constant 0, which has 4": {vector(artifact.Float32, make([]float32, 1025)...), second},
	} {
		_, err := e.Run(t.Context(), rt, inputs, exec.RunOptions{})
		wantError(t, err, want)
	}
}

func TestHugeSizesAreRefusedBeforeAllocation(t *testing.T) {
	f, n := newFixture(t), dim.Symbol(0)
	f.Symbols = []artifact.Symbol{{}}
	f.input(artifact.Uint8, n)
	f.task("nothing", num(1), f.buffer(dim.Product(n, n, n, n, n)))
	e, rt := f.load(), newRuntime(t, 1)
	try := func(n int, limit int64) error {
		_, err := e.Run(t.Context(), rt, []artifact.Tensor{vector(artifact.Uint8, make([]uint8, n)...)}, exec.RunOptions{MemoryLimit: limit})
		return err
	}
	must(t, try(2, 32))
	wantError(t, try(1<<13, 0), "overflows")
	if !errors.Is(try(2, 31), exec.ErrMemoryLimit) || !errors.Is(try(1<<10, 0), exec.ErrMemoryLimit) ||
		!errors.Is(try(1<<12, math.MaxInt64), exec.ErrMemoryLimit) {
		t.Error("the memory limit was not kept")
	}
}

func TestAMisalignedInputIsAccepted(t *testing.T) {
	x := artifact.Tensor{DType: artifact.Float32, Shape: []int64{4}, Data: make([]byte, 64)[1:17]}
	y := run(t, expPlusBias(t).load(), newRuntime(t, 1), x).Outputs[0]
	if got := artifact.Values[float32](y); !slices.Equal(got, []float32{11, 11, 11, 11}) {
		t.Errorf("got %v", got)
	}
}

// BenchmarkChain measures what a task costs when its kernel does nothing.
func BenchmarkChain(b *testing.B) {
	const tasks = 200
	for _, c := range []struct {
		name           string
		threads, tiles int
	}{{"serial", 1, 16}, {"whole", 2, 1}, {"tiled", 2, 16}} {
		b.Run(c.name, func(b *testing.B) {
			f := newFixture(b)
			f.task("nothing", num(int64(c.tiles)))
			for i := range tasks - 1 {
				f.task("nothing", num(int64(c.tiles))).After = []int{i}
			}
			e, rt := f.load(), newRuntime(b, c.threads)
			for b.Loop() {
				run(b, e, rt)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*tasks), "ns/task")
		})
	}
}

func TestACallerCanGiveTheOutputsMemory(t *testing.T) {
	f := newFixture(t)
	f.task("tally", num(4), f.output(artifact.Uint64, num(2)))
	e, rt, memory := f.load(), newRuntime(t, 1), []uint64{9, 9, 9}
	try := func(data []byte) error {
		_, err := e.Run(t.Context(), rt, nil, exec.RunOptions{Allocate: func(int64) ([]byte, error) { return data, nil }})
		return err
	}
	data := vector(artifact.Uint64, memory...).Data
	if must(t, try(data)); !slices.Equal(memory, []uint64{4, 6, 9}) {
		t.Errorf("the memory holds %v", memory)
	}
	wantError(t, try(data[:15]), "too small")
	wantError(t, try(data[1:]), "misaligned")
}
