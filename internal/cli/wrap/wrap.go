// Package wrap runs a command with its compilers pointed at the store. See docs/reference/wrap.md.
//
// The job's processes reach wrap through a loopback port, which they find in their environment.
// Nothing that goes wrong here may fail the job: it costs one warning.
package wrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/worker/folders"
)

// Config describes a job.
type Config struct {
	Command []string
	Shares  []folders.Folder // restored before the command starts
	Job     string
	Depends []string
	Wait    time.Duration // for other workers' builds of a folder
	Cache   string        // this machine's cache folder, or "" if there is none

	// WithSession opens the store, calls use, and closes the store.
	WithSession func(use func(*ctl.Session) error) error
	// IsFatal picks the errors of WithSession for which the command must not run.
	IsFatal func(error) bool

	Stderr io.Writer
	JSON   bool // print the closing line as JSON
}

// Run runs a job, and returns how the calling process must end. It takes over
// the process's signals, environment and standard streams.
func Run(config Config) (Exit, error) {
	signals := catchSignals()
	if os.Getpid() == 1 {
		return runAsInit(signals)
	}
	program, err := findProgram(config.Command[0])
	if err != nil {
		return cannotRun(config.Command[0], err)
	}
	summary := newSummary(config.Stderr)
	var services *services
	interrupt := signals.interruptibly(func(ctx context.Context) {
		services, err = startServices(ctx, config, summary)
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		if !errors.Is(err, errNoAnswer) && config.IsFatal(err) {
			return Exit{}, err
		}
		summary.warn(storeTopic, fmt.Sprintf("the job runs without the store: %v", err))
	}

	exit := killedBy(interrupt)
	if interrupt == 0 {
		job := process{program: program, args: config.Command}
		if services != nil {
			job.started, job.stopping = services.shares.JobStarted, services.shares.JobStopping
		}
		exit, err = job.run(signals)
	} else {
		err = nil
	}
	if services != nil {
		signals.interruptibly(func(ctx context.Context) { services.close(ctx, exit == Exit{}) })
	}
	if err == nil {
		summary.print(config.JSON)
	}
	return exit, err
}

// runAsInit runs wrap again as a child, and reaps orphans meanwhile. One process cannot do both,
// since waiting for any child would take the exit status of the programs that wrap itself runs.
func runAsInit(signals signals) (Exit, error) {
	self, err := executable()
	if err != nil {
		return cannotRun(os.Args[0], err)
	}
	return (&process{program: self, args: os.Args, reapOrphans: true}).run(signals)
}
