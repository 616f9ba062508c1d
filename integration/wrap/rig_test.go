//go:build linux

// Package wrap_test runs real commands under artifactctl wrap.
// The tests under the build tag "clients" need the programs that `.ci/clients install` brings.
package wrap_test

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// A machine has a home folder of its own, in which its commands run.
type machine struct {
	t    *testing.T
	home string
	ctl  string
	env  []string
}

func newMachine(t *testing.T, env ...string) *machine {
	home := t.TempDir()
	own := []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "TMPDIR=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	return &machine{t, home, testcluster.Binary(t, "artifactctl"), append(own, env...)}
}

func (m *machine) with(env ...string) *machine {
	return &machine{m.t, m.home, m.ctl, slices.Concat(m.env, env)}
}

func (m *machine) write(name, content string) {
	m.t.Helper()
	path := filepath.Join(m.home, name)
	testcluster.Must(m.t, os.MkdirAll(filepath.Dir(path), 0o700))
	// A program that this process had open for writing during another test's fork could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testcluster.Must(m.t, os.WriteFile(path, []byte(content), 0o700))
}

// command returns a command in a session of its own, which ends with the test.
func (m *machine) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(m.t.Context(), 3*testcluster.Patience)
	m.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir, command.Env, command.WaitDelay = m.home, m.env, time.Second
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	return command
}

type result struct {
	stdout, stderr string
	status         int
}

func (m *machine) run(args ...string) result {
	var stdout, stderr strings.Builder
	command := m.command(args...)
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		m.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// wrap runs a job that must succeed.
func (m *machine) wrap(args ...string) result {
	m.t.Helper()
	r := m.run(append([]string{m.ctl, "--json", "wrap"}, args...)...)
	if r.status != 0 {
		m.t.Fatalf("%q: %+v", args, r)
	}
	return r
}

type counts struct{ Hits, Misses int }

// counts reads the closing line.
func (r result) counts(t *testing.T) (c counts) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(r.stderr), "\n")
	testcluster.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &c))
	return c
}

func (r result) warnings() int { return strings.Count(r.stderr, "warning:") }

// A job is a running command whose output is read line by line.
type job struct {
	*exec.Cmd
	t     *testing.T
	input io.WriteCloser
	lines *bufio.Reader
}

func (m *machine) start(args ...string) *job { return m.launch(m.command(args...)) }

func (m *machine) launch(command *exec.Cmd) *job {
	input, _ := command.StdinPipe() // nil if it has one already
	output, _ := command.StdoutPipe()
	testcluster.Must(m.t, command.Start())
	return &job{command, m.t, input, bufio.NewReader(output)}
}

func (j *job) next() string {
	line, _ := j.lines.ReadString('\n')
	return strings.TrimSpace(line)
}

func (j *job) expect(want string) {
	j.t.Helper()
	if got := j.next(); got != want {
		j.t.Fatalf("the job printed %q, want %q", got, want)
	}
}

func (j *job) wait() syscall.WaitStatus {
	_ = j.Wait() // the status says it
	return j.ProcessState.Sys().(syscall.WaitStatus)
}

func need(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("it needs %s: %v", what, err)
	} else if err != nil {
		t.Skipf("it needs %s: %v", what, err)
	}
}

// python returns the path of an interpreter itself, and not of a version manager's script.
func python(t *testing.T) string {
	path, err := exec.Command("python3", "-c", "import sys; print(sys.executable)").Output()
	need(t, "Python", err)
	return strings.TrimSpace(string(path))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
