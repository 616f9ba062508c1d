// Package wrap_test measures the time that artifactctl wrap adds to a job that compiles nothing:
//
//	go test ./bench/wrap -bench . -benchtime 200x
//
// PYTHON names the interpreter. One that has PyTorch adds a job that only makes an optimizer; use 10x for that.
package wrap_test

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// BenchmarkAddedTime runs each job with and without wrap in turn, and reports the medians.
func BenchmarkAddedTime(b *testing.B) {
	path, err := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "-c", "import sys; print(sys.executable)").Output()
	if err != nil {
		b.Skipf("it needs Python: %v", err)
	}
	python, wrap := strings.TrimSpace(string(path)), []string{testcluster.Binary(b, "artifactctl"), "wrap"}
	env := []string{"HOME=" + b.TempDir(), "PATH=" + os.Getenv("PATH")}
	run := func(args []string) (wall, cpu time.Duration, err error) {
		command, began := exec.Command(args[0], args[1:]...), time.Now()
		command.Env = env
		err = command.Run()
		return time.Since(began), command.ProcessState.UserTime() + command.ProcessState.SystemTime(), err
	}
	for _, job := range []struct {
		name string
		args []string
	}{
		{"true", []string{"true"}},
		{"python", []string{python, "-c", "pass"}},
		{"optimizer", []string{python, "-c", "import torch; torch.optim.SGD([torch.ones(1)]).step()"}},
	} {
		b.Run(job.name, func(b *testing.B) {
			commands := map[string][]string{"plain": job.args, "wrapped": slices.Concat(wrap, job.args)}
			if _, _, err := run(commands["wrapped"]); err != nil { // which also fills the caches
				b.Skipf("the job does not run here: %v", err)
			}
			times := map[string][]time.Duration{}
			for b.Loop() {
				for name, args := range commands {
					wall, cpu, err := run(args)
					testcluster.Must(b, err)
					times[name], times[name+"-cpu"] = append(times[name], wall), append(times[name+"-cpu"], cpu)
				}
			}
			median := func(name string) float64 {
				return slices.Sorted(slices.Values(times[name]))[len(times[name])/2].Seconds() * 1000
			}
			b.ReportMetric(median("plain"), "plain-ms")
			b.ReportMetric(median("wrapped")-median("plain"), "added-ms")
			b.ReportMetric(median("wrapped-cpu")-median("plain-cpu"), "added-cpu-ms")
			b.ReportMetric(median("wrapped")/median("plain"), "ratio")
			b.ReportMetric(0, "ns/op")
		})
	}
}
