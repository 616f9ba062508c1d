package exec_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/artifact/dim"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/testing/property"
)

// Some constants are held back until every task before them has run, so a run that
// waited for all of them would never end.
func TestTasksRunAsTheirConstantsArriveAndGiveTheSameResult(t *testing.T) {
	property.Check(t, func(r *rapid.T) {
		const length = 64
		f, n := newFixture(t), num(length)
		flags, first := f.input(artifact.Int32, num(2)), f.input(artifact.Uint32, n)
		values, writers := []artifact.Operand{first}, [][]int{nil}
		heldUntil := map[artifact.Blob]int32{}
		for layer := range rapid.Int32Range(1, 8).Draw(r, "layers") {
			weights := f.constant(bytes.Repeat([]byte{byte(layer)}, 4*length))
			if rapid.Bool().Draw(r, "held") {
				heldUntil[f.entry.Constants[layer]] = layer
			}
			from, to := rapid.IntRange(0, int(layer)).Draw(r, "from"), f.output(artifact.Uint32, n)
			mix := f.task("mix", n, weights, values[from], to)
			mix.Dims, mix.After = []dim.Expr{n, num(int64(layer))}, writers[from]
			values, writers = append(values, to), append(writers, []int{len(f.Tasks) - 1})
			count := f.task("meet", num(1), flags)
			count.Dims, count.After = []dim.Expr{{}}, writers[layer+1]
		}
		counter := vector[int32](artifact.Int32, 0, 0)
		inputs := []artifact.Tensor{counter, vector(artifact.Uint32, slices.Repeat([]uint32{3, 5}, length/2)...)}
		e, err := exec.Stream(f.seal(), func(blob artifact.Blob) (*os.File, error) {
			for atomic.LoadInt32(&artifact.Values[int32](counter)[0]) < heldUntil[blob] {
				time.Sleep(50 * time.Microsecond)
			}
			return f.open(blob)
		})
		must(r, err)
		defer e.Close()
		rt := newRuntime(t, rapid.IntRange(1, 3).Draw(r, "threads"))
		got := run(t, e, rt, inputs...).Outputs
		if counted := artifact.Values[int32](counter)[0]; int(counted) != len(got) {
			r.Fatalf("%d tasks were launched %d times", len(got), counted)
		}
		for i, want := range run(t, f.load(), rt, inputs...).Outputs {
			if !bytes.Equal(got[i].Data, want.Data) {
				r.Fatalf("output %d differs", i)
			}
		}
	})
}

func TestARunWhoseConstantDoesNotArriveFailsAndALaterOneTriesAgain(t *testing.T) {
	f, rt, x := expPlusBias(t), newRuntime(t, 2), vector[float32](artifact.Float32, 0)
	arrivals, broken := make(chan error), errors.New("broken")
	e, err := exec.Stream(f.seal(), func(blob artifact.Blob) (*os.File, error) {
		if blob == f.entry.Constants[0] {
			if err := <-arrivals; err != nil {
				return nil, err
			}
		}
		return f.open(blob)
	})
	must(t, err)
	defer e.Close()
	try := func(ctx context.Context) (*exec.Result, error) {
		return e.Run(ctx, rt, []artifact.Tensor{x}, exec.RunOptions{})
	}

	hasty, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := try(hasty); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a run that gave up returned %v", err)
	}
	failed := make(chan error)
	go func() {
		_, err := try(t.Context())
		failed <- err
	}()
	for err == nil {
		select {
		case arrivals <- broken:
		case err = <-failed:
		}
	}
	if !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	close(arrivals)
	if got := artifact.Values[float32](run(t, e, rt, x).Outputs[0])[0]; got != 11 {
		t.Errorf("got %v", got)
	}
}

func TestAFaultAfterAWaitForAConstantNamesItsTask(t *testing.T) {
	f, counter := newFixture(t), vector[int32](artifact.Int32, 0, 0)
	f.task("meet", num(1), f.input(artifact.Int32, num(2))).Dims = []dim.Expr{{}}
	f.task("return_input", num(1), f.constant(vector[int32](artifact.Int32, 7).Data), f.output(artifact.Int32, num(1)))
	e, err := exec.Stream(f.seal(), func(blob artifact.Blob) (*os.File, error) {
		for blob == f.entry.Constants[0] && atomic.LoadInt32(&artifact.Values[int32](counter)[0]) == 0 {
			time.Sleep(50 * time.Microsecond)
		}
		return f.open(blob)
	})
	must(t, err)
	defer e.Close()
	_, err = e.Run(t.Context(), newRuntime(t, 1), []artifact.Tensor{counter}, exec.RunOptions{})
	wantError(t, err, `task "return_input": it returned 7`)
}
