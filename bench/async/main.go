// Async measures what a task costs on our runtime and on LLVM's, for one object
// file lowered from MLIR. Run it from the repository root: go run ./bench/async
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	osexec "os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/bundle/bundletest"
)

const (
	tasks       = 100_000
	rounds      = 7
	llvmRuntime = "/usr/lib/llvm-19/lib/libmlir_async_runtime.so.19.1"
	manifest    = `{"format": 1, "outputs": [{"name": "count", "dtype": "int64", "shape": []}], "variants": [{
		"libraries": ["programs.o"], "tasks": [{"entry": %q, "convention": "mlir", "writes": ["count"], "dims": [%d]}]}]}`
)

type sample struct {
	count     int64
	cpu, wall time.Duration
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "bench-async-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	object, driver := filepath.Join(dir, "programs.o"), filepath.Join(dir, "driver")
	for _, command := range [][]string{
		{"examples/mlir-async/lower.sh", "bench/async/programs/programs.mlir", object},
		{"clang-19", "-O2", "-rdynamic", "bench/async/programs/driver.c", object, llvmRuntime, "-Wl,-rpath," + filepath.Dir(llvmRuntime), "-o", driver},
	} {
		if out, err := osexec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command[0], err, out)
		}
	}
	// LLVM's pool has a thread for each CPU, and so the same number as this.
	rt := exec.NewRuntime(runtime.NumCPU())
	defer rt.Close()
	fmt.Printf("ns per task, median of %d rounds of %d tasks, %d threads\n", rounds, tasks, runtime.NumCPU())
	fmt.Printf("%-14s %9s %9s %6s %10s %10s %6s\n", "", "our CPU", "LLVM CPU", "ratio", "our wall", "LLVM wall", "ratio")
	for _, function := range []string{"fan_out", "chain", "parallel_loop"} {
		if err := compare(ctx, rt, dir, driver, function); err != nil {
			return fmt.Errorf("%s: %w", function, err)
		}
	}
	return nil
}

func compare(ctx context.Context, rt *exec.Runtime, dir, driver, function string) error {
	e, err := load(ctx, dir, function)
	if err != nil {
		return err
	}
	defer e.Close()
	ours, theirs := make([]sample, rounds), make([]sample, rounds)
	for i := range rounds {
		for range 2 { // the first warms up, as in the driver
			if ours[i], err = measure(ctx, rt, e); err != nil {
				return err
			}
		}
		out, err := osexec.Command(driver, "_mlir_ciface_"+function, strconv.Itoa(tasks)).Output()
		if err == nil {
			_, err = fmt.Sscan(string(out), &theirs[i].count, &theirs[i].cpu, &theirs[i].wall)
		}
		if err != nil || ours[i].count != tasks || theirs[i].count != tasks {
			return errors.Join(fmt.Errorf("we counted %d tasks and LLVM %d", ours[i].count, theirs[i].count), err)
		}
	}
	cpu, wall := func(s sample) time.Duration { return s.cpu }, func(s sample) time.Duration { return s.wall }
	a, b, c, d := perTask(ours, cpu), perTask(theirs, cpu), perTask(ours, wall), perTask(theirs, wall)
	fmt.Printf("%-14s %9.0f %9.0f %6.2f %10.0f %10.0f %6.2f\n", function, a, b, a/b, c, d, c/d)
	return nil
}

func perTask(samples []sample, field func(sample) time.Duration) float64 {
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(field(a), field(b)) })
	return float64(field(samples[len(samples)/2])) / tasks
}

func measure(ctx context.Context, rt *exec.Runtime, e *exec.Executable) (sample, error) {
	cpu, wall := cpuTime(), time.Now()
	result, err := e.Run(ctx, rt, nil, exec.RunOptions{})
	if err != nil {
		return sample{}, err
	}
	return sample{artifact.Values[int64](result.Outputs[0])[0], cpuTime() - cpu, time.Since(wall)}, nil
}

func cpuTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t); err != nil {
		panic(err)
	}
	return time.Duration(t.Nano())
}

// load goes through a bundle, so that the allocator map's cost is counted.
func load(ctx context.Context, dir, function string) (*exec.Executable, error) {
	if err := os.WriteFile(filepath.Join(dir, "bundle.json"), fmt.Appendf(nil, manifest, function, tasks), 0o600); err != nil {
		return nil, err
	}
	p, open, err := bundletest.Unpack(ctx, dir, dir)
	if err != nil {
		return nil, err
	}
	return exec.Load(&p.Entries[0], open)
}
