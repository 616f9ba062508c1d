// Package isolate runs kernels in child processes, so that one which crashes or
// hangs fails only its own call. A child holds one entry and serves one call at a
// time, so a kernel cannot corrupt another entry's memory or another call.
//
// The child is this same program: importing the package is all that it takes.
package isolate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
)

// maxIdle limits the children that wait for a call, however small they are.
const maxIdle = 32

// ErrKilled is matched by the error of a call whose process crashed, exited, or
// was ended for taking too much time or memory.
var ErrKilled = errors.New("the kernel's process ended")

// A Config describes a [Supervisor]. Zero means no limit.
type Config struct {
	Threads  int           // of each child
	Deadline time.Duration // of a call, and of loading an entry
	// Memory bounds the resident bytes of each busy child, and of all the idle
	// ones together.
	Memory int64
	// Confine hides the environment from children, and denies what [Confinement] lists.
	Confine bool
	Output  io.Writer // gets what kernels print, from any goroutine; may be nil
}

// A Supervisor starts children as calls need them, and keeps the latest warm.
type Supervisor struct {
	config Config
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu   sync.Mutex
	idle []*child // the least recently used first
}

// New returns a supervisor with no children.
func New(config Config) *Supervisor {
	s := &Supervisor{config: config}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// Close ends every child, and with them the calls in progress.
func (s *Supervisor) Close() {
	s.cancel(fmt.Errorf("the supervisor is %w", exec.ErrClosed))
	s.evict(func(*child) bool { return true })
}

// evict stops the idle children that match, trying the newest first. match is
// called with the lock held.
func (s *Supervisor) evict(match func(*child) bool) {
	var victims []*child
	s.mu.Lock()
	for i, c := range slices.Backward(s.idle) {
		if match(c) {
			victims, s.idle = append(victims, c), slices.Delete(s.idle, i, i+1)
		}
	}
	s.mu.Unlock()
	for _, c := range victims {
		c.stop()
	}
}

// take returns an idle child of e, or nil.
func (s *Supervisor) take(e *Executable) *child {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, c := range slices.Backward(s.idle) {
		if c.executable == e {
			s.idle = slices.Delete(s.idle, i, i+1)
			return c
		}
	}
	return nil
}

// put makes a child idle, and stops the oldest ones while there are too many.
func (s *Supervisor) put(c *child) {
	c.resident()
	s.mu.Lock()
	s.idle = append(s.idle, c)
	s.mu.Unlock()
	var count, bytes int64
	s.evict(func(c *child) bool {
		count, bytes = count+1, bytes+c.bytes
		return count > maxIdle || s.config.Memory > 0 && bytes > s.config.Memory || s.ctx.Err() != nil
	})
}

// An Executable is an entry that runs in children. It is safe for concurrent use.
type Executable struct {
	supervisor *Supervisor
	entry      *artifact.Entry
	blobs      []artifact.Blob
	files      []*os.File // one for each blob, kept for later children

	running sync.RWMutex
	closed  bool
}

// Load is like [exec.Load], but none of the entry's code enters this process.
func (s *Supervisor) Load(entry *artifact.Entry, open func(artifact.Blob) (*os.File, error)) (*Executable, error) {
	e := &Executable{supervisor: s, entry: entry}
	for _, blob := range entry.Blobs() {
		if slices.Contains(e.blobs, blob) {
			continue
		}
		f, err := open(blob)
		if err != nil {
			return nil, errors.Join(err, e.Close())
		}
		e.blobs, e.files = append(e.blobs, blob), append(e.files, f)
	}
	c, err := startChild(s.ctx, e)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	s.put(c)
	return e, nil
}

// Run is like [exec.Executable.Run], on the child's own runtime. When ctx ends,
// the child is killed.
func (e *Executable) Run(ctx context.Context, _ *exec.Runtime, inputs []artifact.Tensor, opts exec.RunOptions) (*exec.Result, error) {
	e.running.RLock()
	defer e.running.RUnlock()
	if e.closed {
		return nil, fmt.Errorf("the executable is %w", exec.ErrClosed)
	}
	for ctx.Err() == nil {
		c := e.supervisor.take(e)
		fresh := c == nil
		if fresh {
			started, err := startChild(ctx, e)
			if err != nil {
				return nil, err
			}
			c = started
		}
		result, err := c.run(ctx, inputs, opts)
		if !c.stopped {
			e.supervisor.put(c)
		}
		if fresh || !errors.Is(err, errDiedIdle) {
			return result, err
		}
	}
	return nil, context.Cause(ctx)
}

// Close waits for the calls in progress, and ends the entry's children.
func (e *Executable) Close() error {
	e.running.Lock()
	defer e.running.Unlock()
	e.supervisor.evict(func(c *child) bool { return c.executable == e })
	var errs []error
	for _, f := range e.files {
		errs = append(errs, f.Close())
	}
	e.closed, e.files = true, nil
	return errors.Join(errs...)
}
