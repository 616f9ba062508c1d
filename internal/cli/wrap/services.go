package wrap

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/worker/folders"
)

const (
	// storeTimeout is how long the job waits for a store or a disk that makes no progress.
	storeTimeout = 5 * time.Second
	// closeTimeout bounds each step of closing that only tidies up.
	closeTimeout = 2 * time.Second
)

var errNoAnswer = errors.New("the folder of the store or of the cache does not answer")

// A store is a cluster's client or the embedded store.
type store interface {
	folders.Store
	Report(context.Context, artifact.Tally) error
}

// services is what wrap does for the job while it runs.
type services struct {
	store   store
	summary *summary
	shares  shares
	port    *port
	changes environment // to the job's environment
	reports sync.WaitGroup

	closing chan struct{} // ends the session
	closed  chan error
}

// startServices opens the store, restores the shared folders and sets the job's environment.
func startServices(ctx context.Context, config Config, summary *summary) (*services, error) {
	forgetOuterWrap()
	s := &services{summary: summary, changes: environment{}, closing: make(chan struct{}), closed: make(chan error, 1)}
	// A lock or a network disk may block for ever, and cannot be cancelled.
	ready := make(chan struct{})
	go func() {
		s.closed <- config.WithSession(func(session *ctl.Session) error {
			if err := s.prepare(config, session); err != nil {
				return err
			}
			close(ready)
			<-s.closing
			return nil
		})
	}()
	select {
	case <-ready:
	case err := <-s.closed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(storeTimeout):
		return nil, errNoAnswer
	}
	s.shares.addListed(ctx, config.Shares, config.Command)
	s.changes.apply()
	return s, nil
}

func (s *services) prepare(config Config, session *ctl.Session) (err error) {
	s.store = session.Store.(store)
	private, pythonPath, err := unpackPython(config.Cache)
	if err != nil {
		s.summary.warn(cacheTopic, err.Error())
	}
	if private == "" {
		private = session.Cache.Dir("wrap")
	}
	s.shares.summary = s.summary
	s.shares.Sharer = folders.New(folders.Config{
		Store: s.store, Keys: session.Keys, Job: config.Job, Depends: config.Depends, Wait: config.Wait, StateDir: filepath.Join(private, "folders"),
		ScopeKey: session.ScopeKey(), Warn: s.summary.warn, Report: s.report, Log: slog.New(logHandler{printer: s.summary.printer}),
	})
	if s.port, err = openPort(s); err != nil {
		return err
	}
	s.changes[urlVariable], s.changes[tokenVariable], s.changes[keyVariable] = s.port.url, s.port.token, session.OutputKey()
	s.changes.pointPython(pythonPath)
	if session.Keys.Checks() { // ccache, sccache and Go check no signature
		s.port.builds.disabled.Store(true) // an outer wrap may have set GOCACHEPROG
	} else {
		s.changes.pointCompilers(s.port, session.ScopeKey() != "")
	}
	return nil
}

// report counts the folders' look-ups, here and in the store's metrics.
func (s *services) report(tally artifact.Tally) {
	s.summary.count(tally)
	s.reports.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = s.store.Report(ctx, tally) // a lost count is not worth a warning
	})
}

func (s *services) close(ctx context.Context, succeeded bool) {
	s.port.close(ctx)
	s.shares.Close(ctx, succeeded)
	s.reports.Wait()
	close(s.closing)
	select {
	case <-s.closed:
	case <-time.After(closeTimeout):
	}
}

// executable returns the path of this program, even where /proc is missing.
func executable() (string, error) {
	if path, err := os.Executable(); err == nil {
		return path, nil
	}
	path, err := findProgram(os.Args[0])
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
