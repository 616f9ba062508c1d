package wrap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// Exit statuses, as a shell gives them.
const (
	exitCannotRun = 126
	exitNotFound  = 127
	exitSignal    = 128 // plus the signal's number
)

// An Exit is the way in which a job ended.
type Exit struct {
	Status int
	signal syscall.Signal
}

func killedBy(sig syscall.Signal) Exit { return Exit{exitSignal + int(sig), sig} }

// Now ends this process in the same way.
func (e Exit) Now() {
	// A shell stops its script or loop on Ctrl-C only if the command died of the signal.
	if e.signal == syscall.SIGINT && os.Getpid() != 1 {
		signal.Reset(e.signal)
		_ = syscall.Kill(os.Getpid(), e.signal)
		time.Sleep(time.Second) // another thread may be the one to get it
	}
	os.Exit(e.Status)
}

// findProgram looks a command up as a shell does: one that is not executable is found too, as a last choice.
func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) {
		return path, nil
	}
	if strings.Contains(name, "/") {
		return "", err
	}
	search, isSet := os.LookupEnv("PATH")
	if !isSet {
		search = "/usr/local/bin:/usr/bin:/bin"
	}
	for _, dir := range filepath.SplitList(search) {
		if path := filepath.Join(dir, name); name != "" && disk.Exists(path) {
			return exec.LookPath(path)
		}
	}
	return "", exec.ErrNotFound
}

func cannotRun(name string, err error) (Exit, error) {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return Exit{Status: exitNotFound}, fmt.Errorf("%s: command not found", name)
	}
	for errors.Unwrap(err) != nil { // the wrappers repeat the name
		err = errors.Unwrap(err)
	}
	return Exit{Status: exitCannotRun}, fmt.Errorf("%s: %w", name, err)
}

// A process is the job's first process. It stays in wrap's process group, so that
// terminals, pipelines and job control treat it as they would without wrap.
type process struct {
	program     string
	args        []string
	started     func(pid int) // may be nil
	stopping    func()        // called before the process is passed a request to stop; may be nil
	reapOrphans bool
}

// run starts the process, and forwards signals to it until it ends.
func (p *process) run(signals signals) (Exit, error) {
	runtime.LockOSThread() // the parent that dieWithParent watches is a thread
	defer runtime.UnlockOSThread()
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	defer signal.Stop(children)
	witness := startWitness()
	defer witness.stop()

	early := len(signals) // the process cannot have got these, even if the witness has
	pid, err := p.start()
	if errors.Is(err, fs.ErrNotExist) && disk.Exists(p.program) {
		return Exit{Status: exitNotFound}, fmt.Errorf("%s: its interpreter was not found", p.args[0])
	} else if err != nil {
		return cannotRun(p.args[0], err)
	}
	for range early {
		_ = syscall.Kill(pid, p.noticed(<-signals))
	}
	signals.catchIgnored()
	releaseStreams()
	if p.started != nil {
		p.started(pid)
	}
	for {
		select {
		case caught := <-signals:
			sig := p.noticed(caught)
			if group, _ := syscall.Getpgid(pid); !witness.got(sig) || group != syscall.Getpgrp() {
				_ = syscall.Kill(pid, sig)
			}
		case <-children:
			if exit, ended := p.reap(pid, witness); ended {
				for range len(signals) { // one to the whole group may have ended the job first
					p.noticed(<-signals)
				}
				return exit, nil
			}
		}
	}
}

func (p *process) noticed(sig os.Signal) syscall.Signal {
	if asksToStop(sig) && p.stopping != nil {
		p.stopping()
	}
	return sig.(syscall.Signal)
}

func (p *process) start() (pid int, err error) {
	attributes := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: dieWithParent()}
	pid, err = syscall.ForkExec(p.program, p.args, attributes)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line
		return syscall.ForkExec("/bin/sh", append([]string{"sh", p.program}, p.args[1:]...), attributes)
	}
	return pid, err
}

// reap collects the children that have ended, and reports whether the job is among them.
func (p *process) reap(job int, witness *witness) (Exit, bool) {
	witness.poll()
	wanted := job
	if p.reapOrphans {
		wanted = -1
	}
	for {
		pid, status := wait(wanted, syscall.WNOHANG)
		switch {
		case pid <= 0:
			return Exit{}, false
		case pid == witness.pid:
			witness.ended(status)
		case pid == job && status.Signaled():
			return killedBy(status.Signal()), true
		case pid == job:
			return Exit{Status: status.ExitStatus()}, true
		}
	}
}

func wait(wanted, options int) (pid int, status syscall.WaitStatus) {
	for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
		pid, err = syscall.Wait4(wanted, &status, options, nil)
	}
	return pid, status
}

// releaseStreams lets go of standard input and output, so that the other end of a pipe notices when the job closes it.
func releaseStreams() {
	if null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0); err == nil {
		_ = unix.Dup2(int(null.Fd()), syscall.Stdin)
		_ = unix.Dup2(int(null.Fd()), syscall.Stdout)
		null.Close()
	}
}
