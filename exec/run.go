package exec

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec/internal/native"
	"github.com/artifactd/artifactd/internal/system/memory"
)

var (
	// ErrFault is matched by the error of a run in which a kernel reported a fault.
	ErrFault = errors.New("kernel fault")
	// ErrMemoryLimit is matched by the error of a run that needs too much memory.
	ErrMemoryLimit = memory.ErrLimit
)

// RunOptions are the choices for one run. The zero value is the default.
type RunOptions struct {
	Seed    uint64 // for kernels that draw random numbers
	Profile bool   // fill in [Result.Profile]
	// MemoryLimit bounds the bytes of the arena and the outputs together. 0 means no
	// bound but the memory that the machine, the cgroup and ulimit leave, which always applies.
	MemoryLimit int64
	// Allocate, if set, gives the memory for each output in turn, so that a caller
	// can reuse or share it. It returns at least size bytes, aligned for any dtype
	// and overlapping no input or other output, or nil for new memory.
	Allocate func(size int64) ([]byte, error)
}

// A Result is what a run produced.
type Result struct {
	Outputs    []artifact.Tensor
	ArenaBytes int64
	Profile    []artifact.Span // in the program's order; tasks without tiles are left out
	Waited     time.Duration   // for constants; see [Stream]
}

// Run computes the outputs for inputs, which it does not change. When ctx ends,
// it starts no more tiles and returns once those under way are done.
func (e *Executable) Run(ctx context.Context, rt *Runtime, inputs []artifact.Tensor, opts RunOptions) (*Result, error) {
	if !e.runs.enter() {
		return nil, fmt.Errorf("the executable is %w", ErrClosed)
	}
	defer e.runs.leave()
	if !rt.runs.enter() {
		return nil, fmt.Errorf("the runtime is %w", ErrClosed)
	}
	defer rt.runs.leave()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	s, err := e.shapeFor(inputs)
	if err != nil {
		return nil, err
	}
	if opts.MemoryLimit != 0 && s.TotalBytes > opts.MemoryLimit {
		return nil, fmt.Errorf("the arena and outputs need %d bytes, %w of %d", s.TotalBytes, ErrMemoryLimit, opts.MemoryLimit)
	}
	result := &Result{Outputs: make([]artifact.Tensor, len(s.Outputs)), ArenaBytes: s.ArenaBytes}
	var newBytes int64 // of the outputs for which the caller gives no memory
	for i, port := range s.Outputs {
		data, err := opts.outputMemory(port.Bytes)
		if err != nil {
			return nil, fmt.Errorf("allocate output %q: %w", e.program.Outputs[i].Name, err)
		}
		result.Outputs[i] = artifact.Tensor{DType: e.program.Outputs[i].DType, Shape: slices.Clone(port.Shape), Data: data}
		newBytes += port.Bytes - int64(len(data))
	}
	scratch, err := e.arenas.get(s.ArenaBytes, newBytes)
	if err != nil {
		return nil, fmt.Errorf("the arena and outputs need %d bytes: %w", s.TotalBytes, err)
	}
	defer e.arenas.put(scratch)

	regions := append(make([][]byte, 0, 1+len(inputs)+len(s.Outputs)+len(e.constants.blobs)), scratch.Data)
	for _, input := range inputs {
		regions = append(regions, alignedData(input))
	}
	for i, port := range s.Outputs {
		if result.Outputs[i].Data == nil {
			result.Outputs[i].Data = allocate(port.Bytes)
		}
		regions = append(regions, result.Outputs[i].Data)
	}
	launch := native.Launch{Regions: regions, Heap: e.heap, Seed: opts.Seed, Profile: opts.Profile}
	if err := e.runTasks(ctx, rt, s.graph, launch, result); err != nil {
		return nil, err
	}
	return result, nil
}

// runTasks runs a graph, and fills in the result's profile and wait. launch lacks the constants.
// Until they are all mapped it works in stages, each of the next tasks that have theirs.
func (e *Executable) runTasks(ctx context.Context, rt *Runtime, graph *native.Graph, launch native.Launch, result *Result) error {
	regions, all := launch.Regions, len(e.constants.blobs)
	for first, last := 0, 0; ; first = last {
		need := all
		if first < len(e.needed) && !launch.Profile { // a profile is of one whole graph
			need = e.needed[first]
		}
		mapped, err := e.constants.await(ctx, need, &result.Waited)
		if err != nil {
			return err
		}
		last, _ = slices.BinarySearch(e.needed, len(mapped)+1)
		launch.Regions = append(append(regions, mapped...), make([][]byte, all-len(mapped))...)
		outcome := rt.pool.Run(ctx, graph.Slice(first, last), launch)
		if outcome.Reason != native.OK {
			outcome.Task += first
			return e.failure(ctx, outcome)
		}
		if len(mapped) == all {
			result.Profile = e.profile(outcome.Spans)
			return nil
		}
	}
}

func (e *Executable) profile(spans []artifact.Span) (named []artifact.Span) {
	for i, span := range spans {
		if task := &e.program.Tasks[i]; span.Start > 0 {
			span.Name, span.Kernel = task.Name, e.program.Kernels[task.Kernel].Symbol
			named = append(named, span)
		}
	}
	return named
}

func (e *Executable) failure(ctx context.Context, outcome native.Outcome) error {
	if outcome.Reason == native.Canceled {
		return context.Cause(ctx)
	}
	task := &e.program.Tasks[outcome.Task]
	text := outcome.Reason.Misuse()
	switch outcome.Reason {
	case native.TooManyBlocked:
		return fmt.Errorf("task %q: %w", task.Name, ErrTooManyBlocked)
	case native.TokenFailed:
		text = "its result token failed"
		if len(task.Faults) > 0 {
			text = task.Faults[0]
		}
	case native.Fault:
		text = fmt.Sprintf("it returned %d", outcome.Status)
		if outcome.Status > 0 && outcome.Status <= len(task.Faults) {
			text = task.Faults[outcome.Status-1]
		}
	}
	return fmt.Errorf("%w in task %q: %s", ErrFault, task.Name, text)
}

// outputMemory returns the caller's memory for the next output, or nil.
func (o *RunOptions) outputMemory(size int64) ([]byte, error) {
	if o.Allocate == nil {
		return nil, nil
	}
	data, err := o.Allocate(size)
	if err != nil || data == nil || size == 0 {
		return nil, err
	}
	if int64(len(data)) < size || !isAligned(data, artifact.Float64.Size()) {
		return nil, errors.New("the memory given is too small or misaligned")
	}
	clear(data[:size])
	return data[:size:size], nil
}

func isAligned(data []byte, align int) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(align) == 0
}

// allocate returns zeroed memory aligned to a cache line, where vector stores are fastest.
func allocate(size int64) []byte {
	data := memory.Aligned(make([]byte, size+artifact.Alignment), artifact.Alignment)[:size:size]
	memory.AdviseHugePages(data)
	return data
}

// alignedData returns the data of t, copied if its elements are not aligned.
func alignedData(t artifact.Tensor) []byte {
	if len(t.Data) == 0 || isAligned(t.Data, t.DType.Size()) {
		return t.Data
	}
	data := allocate(int64(len(t.Data)))
	copy(data, t.Data)
	return data
}
