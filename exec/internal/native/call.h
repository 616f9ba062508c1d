// A call is one launch of a kernel and all the coroutines that it starts. It ends
// when none of them is queued or running, so none outlives the task's buffers.
//
// Compiled code cannot be told that an await failed without aborting the process.
// So when a run stops, its coroutines are no longer resumed; and once nothing of
// the call is running, the threads blocked in it leave their frames by longjmp.
// A call that waits for something which nothing will complete ends the same way.
#pragma once

#include "object.h"
#include "program.h"

// Marks a function that compiled code links to. All others are hidden.
#define EXPORT __attribute__((visibility("default"), used))

typedef struct {
  void **args;
  int64_t *dims;
  int64_t begin, end;
} ax_arguments;

// Launches a task's kernel and reports any failure in the program's outcome.
void ax_call_kernel(ax_pool *pool, const ax_program *program, int task, ax_arguments arguments);

// Returns who owns the memory that this thread allocates, or 0 outside a call.
uintptr_t ax_call_owner(void);

// The next five end the process if this thread is not in a call.
ax_registry *ax_call_registry(void);
ax_pool *ax_call_pool(void);
// Resumes a coroutine on the pool once object, which may be NULL, is done.
void ax_call_resume(ax_object *object, void (*resume)(void *), void *coroutine);
// Blocks until object is done.
void ax_call_await(ax_object *object);
// Stops the run and leaves the compiled code.
_Noreturn void ax_call_abandon(int reason);

// Frees the blocks that an owner's libraries allocated and never freed.
void ax_heap_release(uintptr_t owner);
