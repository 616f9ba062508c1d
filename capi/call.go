package main

/*
#include <stdlib.h>
#include "core.h"

// cgo cannot call a variadic function.
static artifactd_error *new_error(char *reason, char *message) {
  artifactd_error *error = ax_error(reason, "%s", message);
  free(reason);
  free(message);
  return error;
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/precompile"
)

// call does the work of one function of the API, until cancel is requested.
func call(cancel *C.artifactd_cancel, do func(context.Context) error) (failure *C.artifactd_error) {
	defer func() {
		if fault := recover(); fault != nil { // the process is the caller's, and not ours to end
			failure = cError(string(artifact.Internal), fmt.Sprintf("a bug in artifactd: %v\n%s", fault, debug.Stack()))
		}
	}()
	ctx := context.Background()
	if cancel != nil {
		c := &cancelable{requested: (*int32)(&cancel.requested)}
		ctx, c.cancel = context.WithCancel(ctx)
		cancelables.add(c)
		defer cancelables.remove(c)
	}
	err := ctx.Err()
	if err == nil {
		err = do(ctx)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return cError("canceled", "the call was canceled")
	}
	return cError(reasonOf(err), err.Error())
}

func cError(reason, message string) *C.artifactd_error {
	return C.new_error(C.CString(reason), C.CString(message))
}

func reasonOf(err error) string {
	switch {
	case errors.Is(err, precompile.ErrInput):
		return "invalid_input"
	case errors.Is(err, precompile.ErrMiss):
		return string(artifact.Miss)
	case errors.Is(err, exec.ErrMemoryLimit):
		return "out_of_memory"
	case errors.Is(err, artifact.ErrUnavailable):
		return string(artifact.Unavailable)
	}
	if refusal, ok := errors.AsType[*artifact.Refusal](err); ok {
		return string(refusal.Reason)
	}
	if reason, ok := errors.AsType[artifact.Reason](err); ok {
		return string(reason)
	}
	return "failed"
}

// A cancelable is a call under way that was given an artifactd_cancel.
type cancelable struct {
	requested *int32
	cancel    context.CancelFunc
}

func (c *cancelable) check() {
	if atomic.LoadInt32(c.requested) != 0 {
		c.cancel()
	}
}

// A signal handler cannot enter Go. So a request only sets its flag and posts a semaphore,
// and one goroutine, which lasts as long as the process, then checks the flag of every call.
var cancelables = cancelableSet{calls: map[*cancelable]bool{}}

func init() {
	go func() {
		for {
			C.ax_await_cancel()
			cancelables.checkAll()
		}
	}()
}

type cancelableSet struct {
	mu    sync.Mutex
	calls map[*cancelable]bool
}

func (s *cancelableSet) add(c *cancelable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[c] = true
	c.check()
}

func (s *cancelableSet) remove(c *cancelable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, c)
	c.cancel()
}

func (s *cancelableSet) checkAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.calls {
		c.check()
	}
}
