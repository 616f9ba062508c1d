// Runs a task graph on the calling thread and on helpers from the pool.
//
// A task is ready when its predecessors have finished, and is then appended to one
// append-only list. Each thread reads the whole list, and claims tiles of each task:
// first from the front of its own share, which is the same part of every task and
// so tends to be in its cache, then by stealing from the back of the other shares.
// The thread that finishes a task's last tile makes its successors ready.
//
// A helper may start late or leave early, because a thread that appends a task
// always reads that far itself. After ax_stop the graph still runs to its end, but
// launches no kernel. ax_run returns when every sink has finished.
#include "graph.h"

#include <string.h>

#include "call.h"
#include "cpu.h"

enum {
  READY_SPIN_NS = 1000000, // how long a thread spins for a ready task before it leaves the run
  MIGRATE_EVERY_NS = 2000000,
  MAX_UNITS = 1 << 30, // tiles are claimed in units of one or more, so that two counts fit one word
  // One call of a kernel gets at most this part of a task, so that a stop is soon noticed, but
  // may always get MIN_SLICE_TILES, so that a small task stays one call.
  SLICES = 64,
  MIN_SLICE_TILES = 64,
  CACHE_LINE = 64,
  NONE = -1,
};

// An entry of the ready list is one of these, or t+1 for task t.
enum { UNWRITTEN = 0, FINISHED = -1 };

typedef struct {
  _Alignas(CACHE_LINE) atomic_int predecessors; // that have not finished
  atomic_int unfinished;                        // units
  atomic_bool claimed;                          // no unit is left to take
  int32_t units;
} progress;

// A run outlives ax_run if a helper is slow to notice the end. So program may be
// read only by a thread that holds an unfinished task.
typedef struct {
  ax_pool *pool;
  const ax_program *program;
  int64_t began;
  void **args;
  int64_t *dims;
  int max_threads, stride;
  progress *tasks;
  // claims[thread*stride+task] counts the units taken from the front of that
  // thread's share in its low half, and from the back in its high half.
  _Atomic uint64_t *claims;
  atomic_int *ready;
  atomic_bool *thread_taken; // by thread number; the caller is number 0
  atomic_int *cpus;          // where each thread last ran, or NONE
  _Alignas(CACHE_LINE) atomic_int ready_count;
  atomic_int sinks; // unfinished tasks with no successors
  atomic_int refs;
  ax_parker done;
  _Alignas(CACHE_LINE) atomic_int threads; // in the run, or requested from the pool
} run;

typedef struct {
  ax_job job;
  run *run;
  atomic_int requester_cpu;
} helper;

static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

static void launch(run *r, int t, int thread, int64_t begin, int64_t end) {
  const ax_program *p = r->program;
  const ax_task *task = &p->tasks[t];
  if (begin == end || ax_stopped(p->outcome)) return;
  int64_t unset = 0;
  if (p->timings != NULL && __atomic_compare_exchange_n(&p->timings[t].start, &unset, ax_now() - r->began + 1, false,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    p->timings[t].thread = thread;
  int64_t slice = task->tiles / SLICES < MIN_SLICE_TILES ? MIN_SLICE_TILES : task->tiles / SLICES;
  do {
    int64_t next = begin + min(slice, end - begin);
    ax_call_kernel(r->pool, p, t, (ax_arguments){r->args + task->operands.first, r->dims + task->dims.first, begin, next});
    begin = next;
  } while (begin < end && !ax_stopped(p->outcome));
}

static void launch_units(run *r, int t, int thread, int64_t begin, int64_t end) {
  int64_t tiles = r->program->tasks[t].tiles, units = r->tasks[t].units;
  if (tiles != units) {
    begin = (int64_t)((__int128)tiles * begin / units);
    end = (int64_t)((__int128)tiles * end / units);
  }
  launch(r, t, thread, begin, end);
}

static void record_end(run *r, int t) {
  ax_timing *timings = r->program->timings;
  if (timings != NULL && timings[t].start != 0) timings[t].end = ax_now() - r->began + 1;
}

static void help(ax_job *job);

static void request_helpers(run *r, int64_t wanted) {
  for (int threads = r->threads; wanted > 0 && threads < r->max_threads && ax_pool_has_room(r->pool);) {
    if (!atomic_compare_exchange_weak(&r->threads, &threads, threads + 1)) continue;
    helper *h = ax_new(sizeof *h);
    *h = (helper){{.run = help}, r, ax_cpu()};
    r->refs++;
    ax_pool_submit(r->pool, &h->job);
    threads++, wanted--;
  }
}

// Runs the tiles of task t that it can claim, and returns true if that finished it. Each
// claim is half of what remains in a share, so the last ones are small and the
// threads finish together.
static bool take_tiles(run *r, int t, int thread) {
  progress *task = &r->tasks[t];
  int64_t units = task->units, shares = min(units, r->max_threads), done = 0;
  for (int i = 0; i < shares && !atomic_load_explicit(&task->claimed, memory_order_relaxed); i++) {
    int64_t share = (thread + i) % shares, low = units * share / shares, high = units * (share + 1) / shares;
    _Atomic uint64_t *claim = &r->claims[share * r->stride + t];
    for (uint64_t seen = atomic_load(claim);;) {
      int64_t begin = low + (uint32_t)seen, end = high - (int64_t)(seen >> 32), n = (end - begin + 1) / 2;
      if (n == 0) break;
      bool own = share == thread;
      if (!atomic_compare_exchange_weak(claim, &seen, seen + ((uint64_t)n << (own ? 0 : 32)))) continue;
      launch_units(r, t, thread, own ? begin : end - n, own ? begin + n : end);
      done += n;
      request_helpers(r, n - 1); // again, since the pool may have been full when the task began
      seen = atomic_load(claim);
    }
  }
  if (done == 0) return false;
  atomic_store_explicit(&task->claimed, true, memory_order_relaxed);
  return atomic_fetch_sub(&task->unfinished, done) == done;
}

static void append_ready(run *r, int entry) {
  atomic_store_explicit(&r->ready[atomic_fetch_add(&r->ready_count, 1)], entry, memory_order_release);
}

// Makes the successors of task t ready. It keeps one that has a single unit off the
// list and returns it, to run on this thread, whose cache holds its input.
static int finish(run *r, int t) {
  record_end(r, t);
  ax_span successors = r->program->tasks[t].successors;
  if (successors.count == 0 && atomic_fetch_sub(&r->sinks, 1) == 1) {
    append_ready(r, FINISHED);
    ax_unpark(&r->done, 1);
  }
  int kept = NONE;
  int64_t units = 0;
  for (int i = 0; i < successors.count; i++) {
    int next = r->program->successors[successors.first + i];
    if (atomic_fetch_sub(&r->tasks[next].predecessors, 1) != 1) continue;
    units += r->tasks[next].units;
    if (kept == NONE && r->tasks[next].units == 1)
      kept = next;
    else
      append_ready(r, next + 1);
  }
  request_helpers(r, units - 1);
  return kept;
}

// Moves this thread off the given CPUs, unless it has only just been moved.
static void migrate_from(const atomic_int *cpus, int count) {
  static _Thread_local int64_t migrated;
  if (ax_now() - migrated < MIGRATE_EVERY_NS) return;
  ax_affinity affinity;
  ax_avoid_cpus(&affinity, pthread_self(), cpus, count);
  ax_restore_affinity(&affinity);
  migrated = ax_now();
}

// Moves a helper off a CPU that a thread with a lower number is on.
static void avoid_shared_cpu(run *r, int thread) {
  int cpu = ax_cpu(), other = 0;
  if (r->cpus[thread] != cpu) r->cpus[thread] = cpu;
  while (other < thread && r->cpus[other] != cpu) other++;
  if (other < thread && cpu != NONE) migrate_from(r->cpus, r->max_threads);
}

// Works until the run ends, or no task has become ready for READY_SPIN_NS.
static void run_ready_tasks(run *r, int thread) {
  for (atomic_int *next = r->ready;; next++) {
    ax_spin spin = {0};
    int entry;
    while ((entry = atomic_load_explicit(next, memory_order_acquire)) == UNWRITTEN &&
           ax_spin_within(&spin, READY_SPIN_NS)) {
    }
    if (entry == UNWRITTEN || entry == FINISHED) break;
    avoid_shared_cpu(r, thread);
    if (!take_tiles(r, entry - 1, thread)) continue;
    for (int t = finish(r, entry - 1); t != NONE; t = finish(r, t)) launch_units(r, t, thread, 0, 1);
  }
  r->cpus[thread] = NONE;
  r->thread_taken[thread] = false;
  r->threads--;
}

static void release(run *r) {
  if (atomic_fetch_sub(&r->refs, 1) == 1) ax_delete(r);
}

static void help(ax_job *job) {
  helper *h = (helper *)job;
  run *r = h->run;
  // A worker on its requester's CPU is scheduled only after a short run has ended, too
  // late for avoid_shared_cpu. Unless it moves now, it misses every later run too.
  if (h->requester_cpu != NONE && h->requester_cpu == ax_cpu()) migrate_from(&h->requester_cpu, 1);
  ax_delete(job);
  int thread = 0;
  while (atomic_exchange(&r->thread_taken[thread], true)) thread = (thread + 1) % r->max_threads;
  run_ready_tasks(r, thread);
  release(r);
}

static void bind(run *r, const ax_program *p) {
  memcpy(r->dims, p->dims, p->dim_count * sizeof(int64_t));
  for (int t = 0; t < p->task_count; t++) r->dims[p->tasks[t].dims.first + p->tasks[t].dims.count] = p->seed;
  for (int i = 0; i < p->operand_count; i++) {
    const ax_operand *operand = &p->operands[i];
    uintptr_t address = (operand->base < 0 ? 0 : p->bases[operand->base]) + operand->offset;
    r->args[i] = (void *)address;
    if (operand->descriptor != 0) {
      int64_t *descriptor = r->args[i] = &r->dims[operand->descriptor];
      descriptor[0] = descriptor[1] = address;
    }
  }
}

static size_t reserve(size_t *size, size_t bytes) {
  size_t at = *size;
  *size += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
  return at;
}

static run *new_run(ax_pool *pool, const ax_program *p) {
  size_t max_threads = ax_pool_slots(pool), shared = max_threads > 1 ? p->task_count : 0;
  size_t stride = (shared + 7) / 8 * 8, size = 0;
  reserve(&size, sizeof(run));
  size_t tasks = reserve(&size, shared * sizeof(progress));
  size_t claims = reserve(&size, max_threads * stride * sizeof(uint64_t));
  size_t ready = reserve(&size, (shared + 1) * sizeof(int));
  size_t thread_taken = reserve(&size, max_threads);
  size_t cpus = reserve(&size, max_threads * sizeof(int));
  size_t args = reserve(&size, p->operand_count * sizeof(void *));
  size_t dims = reserve(&size, p->dim_count * sizeof(int64_t));
  char *block = aligned_alloc(CACHE_LINE, size);
  if (block == NULL) ax_die("out of memory");
  ax_count_live(1);
  run *r = memset(block, 0, args);
  *r = (run){.pool = pool, .program = p, .began = ax_now(), .max_threads = max_threads, .stride = stride,
             .tasks = (void *)(block + tasks), .claims = (void *)(block + claims), .ready = (void *)(block + ready),
             .thread_taken = (void *)(block + thread_taken), .args = (void *)(block + args),
             .dims = (void *)(block + dims), .cpus = (void *)(block + cpus), .threads = 1, .refs = 1, .done = AX_PARKER};
  bind(r, p);
  return r;
}

static void run_parallel(run *r) {
  int64_t units = 0;
  int sinks = 0;
  for (int t = 0; t < r->program->task_count; t++) {
    const ax_task *task = &r->program->tasks[t];
    // A task without tiles has one unit, so that some thread finishes it.
    r->tasks[t].units = task->tiles == 0 ? 1 : min(task->tiles, MAX_UNITS);
    atomic_init(&r->tasks[t].unfinished, r->tasks[t].units);
    atomic_init(&r->tasks[t].predecessors, task->predecessors);
    sinks += task->successors.count == 0;
    if (task->predecessors == 0) {
      units += r->tasks[t].units;
      append_ready(r, t + 1);
    }
  }
  r->sinks = sinks;
  r->thread_taken[0] = true;
  for (int thread = 0; thread < r->max_threads; thread++) atomic_init(&r->cpus[thread], thread == 0 ? ax_cpu() : NONE);
  request_helpers(r, units - 1);
  run_ready_tasks(r, 0);
}

static void run_here(ax_pool *pool, const ax_program *program) {
  run *r = new_run(pool, program);
  ax_pool *outer = ax_switch_pool(pool);
  if (r->max_threads == 1) {
    for (int t = 0; t < program->task_count; t++) {
      launch(r, t, 0, 0, program->tasks[t].tiles);
      record_end(r, t);
    }
  } else {
    run_parallel(r);
    ax_switch_pool(NULL);
    ax_park(&r->done);
  }
  ax_switch_pool(outer);
  release(r);
}

typedef struct {
  ax_job job;
  ax_pool *pool;
  const ax_program *program;
  ax_parker done;
} proxy;

static void run_for_caller(ax_job *job) {
  proxy *p = (proxy *)job;
  run_here(p->pool, p->program);
  ax_unpark(&p->done, 1);
}

static bool is_same(ax_job *job, void *other) { return job == other; }

// Runs on a worker instead if the caller's stack is too small for kernels.
void ax_run(ax_pool *pool, const ax_program *program) {
  if (ax_has_large_stack()) {
    run_here(pool, program);
    return;
  }
  proxy p = {{.run = run_for_caller}, pool, program, AX_PARKER};
  if (!ax_pool_submit(pool, &p.job) && ax_pool_withdraw(pool, is_same, &p) != NULL)
    ax_stop(program->outcome, AX_TOO_MANY_BLOCKED, 0, 0);
  else
    ax_park(&p.done);
}
