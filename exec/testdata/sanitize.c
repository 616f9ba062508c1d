// Drives the runtime's C from two threads, for the C compiler's sanitizers. Go's
// race detector sees none of it.
#include <assert.h>

#include "call.h"
#include "graph.h"

typedef int32_t kernel(void *const *, const int64_t *, int64_t, int64_t);
kernel nest, cross, chain, forever, stall, twice, overfill, read_failed, mix;

void axGoDeleteHandle(uintptr_t handle) { abort(); }

static ax_pool *pool;

static void *cancel_soon(void *outcome) {
  nanosleep(&(struct timespec){.tv_nsec = 300000}, NULL);
  ax_stop(outcome, AX_CANCELED, 0, 0);
  return NULL;
}

static void expect(int reason, kernel *k, int64_t first, int64_t second) {
  int64_t out = 0, dims[3] = {first, second};
  uintptr_t base = (uintptr_t)&out;
  ax_outcome outcome = {0};
  ax_task task = {.kernel = (uintptr_t)k, .tiles = 1, .operands = {0, 1}, .dims = {0, 2}};
  pthread_t canceler;
  if (reason == AX_CANCELED) pthread_create(&canceler, NULL, cancel_soon, &outcome);
  ax_run(pool, &(ax_program){.tasks = &task, .operands = &(ax_operand){0}, .dims = dims, .task_count = 1,
                             .operand_count = 1, .dim_count = 3, .bases = &base, .owner = 1, .outcome = &outcome});
  if (reason == AX_CANCELED) pthread_join(canceler, NULL);
  assert(outcome.reason == reason);
}

// Task i writes row i+3 from the rows of tasks i-2 and i-3, so neighbours overlap.
static void run_overlapping_tasks(int tiles) {
  enum { TASKS = 12 };
  uint32_t rows[TASKS + 3][64] = {0};
  uintptr_t base = (uintptr_t)rows;
  ax_task tasks[TASKS];
  ax_operand operands[TASKS][3] = {0};
  int64_t dims[TASKS][3] = {0};
  int32_t successors[TASKS][2];
  for (int i = 0; i < TASKS; i++) {
    for (int k = 0; k < 3; k++) operands[i][k].offset = (i + k + k / 2) * sizeof rows[0];
    dims[i][0] = tiles;
    successors[i][0] = i + 2;
    successors[i][1] = i + 3;
    tasks[i] = (ax_task){.kernel = (uintptr_t)mix, .tiles = tiles, .predecessors = (i >= 2) + (i >= 3), .operands = {3 * i, 3},
                         .dims = {3 * i, 2}, .successors = {2 * i, (i + 2 < TASKS) + (i + 3 < TASKS)}};
  }
  ax_run(pool, &(ax_program){.tasks = tasks, .operands = (ax_operand *)operands, .dims = (int64_t *)dims,
                             .successors = (int32_t *)successors, .task_count = TASKS, .operand_count = 3 * TASKS,
                             .dim_count = 3 * TASKS, .bases = &base, .timings = (ax_timing[TASKS]){0},
                             .outcome = &(ax_outcome){0}});
}

static void *call_everything(void *unused) {
  for (int round = 0; round < 8; round++) {
    expect(AX_OK, nest, 8, 4);
    expect(AX_OK, cross, 0, 0);
    expect(AX_OK, chain, 100, 0);
    expect(AX_CANCELED, forever, 0, 0);
    expect(AX_STALLED, stall, 0, 0);
    expect(AX_COMPLETED_TWICE, twice, 0, 0);
    expect(AX_GROUP_FULL, overfill, 0, 0);
    expect(AX_READ_FAILED_VALUE, read_failed, 0, 0);
    for (int tiles = 1; tiles <= 64; tiles *= 2) run_overlapping_tasks(tiles);
  }
  return NULL;
}

int main(void) {
  for (int slots = 1; slots <= 4; slots++) {
    pool = ax_pool_new(slots);
    pthread_t other;
    pthread_create(&other, NULL, call_everything, NULL);
    call_everything(NULL);
    pthread_join(other, NULL);
    call_everything(NULL); // from one thread, so that slots are free for workers
    ax_pool_free(pool);
    ax_heap_release(1);
    assert(ax_live() == 0);
  }
}
