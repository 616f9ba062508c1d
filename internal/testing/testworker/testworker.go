// Package testworker runs the real artifactctl as one machine of a fleet, for
// tests and benchmarks.
package testworker

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// NoCC is the variable that takes a worker's C compiler away.
const NoCC = "CC=/no/such/compiler"

// A Worker has its own cache, which starts empty.
type Worker struct {
	t   testing.TB
	env []string
}

// New returns a worker of the given servers, or with "" of its own embedded store.
func New(t testing.TB, servers string, env ...string) *Worker {
	own := []string{"ARTIFACT_SERVER=" + servers, "ARTIFACT_TOKEN=", "ARTIFACT_DATA=" + t.TempDir(), "ARTIFACT_CACHE=" + t.TempDir()}
	return &Worker{t, slices.Concat(os.Environ(), own, env)}
}

// A Process is one artifactctl command.
type Process struct {
	*exec.Cmd
	t      testing.TB
	stdout bytes.Buffer
	log    string // a file, so that it can be read while the process runs
}

// Start starts a command, which ends with the test at the latest.
func (w *Worker) Start(args ...string) *Process {
	w.t.Helper()
	p := &Process{t: w.t, log: filepath.Join(w.t.TempDir(), "stderr")}
	log, err := os.Create(p.log)
	testcluster.Must(w.t, err)
	defer log.Close()
	p.Cmd = exec.CommandContext(w.t.Context(), testcluster.Binary(w.t, "artifactctl"), args...)
	p.Env, p.Stdout, p.Stderr, p.SysProcAttr = w.env, &p.stdout, log, testcluster.DieWithParent()
	testcluster.Must(w.t, p.Start())
	w.t.Cleanup(func() { p.Status() })
	return p
}

// Do runs a command that must succeed, and returns its standard output.
func (w *Worker) Do(args ...string) string {
	w.t.Helper()
	return w.Start(args...).Expect(0, "")
}

// Log returns the standard error so far.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

// Status waits for the exit status.
func (p *Process) Status() int {
	if p.ProcessState == nil {
		_ = p.Wait() // the status tells
	}
	return p.ProcessState.ExitCode()
}

// Expect requires an exit status and a text on standard error, and returns the standard output.
func (p *Process) Expect(status int, text string) string {
	p.t.Helper()
	if p.Status() != status || !strings.Contains(p.Log(), text) {
		p.t.Fatalf("%q ended with status %d, want %d and %q:\n%s%s", p.Args[1:], p.Status(), status, text, &p.stdout, p.Log())
	}
	return p.stdout.String()
}

// A Report is what run --json prints.
type Report struct {
	Source     string
	Compiles   int
	ArenaBytes int64   `json:"arena_bytes"`
	MinMS      float64 `json:"min_ms"`
	MedianMS   float64 `json:"median_ms"`
	Outputs    []struct{ File string }
}

// StartRun starts run --json with these inputs and other arguments.
func (w *Worker) StartRun(inputs []artifact.Tensor, args ...string) *Process {
	w.t.Helper()
	dir := w.t.TempDir()
	args = append([]string{"run", "--json", "--output", dir}, args...)
	for _, input := range inputs {
		f, err := os.CreateTemp(dir, "*.npy")
		testcluster.Must(w.t, err)
		testcluster.Must(w.t, npy.Encode(f, input))
		testcluster.Must(w.t, f.Close())
		args = append(args, "--input", f.Name())
	}
	return w.Start(args...)
}

// Report waits for a run that must succeed.
func (p *Process) Report() (r Report) {
	p.t.Helper()
	testcluster.Must(p.t, json.Unmarshal([]byte(p.Expect(0, "")), &r))
	return r
}

// Outputs waits for a run that must succeed, and reads the files that it wrote.
func (p *Process) Outputs() (outputs []artifact.Tensor) {
	p.t.Helper()
	for _, output := range p.Report().Outputs {
		outputs = append(outputs, ReadTensor(p.t, output.File))
	}
	return outputs
}

// ReadTensor reads a .npy file.
func ReadTensor(t testing.TB, path string) artifact.Tensor {
	t.Helper()
	data, err := os.ReadFile(path)
	testcluster.Must(t, err)
	tensor, err := npy.Decode(data)
	testcluster.Must(t, err)
	return tensor
}
