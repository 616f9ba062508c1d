package wrap

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// forwarded lists the signals that wrap passes on. Those that suspend a process keep their default, for job control.
func forwarded() []os.Signal {
	return []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGTERM, syscall.SIGCONT, syscall.SIGWINCH,
	}
}

// isFatal reports whether a forwarded signal ends a process that has no handler for it.
func isFatal(sig os.Signal) bool { return sig != syscall.SIGCONT && sig != syscall.SIGWINCH }

func asksToStop(sig os.Signal) bool {
	return sig == syscall.SIGTERM || sig == syscall.SIGINT || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
}

// signals receives the forwarded signals.
type signals chan os.Signal

// catchSignals leaves out HUP and INT if they are ignored, as under nohup, since the job must inherit that.
// Go's runtime has replaced the handlers of the others already.
func catchSignals() signals {
	s := make(signals, 32)
	for _, sig := range forwarded() {
		if !signal.Ignored(sig) {
			signal.Notify(s, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr must not change the exit status
	return s
}

// catchIgnored catches the others too, once the job has started. It may set handlers for them.
func (s signals) catchIgnored() { signal.Notify(s, forwarded()...) }

// interruptibly runs a step before or after the job. A fatal signal cancels the step, and is returned.
func (s signals) interruptibly(step func(context.Context)) syscall.Signal {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		step(ctx)
	}()
	for {
		select {
		case <-done:
			return 0
		case sig := <-s:
			if isFatal(sig) {
				cancel()
				<-done
				return sig.(syscall.Signal)
			}
		}
	}
}
