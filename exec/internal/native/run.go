package native

// #include "graph.h"
import "C"

import (
	"context"
	"runtime"
	"time"
	"unsafe"
)

// A Reason says why a run stopped early.
type Reason int32

// The reasons.
const (
	OK       Reason = C.AX_OK
	Canceled Reason = C.AX_CANCELED
	Fault    Reason = C.AX_FAULT // a kernel returned Status

	TokenFailed     Reason = C.AX_TOKEN_FAILED
	Stalled         Reason = C.AX_STALLED
	TooManyBlocked  Reason = C.AX_TOO_MANY_BLOCKED
	CompletedTwice  Reason = C.AX_COMPLETED_TWICE
	GroupFull       Reason = C.AX_GROUP_FULL
	ReadFailedValue Reason = C.AX_READ_FAILED_VALUE
	ValueTooLarge   Reason = C.AX_VALUE_TOO_LARGE
)

// An Outcome is how a run ended.
type Outcome struct {
	Reason       Reason
	Task, Status int
	Timings      []Timing // by task, if asked for
}

// A Timing is when a task ran, and which thread began it. It is zero for a task
// that launched nothing.
type Timing struct {
	Start, End time.Duration
	Thread     int
}

// A Launch holds what differs from one run of a graph to the next.
type Launch struct {
	Regions [][]byte // numbered as in the layout
	Heap    Heap
	Seed    uint64
	Profile bool
}

// Run runs g on the calling thread and the pool's.
func (p *Pool) Run(ctx context.Context, g *Graph, launch Launch) Outcome {
	if len(g.tasks) == 0 {
		return Outcome{}
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	bases := make([]C.uintptr_t, len(launch.Regions))
	for i, region := range launch.Regions {
		bases[i] = C.uintptr_t(uintptr(unsafe.Pointer(pin(&pins, region))))
	}
	var timings []C.ax_timing
	if launch.Profile {
		timings = make([]C.ax_timing, len(g.tasks))
	}
	outcome := make([]C.ax_outcome, 1)
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() { C.ax_stop(&outcome[0], C.AX_CANCELED, 0, 0) })()
	}
	program := &C.ax_program{
		tasks: pin(&pins, g.tasks), task_count: C.int32_t(len(g.tasks)),
		operands: pin(&pins, g.operands), operand_count: C.int32_t(len(g.operands)),
		dims: pin(&pins, g.dims), dim_count: C.int32_t(len(g.dims)),
		followers: pin(&pins, g.followers),
		bases:     pin(&pins, bases),
		seed:      C.uint64_t(launch.Seed),
		owner:     C.uintptr_t(launch.Heap),
		timings:   pin(&pins, timings),
		outcome:   pin(&pins, outcome),
	}
	C.ax_run(p.c, program)
	runtime.KeepAlive(p)

	result := Outcome{Reason: Reason(outcome[0].reason), Task: int(outcome[0].task), Status: int(outcome[0].status)}
	for _, t := range timings {
		result.Timings = append(result.Timings, Timing{time.Duration(t.start), time.Duration(t.end), int(t.thread)})
	}
	return result
}

func pin[T any](pins *runtime.Pinner, s []T) *T {
	if len(s) == 0 {
		return nil
	}
	pins.Pin(&s[0])
	return &s[0]
}
