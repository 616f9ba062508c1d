// Package remote executes calls, whichever protocol brings them: it admits them within
// the node's limits, hydrates codes from its replica and runs them in confined child processes.
package remote

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/daemon/metrics"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/isolate"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// Config holds the limits and the keys of a [Service].
type Config struct {
	Workers  int           // calls that run at once
	Queue    int           // calls that may wait for a worker
	Deadline time.Duration // for a call's kernels, and for sending its inputs or outputs
	Memory   int64         // for one call, and for the idle children together
	Keys     signing.Keys
}

// A Service executes calls. A nil Service refuses them.
type Service struct {
	config      Config
	dispatch    precompile.Config
	store       service.Executor
	metrics     *metrics.Metrics
	dispatchers *dispatchers
	hydrated    *hydrated[scopedFunction]
	supervisor  *isolate.Supervisor
	admitted    chan struct{} // a slot for each running or waiting call
	workers     chan *scratch
}

// New returns a service that keeps its copies of blobs in cacheDir. It starts no
// process until the first call.
func New(config Config, store service.Executor, cacheDir string, metrics *metrics.Metrics, log *slog.Logger) *Service {
	s := &Service{
		config:     config,
		store:      store,
		metrics:    metrics,
		supervisor: isolate.New(isolate.Config{Deadline: config.Deadline, Memory: config.Memory, Confine: true}),
		admitted:   make(chan struct{}, config.Workers+config.Queue),
		workers:    make(chan *scratch, config.Workers),
	}
	allShared := new(atomic.Int64)
	for range config.Workers {
		s.workers <- &scratch{limit: config.Memory, allShared: allShared}
	}
	blobs := cache.New(cacheDir, 0)
	s.dispatch = precompile.Config{
		CacheDir: cacheDir, Log: log, SignKey: config.Keys.Private, TrustedKeys: config.Keys.Trusted,
		Compiler: compileOnly{onnxbackend.New(blobs, compiler.DefaultOptLevel, nil)},
		Loader: func(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (precompile.Executable, error) {
			return s.supervisor.Load(entry, open)
		},
	}
	s.dispatchers = &dispatchers{config: s.configIn, open: map[string]*sharedDispatcher{}}
	s.hydrated = &hydrated[scopedFunction]{index: store.Index, hydrate: func(ctx context.Context, key string) (scopedFunction, error) {
		_, ref, _ := strings.Cut(key, " ")
		return s.dispatchers.hydrate(ctx, access.Scopes(ctx), ref)
	}}
	if config.Keys.Checks() {
		log.Info("remote execution is on, for what a trusted key has signed", "denied_to_kernels", isolate.Confinement())
	} else {
		log.Warn("remote execution is on: whoever can publish can run native code here", "denied_to_kernels", isolate.Confinement())
	}
	return s
}

func (s *Service) configIn(scopes storeapi.Scopes) precompile.Config {
	config := s.dispatch
	config.Store = s.store.In(scopes)
	return config
}

// Close ends the calls in progress and every child.
func (s *Service) Close() {
	if s != nil {
		s.supervisor.Close()
		s.dispatchers.close()
	}
}

// Enabled returns the refusal of a nil Service, or nil.
func (s *Service) Enabled() error {
	if s == nil {
		return artifact.Refuse(artifact.RemoteOff, "this daemon runs no code; start it with --allow-remote")
	}
	return nil
}

// open returns the function of a call, and a function that releases it.
func (s *Service) open(ctx context.Context, call *artifact.Call) (*precompile.Function, func(), error) {
	if call.Revision == 0 {
		f, release, err := s.hydrated.open(ctx, access.Scopes(ctx).String()+" "+call.Code)
		return f.Function, release, err
	}
	config := s.configIn(access.Scopes(ctx))
	config.Revision = call.Revision
	pinned := precompile.New(config)
	f, err := pinned.Open(ctx, call.Code)
	if err != nil {
		pinned.Close()
	}
	return f, pinned.Close, err
}
