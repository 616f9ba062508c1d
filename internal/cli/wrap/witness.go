package wrap

import (
	"os"
	"syscall"
	"time"
)

// A witness tells whether a signal was sent to wrap alone or to its whole process group, as Ctrl-C
// is. In the second case the job has the signal already, and must not get it twice.
//
// A signal does not say which it was. So the witness is an idle cat in the same group, which
// dies of what the group gets. If there is no cat, as while it is being replaced, a signal is forwarded.
type witness struct {
	pid   int // 0 if there is none
	input *os.File

	killedBy syscall.Signal // the one before it
	killedAt time.Time
}

func startWitness() *witness {
	w := new(witness)
	w.start()
	return w
}

func (w *witness) start() {
	w.pid = 0
	output, input, err := os.Pipe()
	if err != nil {
		return
	}
	defer output.Close()
	attributes := &syscall.ProcAttr{Dir: "/", Files: []uintptr{output.Fd(), output.Fd(), output.Fd()}} // it writes nothing
	if w.pid, err = syscall.ForkExec("/bin/cat", []string{"cat"}, attributes); err != nil {
		input.Close()
	}
	w.input = input
}

// got reports whether the witness was sent a signal that wrap has just caught.
func (w *witness) got(sig syscall.Signal) bool {
	if !isFatal(sig) {
		return false
	}
	// The end of its input makes it exit, unless a pending signal kills it first.
	if !w.justGot(sig) {
		w.ended(w.stop())
	}
	got := w.justGot(sig)
	if got {
		w.killedBy = 0
	}
	if w.pid == 0 {
		w.start()
	}
	return got
}

func (w *witness) justGot(sig syscall.Signal) bool {
	return w.killedBy == sig && time.Since(w.killedAt) < time.Second
}

// poll notices a witness that has died.
func (w *witness) poll() {
	if w.pid == 0 {
		return
	}
	if pid, status := wait(w.pid, syscall.WNOHANG); pid == w.pid {
		w.ended(status)
	}
}

// ended records how the witness ended. The next signal brings a new one.
func (w *witness) ended(status syscall.WaitStatus) {
	w.input.Close()
	w.pid = 0
	if status.Signaled() {
		w.killedBy, w.killedAt = status.Signal(), time.Now()
	}
}

func (w *witness) stop() (status syscall.WaitStatus) {
	if w.pid != 0 {
		w.input.Close()
		_ = syscall.Kill(w.pid, syscall.SIGCONT) // in case it is suspended
		_, status = wait(w.pid, 0)
	}
	return status
}
