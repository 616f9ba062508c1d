// Package remote serves run --remote: it hydrates codes from this node's replica
// and executes them in confined child processes.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/callwire"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/worker/binding"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/isolate"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// Config holds the limits of a [Service].
type Config struct {
	Workers  int           // calls that run at once
	Queue    int           // calls that may wait for a worker
	Deadline time.Duration // for a call's kernels, and for sending its inputs or outputs
	Memory   int64         // for one call, and for the idle children together
}

// A Service executes calls. A nil Service refuses them.
type Service struct {
	config     Config
	dispatch   precompile.Config
	store      service.Executor
	dispatcher *precompile.Dispatcher
	hydrated   *hydrated[*precompile.Function]
	supervisor *isolate.Supervisor
	admitted   chan struct{} // a slot for each running or waiting call
	workers    chan *scratch
}

// New returns a service that keeps its copies of blobs in cacheDir. It starts no
// process until the first call.
func New(config Config, store service.Executor, cacheDir string, log *slog.Logger) *Service {
	s := &Service{
		config:     config,
		store:      store,
		supervisor: isolate.New(isolate.Config{Deadline: config.Deadline, Memory: config.Memory, Confine: true}),
		admitted:   make(chan struct{}, config.Workers+config.Queue),
		workers:    make(chan *scratch, config.Workers),
	}
	for range config.Workers {
		s.workers <- new(scratch)
	}
	blobs := cache.New(cacheDir, 0)
	s.dispatch = precompile.Config{
		Store: store, CacheDir: cacheDir, Log: log,
		Compiler: compileOnly{onnxbackend.New(blobs, compiler.DefaultOptLevel, nil)},
		Loader: func(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
			return s.supervisor.Load(entry, open)
		},
	}
	s.dispatcher = precompile.New(s.dispatch)
	s.hydrated = &hydrated[*precompile.Function]{index: store.Index, hydrate: s.dispatcher.Open}
	log.Warn("remote execution is on: whoever can publish can run native code here", "denied_to_kernels", isolate.Confinement())
	return s
}

// Close ends the calls in progress and every child.
func (s *Service) Close() {
	if s != nil {
		s.supervisor.Close()
		s.dispatcher.Close()
	}
}

// Serve answers POST /v1/run.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request) error {
	switch {
	case s == nil:
		return artifact.Refuse(artifact.RemoteOff, "this daemon runs no code; start it with --allow-remote")
	case r.ContentLength < 0:
		return artifact.Refuse(artifact.Invalid, "a call needs a Content-Length")
	case r.ContentLength > s.config.Memory:
		return artifact.Refuse(artifact.TooLarge, "the call has %d bytes, and --remote-memory is %d", r.ContentLength, s.config.Memory)
	}
	select {
	case s.admitted <- struct{}{}:
		defer func() { <-s.admitted }()
	default:
		w.Header().Set("Retry-After", "1")
		return artifact.Refuse(artifact.Overloaded, "the daemon is overloaded: %d calls are at work and %d are waiting", s.config.Workers, s.config.Queue)
	}
	// The body is read only now, so a waiting call holds no memory.
	select {
	case memory := <-s.workers:
		defer func() { s.workers <- memory.reset() }()
		return s.serve(w, r, memory)
	case <-r.Context().Done():
		return context.Cause(r.Context())
	}
}

func (s *Service) serve(w http.ResponseWriter, r *http.Request, memory *scratch) error {
	// A call sees every change acknowledged before it. The quorum can confirm that
	// while the inputs arrive.
	synced := make(chan error, 1)
	go func() { synced <- s.store.Sync(r.Context()) }()

	// A stalled client must not keep a worker. Setting fails only on a closed connection.
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(s.config.Deadline))
	var call artifact.Call
	var err error
	call.Inputs, err = callwire.Decode(r.Body, r.ContentLength, &call, memory.allocate)
	switch {
	case errors.Is(err, artifact.TooLarge):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return artifact.Refuse(artifact.Invalid, "the call did not arrive within the --remote-deadline of %v", s.config.Deadline)
	case err != nil:
		return artifact.Refuse(artifact.Invalid, "the call is malformed: %.1000s", err)
	}
	_ = connection.SetReadDeadline(time.Time{})
	if err := <-synced; err != nil {
		return err
	}
	answer, err := s.run(r.Context(), &call, memory)
	if err != nil {
		return classify(r.Context(), err)
	}
	parts, size, err := callwire.Encode(answer, answer.Outputs)
	if err != nil {
		return err
	}
	_ = connection.SetWriteDeadline(time.Now().Add(s.config.Deadline))
	w.Header().Set("Content-Type", callwire.ContentType)
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	_, _ = parts.WriteTo(w) // the client has gone
	return nil
}

func classify(ctx context.Context, err error) error {
	reason := artifact.RunFailed
	switch _, known := errors.AsType[*artifact.Refusal](err); {
	case known || ctx.Err() != nil:
		return err
	case errors.Is(err, precompile.ErrMiss):
		reason = artifact.Miss
	case errors.Is(err, artifact.ErrNotFound):
		reason = artifact.NotFound
	case errors.Is(err, exec.ErrClosed), errors.Is(err, artifact.ErrUnavailable):
		reason = artifact.Unavailable
	}
	return artifact.Refuse(reason, "%v", err)
}

// open returns the function of a call, and a function that releases it.
func (s *Service) open(ctx context.Context, call *artifact.Call) (*precompile.Function, func(), error) {
	if call.Revision == 0 {
		return s.hydrated.open(ctx, call.Code)
	}
	config := s.dispatch
	config.Revision = call.Revision
	pinned := precompile.New(config)
	f, err := pinned.Open(ctx, call.Code)
	if err != nil {
		pinned.Close()
	}
	return f, pinned.Close, err
}

func (s *Service) run(ctx context.Context, call *artifact.Call, memory *scratch) (*artifact.Answer, error) {
	f, release, err := s.open(ctx, call)
	if err != nil {
		return nil, err
	}
	defer release()
	inputs, err := binding.Arrange(f.Code().Inputs, call.InputNames, call.Inputs)
	if err != nil {
		return nil, fmt.Errorf("%w; the code's inputs are %q", err, binding.Names(f.Code().Inputs))
	}
	opts := precompile.RunOptions{RunOnly: call.RunOnly}
	opts.Seed, opts.Profile = call.Seed, call.Profile
	opts.Allocate = memory.allocateOutput
	result, err := f.Run(ctx, inputs, opts)
	if err != nil {
		return nil, err
	}
	var names []string
	if declared := f.Code().Outputs; len(declared) == len(result.Outputs) { // a Go program may publish a code that declares none
		names = binding.Names(declared)
	}
	return &artifact.Answer{
		Code: f.Code().Hash, Entry: result.Entry.ID(), Source: string(result.Origin),
		ArenaBytes: result.ArenaBytes, Profile: result.Profile,
		Outputs: result.Outputs, OutputNames: names,
	}, nil
}
