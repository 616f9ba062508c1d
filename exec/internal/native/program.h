// What Go hands to C to run a program once, and what it gets back.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A span of one of the tables in ax_program.
typedef struct {
  int32_t first, count;
} ax_span;

// How a kernel is called: over tiles, or once, as an MLIR function that returns
// nothing, a status or a token.
enum { AX_TILES, AX_MLIR_VOID, AX_MLIR_STATUS, AX_MLIR_TOKEN };

enum { AX_MAX_MLIR_ARGS = 32 };

typedef struct {
  uintptr_t kernel;
  int64_t tiles;
  int32_t convention;
  int32_t predecessors; // how many tasks must end before this one starts
  ax_span operands, dims, successors;
} ax_task;

typedef struct {
  int64_t offset;
  int32_t base; // an index into ax_program.bases, or -1 if the offset is a plain number
  // If not 0, the index in dims of a memref descriptor. The address is written into
  // the descriptor, and the kernel gets the descriptor.
  int32_t descriptor;
} ax_operand;

typedef struct {
  int64_t start, end; // nanoseconds since the run began
  int32_t thread;
} ax_timing;

// Why a run stopped early.
enum {
  AX_OK,
  AX_CANCELED,
  AX_FAULT,
  AX_TOKEN_FAILED,
  AX_STALLED,
  AX_TOO_MANY_BLOCKED,
  AX_COMPLETED_TWICE,
  AX_GROUP_FULL,
  AX_READ_FAILED_VALUE,
  AX_VALUE_TOO_LARGE,
};

typedef struct {
  int32_t reason; // atomic; the thread that sets it first also sets task and status
  int32_t task, status;
} ax_outcome;

typedef struct {
  const ax_task *tasks;
  const ax_operand *operands;
  const int64_t *dims; // after each task's dims is one more, for the seed
  const int32_t *successors;
  int32_t task_count, operand_count, dim_count;
  const uintptr_t *bases;
  uint64_t seed;
  uintptr_t owner;    // owns what the kernels allocate; see heap.c
  ax_timing *timings; // one for each task, or NULL
  ax_outcome *outcome;
} ax_program;

// Keeps further kernels from starting. The first reason given is kept.
static inline void ax_stop(ax_outcome *outcome, int32_t reason, int32_t task, int32_t status) {
  int32_t ok = AX_OK;
  if (!__atomic_compare_exchange_n(&outcome->reason, &ok, reason, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) return;
  outcome->task = task;
  outcome->status = status;
}

static inline bool ax_stopped(const ax_outcome *outcome) {
  return __atomic_load_n(&outcome->reason, __ATOMIC_RELAXED) != AX_OK;
}
