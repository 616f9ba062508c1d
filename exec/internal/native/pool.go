// Package native is the part of the runtime that is written in C, and its Go
// bindings. Kernels and the threads that run them never cross into Go, so a task
// costs no cgo call and a spinning worker is invisible to Go's scheduler.
//
// Each C file calls only files after it in this list: graph.c (tasks and tiles),
// mlir.c and heap.c (what kernels link to), call.c (one launch of a kernel),
// object.c (tokens, values and groups), pool.c (threads), cpu.c, sync.c and loader.c.
package native

/*
#cgo CFLAGS: -O2 -std=gnu11 -Wall -D_GNU_SOURCE -fvisibility=hidden
#cgo LDFLAGS: -rdynamic
#cgo linux LDFLAGS: -ldl -lpthread
#include "bridge.h"
*/
import "C"

import (
	"runtime"
	"runtime/cgo"
)

// MaxBlocked is how many of a pool's threads may be blocked in awaits.
const MaxBlocked = C.AX_MAX_BLOCKED

// A Pool is a set of worker threads, started as they are needed.
type Pool struct{ c *C.ax_pool }

// NewPool returns a pool in which at most slots threads compute at once.
func NewPool(slots int) *Pool {
	p := &Pool{C.ax_pool_new(C.int(slots))}
	// Freed only when unreachable, so that no use after Stop can touch freed memory.
	runtime.AddCleanup(p, func(c *C.ax_pool) { go func() { C.ax_pool_free(c) }() }, p.c)
	return p
}

// Stop waits until the queued jobs have run and the workers have exited.
func (p *Pool) Stop() {
	C.ax_pool_stop(p.c)
	runtime.KeepAlive(p)
}

// Submit queues a job.
func (p *Pool) Submit(job func()) {
	C.ax_submit_go(p.c, C.uintptr_t(cgo.NewHandle(job)))
	runtime.KeepAlive(p)
}

// Block calls wait, and lets another thread compute meanwhile if this is a job.
// It returns false, without calling wait, if too many threads are blocked.
func Block(wait func()) bool {
	// A job is tied to its worker thread, and no other goroutine ever runs on one.
	defer C.ax_unblock()
	if !C.ax_block() {
		return false
	}
	wait()
	return true
}
