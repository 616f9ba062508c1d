//go:build linux

package wrap_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

const closingLine = "artifactctl: 0 hits, 0 misses, 0.0 s saved\n"

func TestOutputAndStatusPassThrough(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m = m.with("PATH=" + m.home + ":/usr/bin:/bin")
	m.write("bare", "echo bare $1")
	m.write("orphan", "#!/no/interpreter")
	m.write("text", "")
	testcluster.Must(t, os.Chmod(m.home+"/text", 0o600))
	for _, c := range []struct {
		args []string
		want result
	}{
		{[]string{"--", "sh", "-c", "echo out; echo err >&2; exit 7"}, result{"out\n", "err\n" + closingLine, 7}},
		{[]string{"echo", "--json", "--", "--help", "", "--wait"}, result{"--json -- --help  --wait\n", closingLine, 0}},
		{[]string{"sh", "-c", "kill -KILL $$"}, result{"", closingLine, 137}},
		{[]string{"bare", "script"}, result{"bare script\n", closingLine, 0}},
		{[]string{m.ctl, "wrap", "sh", "-c", "exit 9"}, result{"", closingLine + closingLine, 9}},
		{[]string{"no-such"}, result{"", "artifactctl: no-such: command not found\n", 127}},
		{[]string{"./no/such"}, result{"", "artifactctl: ./no/such: command not found\n", 127}},
		{[]string{"orphan"}, result{"", "artifactctl: orphan: its interpreter was not found\n", 127}},
		{[]string{"text"}, result{"", "artifactctl: text: permission denied\n", 126}},
	} {
		equal(t, fmt.Sprint(c.args), m.run(append([]string{m.ctl, "wrap"}, c.args...)...), c.want)
	}
	equal(t, "input and other descriptors", m.run("sh", "-c", `echo in | "$0" wrap sh -c 'cat >&5' 5>&1`, m.ctl).stdout, "in\n")
}

func TestAWrongCommandLineRunsNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, flags := range []string{
		"--share x", "--share =d", "--share x=", "--share x=a --share x=b", "--wait soon", "--wait -1s", "--depends a,b",
		"--job \x1b", "--bogus", "--server ftp://127.0.0.1", "--cache-size huge",
	} {
		r := m.run(append(append([]string{m.ctl, "wrap"}, strings.Fields(flags)...), "--", "echo", "ran")...)
		if r.status != 2 || r.stdout != "" || strings.Count(r.stderr, "\n") != 1 {
			t.Errorf("%q gave %+v", flags, r)
		}
	}
	equal(t, "no command", m.run(m.ctl, "wrap", "--").status, 2)
}

// signalCounter prints each signal that it gets.
const signalCounter = `
import os, signal
read, write = os.pipe()
os.set_blocking(write, False)
signal.set_wakeup_fd(write)
for number in signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH:
    signal.signal(number, lambda *_: None)
print("ready", flush=True)
while (number := os.read(read, 1)[0]) != signal.SIGTERM:
    print(number, flush=True)
raise SystemExit(5)`

// children lists the processes that a process has started.
func children(pid int) (pids []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, path := range lists {
		list, _ := os.ReadFile(path) // a thread may have ended
		pids = append(pids, strings.Fields(string(list))...)
	}
	return pids
}

// sendOnce sends a signal, and checks that no copy of it precedes a later one through wrap.
func (j *job) sendOnce(target int, sig syscall.Signal) {
	j.t.Helper()
	before := children(j.Process.Pid)
	testcluster.Must(j.t, syscall.Kill(target, sig))
	j.expect(strconv.Itoa(int(sig)))
	testcluster.Eventually(j.t, func() error { // wrap replaces its witness as it handles a signal
		if !slices.ContainsFunc(children(j.Process.Pid), func(pid string) bool { return !slices.Contains(before, pid) }) {
			return errors.New("wrap has not handled the signal")
		}
		return nil
	})
	testcluster.Must(j.t, j.Process.Signal(syscall.SIGWINCH))
	j.expect(strconv.Itoa(int(syscall.SIGWINCH)))
}

func TestEachSignalReachesTheJobOnce(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	j := m.start(m.ctl, "wrap", python(t), "-c", signalCounter)
	j.expect("ready")
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1} {
		for _, target := range []int{j.Process.Pid, -j.Process.Pid, -j.Process.Pid, j.Process.Pid} {
			j.sendOnce(target, sig)
		}
	}
	testcluster.Must(t, j.Process.Signal(syscall.SIGTERM))
	equal(t, "the status", j.wait().ExitStatus(), 5)
}

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	need(t, "a pseudo-terminal", err)
	testcluster.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	testcluster.Must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	testcluster.Must(t, err)
	t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	return keyboard, terminal
}

func TestTheTerminalControlsTheJob(t *testing.T) {
	t.Parallel()
	keyboard, terminal := openTerminal(t)
	m := newMachine(t)
	const script = `"$0" wrap "$1" -c "import os; print(os.getppid(), input()); $2"; echo suspended; fg >/dev/null`
	command := m.command("bash", "-mc", script, m.ctl, python(t), "exec('''"+signalCounter+"''')")
	command.Stdin, command.Stderr, command.SysProcAttr.Setctty = terminal, terminal, true
	j := m.launch(command)
	press := func(keys string) {
		_, err := io.WriteString(keyboard, keys)
		testcluster.Must(t, err)
	}
	press("typed\n")
	pid, typed, _ := strings.Cut(j.next(), " ")
	equal(t, "the input", typed, "typed")
	wrap, err := strconv.Atoi(pid)
	testcluster.Must(t, err)
	j.expect("ready")
	press("\x1a")
	j.expect("suspended")
	testcluster.Must(t, syscall.Kill(wrap, syscall.SIGUSR1))
	j.expect("10") // so it runs again
	press("\x03")
	j.expect("2")
	testcluster.Must(t, syscall.Kill(wrap, syscall.SIGTERM))
	j.expect("")
	equal(t, "the status", j.wait().ExitStatus(), 5)
}

func TestWrapAndItsJobDieAlike(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		j := m.start(m.ctl, "wrap", python(t), "-c", "import signal as s; s.signal(2, s.SIG_DFL); print('ready', flush=True); s.pause()")
		j.expect("ready")
		testcluster.Must(t, j.Process.Signal(sig))
		j.expect("") // the job's output has closed
		equal(t, "the signal", j.wait().Signal(), sig)
	}
}

func TestIgnoredSignalsStayIgnored(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	r := m.run("sh", "-c", `trap '' HUP INT; "$0" wrap sh -c 'kill -HUP 0; kill -INT 0; echo alive'`, m.ctl)
	equal(t, "the result", r, result{"alive\n", closingLine, 0})
}

func TestABackgroundChildDoesNotHoldWrap(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	j := m.start(m.ctl, "wrap", "sh", "-c", "exec 3<&0; cat <&3 &")
	state, err := j.Process.Wait()
	testcluster.Must(t, err)
	equal(t, "the status", state.ExitCode(), 0)
	_, _ = io.WriteString(j.input, "still here\n")
	j.expect("still here")
	j.input.Close()
}

func TestAsPID1(t *testing.T) {
	t.Parallel()
	namespace := []string{"unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"}
	need(t, "a PID namespace", exec.Command(namespace[0], append(namespace[1:], "true")...).Run())
	m := newMachine(t)
	const script = `orphan=$(sh -c 'true & echo $!'); while [ -e /proc/$orphan ]; do sleep 0.01; done; exec "$0" -c "$1"`
	j := m.start(append(namespace, m.ctl, "wrap", "sh", "-c", script, python(t), signalCounter)...)
	j.expect("ready")
	init, err := strconv.Atoi(children(j.Process.Pid)[0])
	testcluster.Must(t, err)
	testcluster.Must(t, syscall.Kill(init, syscall.SIGTERM))
	equal(t, "the status", j.wait().ExitStatus(), 5)
}
