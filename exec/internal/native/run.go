package native

// #include "graph.h"
import "C"

import (
	"context"
	"runtime"
	"time"
	"unsafe"

	"github.com/artifactd/artifactd/artifact"
)

// A Reason says why a run stopped early.
type Reason int32

// The reasons other than those of [Reason.Misuse].
const (
	OK             Reason = C.AX_OK
	Canceled       Reason = C.AX_CANCELED
	Fault          Reason = C.AX_FAULT // a kernel returned Status
	TokenFailed    Reason = C.AX_TOKEN_FAILED
	TooManyBlocked Reason = C.AX_TOO_MANY_BLOCKED
)

var misuses = map[Reason]string{
	C.AX_STALLED:           "it awaits something that nothing is left to complete",
	C.AX_COMPLETED_TWICE:   "it completed a token or value twice",
	C.AX_GROUP_FULL:        "it added more tokens to a group than the group's size",
	C.AX_READ_FAILED_VALUE: "it read the storage of a failed value",
	C.AX_VALUE_TOO_LARGE:   "it asked for a value that does not fit in memory",
}

// Misuse says how a kernel misused the async runtime, or returns "".
func (r Reason) Misuse() string { return misuses[r] }

// An Outcome is how a run ended.
type Outcome struct {
	Reason       Reason
	Task, Status int
	// Spans has one unnamed span for each task, if the launch asked for a profile.
	// Its Start is 0 if the task launched nothing.
	Spans []artifact.Span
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
		dims: (*C.int64_t)(pin(&pins, g.dims)), dim_count: C.int32_t(len(g.dims)),
		successors: pin(&pins, g.successors),
		bases:      pin(&pins, bases),
		seed:       C.uint64_t(launch.Seed),
		owner:      C.uintptr_t(launch.Heap),
		timings:    pin(&pins, timings),
		outcome:    pin(&pins, outcome),
	}
	C.ax_run(p.c, program)
	runtime.KeepAlive(p)

	result := Outcome{Reason: Reason(outcome[0].reason), Task: int(outcome[0].task), Status: int(outcome[0].status)}
	for _, t := range timings {
		result.Spans = append(result.Spans, artifact.Span{Start: time.Duration(t.start), Duration: time.Duration(t.end - t.start), Thread: int(t.thread)})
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
