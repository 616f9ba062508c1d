package exec

import (
	"errors"
	"runtime"
	"sync"

	"github.com/artifactd/artifactd/exec/internal/native"
)

// ErrClosed is the error of a run on a closed [Runtime] or [Executable].
var ErrClosed = errors.New("closed")

const maxThreads = 1024

// A Runtime is a pool of threads that run tasks. It is safe for concurrent use.
// Threads start when there is work for them, and sleep when there is none.
type Runtime struct {
	pool *native.Pool
	runs inFlight
}

// NewRuntime returns a runtime in which up to threads threads compute at once,
// counting the one that calls Run. Less than 1 means one for each usable CPU,
// and more than 1,024 means 1,024.
func NewRuntime(threads int) *Runtime {
	if threads < 1 {
		threads = runtime.GOMAXPROCS(0)
	}
	return &Runtime{pool: native.NewPool(min(threads, maxThreads))}
}

// Close waits for the work in progress and ends the runtime's threads. A task
// must not call it.
func (rt *Runtime) Close() {
	rt.runs.close()
	rt.pool.Stop()
}

// inFlight counts calls in progress, so that close can wait for them. Unlike an
// RWMutex, it refuses later calls instead of blocking them.
type inFlight struct {
	mu     sync.Mutex
	closed bool
	calls  sync.WaitGroup
}

func (f *inFlight) enter() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.calls.Add(1)
	}
	return !f.closed
}

func (f *inFlight) leave() { f.calls.Done() }

func (f *inFlight) close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.calls.Wait()
}
