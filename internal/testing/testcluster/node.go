package testcluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
)

// A Node is one artifactd. Its fields may be changed while it is stopped.
type Node struct {
	ID, Dir, Address string
	Advertise        string // where other nodes reach it
	Flags, Env       []string
	// Wrapper, if set, is a command that runs the node, such as a shell that sets a limit.
	Wrapper []string

	t       testing.TB
	binary  string
	logPath string
	command *exec.Cmd
	exited  chan struct{}
}

// URL returns the node's address as clients write it.
func (n *Node) URL() string { return "http://" + n.Address }

// Client returns a client of this node alone.
func (n *Node) Client(options ...client.Option) *client.Client {
	return newClient(n.t, n.URL(), options)
}

// Start starts the process, and does not wait for it to be ready.
func (n *Node) Start() {
	n.t.Helper()
	log, err := os.OpenFile(n.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(n.t, err)
	defer log.Close()
	args := slices.Concat(n.Wrapper, []string{n.binary, "--id", n.ID, "--data", n.Dir, "--listen", n.Address, "--advertise", n.Advertise}, n.Flags)
	command, exited := exec.Command(args[0], args[1:]...), make(chan struct{})
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "ARTIFACTD_") })
	command.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0 exitcode=0"}, n.Env)
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, DieWithParent()
	Must(n.t, command.Start())
	n.command, n.exited = command, exited
	go func() {
		_ = command.Wait() // Wait reports the status
		close(exited)
	}()
}

// Offline runs a command of artifactd, such as "rebuild", on the stopped node's folder.
func (n *Node) Offline(command string) (output string, err error) {
	raw, err := exec.Command(n.binary, command, "--data", n.Dir).CombinedOutput()
	return string(raw), err
}

// Running reports whether the process is alive.
func (n *Node) Running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.command != nil
	}
}

// PID returns the process's ID.
func (n *Node) PID() int { return n.command.Process.Pid }

// Ready returns nil if /readyz says so.
func (n *Node) Ready() error {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get(n.URL() + "/readyz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return errors.New(strings.TrimSpace(string(body)))
	}
	return nil
}

// WaitReady waits for /readyz.
func (n *Node) WaitReady() {
	n.t.Helper()
	Eventually(n.t, func() error {
		if !n.Running() {
			n.t.Fatalf("node %s has exited", n.ID)
		}
		return n.Ready()
	})
}

// Signal sends the process a signal, such as SIGSTOP or SIGCONT, if it is running.
func (n *Node) Signal(signal syscall.Signal) {
	if n.Running() {
		_ = n.command.Process.Signal(signal) // it may have just exited
	}
	// A process stops some time after the signal is sent, and may answer until then.
	for deadline := time.Now().Add(Patience); signal == syscall.SIGSTOP && n.Running() && !n.stopped(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Errorf("node %s did not stop", n.ID)
			return
		}
	}
}

// stopped reports whether all the process's threads are suspended, as far as /proc tells.
func (n *Node) stopped() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", n.PID()))
	return !slices.ContainsFunc(threads, func(path string) bool {
		status, err := os.ReadFile(path)
		return err == nil && !strings.Contains(string(status), "State:\tT")
	})
}

// Wait waits for the process to end, and returns its exit status, or -1 after a signal.
func (n *Node) Wait() int {
	n.t.Helper()
	select {
	case <-n.exited:
	case <-time.After(Patience):
		n.Signal(syscall.SIGQUIT) // puts its goroutines in the log
		<-n.exited
		n.t.Fatalf("node %s did not exit", n.ID)
	}
	return n.command.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL.
func (n *Node) Kill() {
	if n.Running() {
		n.Signal(syscall.SIGKILL)
		<-n.exited
	}
}

// Stop ends the process with SIGTERM, and fails the test unless it exits cleanly.
func (n *Node) Stop() {
	n.t.Helper()
	n.Signal(syscall.SIGTERM)
	if status := n.Wait(); status != 0 {
		n.t.Errorf("node %s exited with status %d", n.ID, status)
	}
}

// Log returns all that the node has printed.
func (n *Node) Log() string {
	text, _ := os.ReadFile(n.logPath) // none before its first start
	return string(text)
}

// WaitLog waits for the node to print text.
func (n *Node) WaitLog(text string) {
	n.t.Helper()
	Eventually(n.t, func() error {
		if !strings.Contains(n.Log(), text) {
			return fmt.Errorf("node %s has not printed %q", n.ID, text)
		}
		return nil
	})
}

// libraryRace is a report of the one race that is known in hashicorp/raft 1.7.2:
// when a peer's address changes, its ID is overwritten with the same ID while it is read.
var libraryRace = regexp.MustCompile(`DATA RACE\n(?:(?:.+\n)+\n)?(?:Previous w|W)rite at .*\n.*raft\.\(\*Raft\)\.startStopReplication\(\)`)

func (n *Node) cleanUp() {
	n.Kill()
	log := libraryRace.ReplaceAllString(n.Log(), "")
	for _, sign := range []string{"DATA RACE", "panic: ", "panic serving", "fatal error: "} {
		if at := strings.Index(log, sign); at >= 0 {
			n.t.Errorf("node %s: %.4000s", n.ID, log[at:])
		}
	}
	if n.t.Failed() {
		n.t.Logf("the end of the log of node %s:\n%s", n.ID, log[max(len(log)-4000, 0):])
	}
}
