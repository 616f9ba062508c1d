// Takes the place of cpu.c, and simulates a system that has put a worker on its
// caller's CPU. The worker gets its turn only after a short run has ended.
#include <assert.h>

#include "cpu.h"
#include "graph.h"

void axGoDeleteHandle(uintptr_t handle) { abort(); }

static atomic_bool workers_turn, worker_moved;

int ax_cpu(void) { return 0; }

void ax_avoid_cpus(ax_affinity *affinity, pthread_t thread, const atomic_int *cpus, int count) {
  if (pthread_equal(thread, pthread_self()) && cpus[0] == 0) worker_moved = true;
}

// A worker calls this as soon as it wakes.
void ax_restore_affinity(ax_affinity *affinity) {
  while (!workers_turn) sched_yield();
}

static int32_t nothing(void *const *args, const int64_t *dims, int64_t begin, int64_t end) { return 0; }

int main(void) {
  ax_pool *pool = ax_pool_new(2);
  ax_run(pool, &(ax_program){.tasks = &(ax_task){.kernel = (uintptr_t)nothing, .tiles = 2}, .task_count = 1,
                             .dims = &(int64_t){0}, .dim_count = 1, .outcome = &(ax_outcome){0}});
  workers_turn = true;
  ax_pool_free(pool);
  assert(worker_moved);
}
