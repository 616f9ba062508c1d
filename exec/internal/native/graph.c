// Runs a task graph. Tasks are appended to one list as they become ready. Each
// thread walks that list by itself and takes tiles of every task that has some
// left: first from its own share, which is the same part of each task and so
// tends to be in its cache, then from the far end of the others' shares.
#include "graph.h"

#include <string.h>

#include "call.h"
#include "cpu.h"

enum {
  PATIENCE_NS = 1000000, // how long a thread spins for the next task before it leaves
  NUDGE_EVERY_NS = 2000000,
  MAX_UNITS = 1 << 30,   // tiles are claimed in units, so that two counts fit one word
  LINE = 64,
  NONE = -1,
};

// In the ready list, task t is t+1.
enum { UNWRITTEN = 0, FINISHED = -1 };

typedef struct {
  _Alignas(LINE) atomic_int waits;
  atomic_int unfinished; // units
  atomic_bool claimed;   // no unit is left to take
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
  int lanes, stride;
  progress *tasks;
  // claims[lane*stride+task] counts the units taken from the front of that
  // lane's share in its low half, and from the back in its high half.
  _Atomic uint64_t *claims;
  atomic_int *ready;
  atomic_bool *lane_taken;
  atomic_int *cpus; // where each lane last ran, or NONE
  _Alignas(LINE) atomic_int ready_count;
  atomic_int sinks; // unfinished tasks that nothing follows
  atomic_int refs;
  ax_parker done;
  _Alignas(LINE) atomic_int crew; // threads at work or sent for
} run;

typedef struct {
  ax_job job;
  run *run;
  atomic_int sender; // the CPU of the thread that sent for it
} helper;

static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

static void launch(run *r, int t, int lane, int64_t begin, int64_t end) {
  const ax_program *p = r->program;
  const ax_task *task = &p->tasks[t];
  if (begin == end || ax_stopped(p->outcome)) return;
  int64_t unset = 0;
  if (p->timings != NULL && __atomic_compare_exchange_n(&p->timings[t].start, &unset, ax_now() - r->began + 1, false,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    p->timings[t].thread = lane;
  ax_call_kernel(r->pool, p, t, (ax_arguments){r->args + task->operands.first, r->dims + task->dims.first, begin, end});
}

static void launch_units(run *r, int t, int lane, int64_t begin, int64_t end) {
  int64_t tiles = r->program->tasks[t].tiles, units = r->tasks[t].units;
  if (tiles != units) {
    begin = (int64_t)((__int128)tiles * begin / units);
    end = (int64_t)((__int128)tiles * end / units);
  }
  launch(r, t, lane, begin, end);
}

static void note_end(run *r, int t) {
  ax_timing *timings = r->program->timings;
  if (timings != NULL && timings[t].start != 0) timings[t].end = ax_now() - r->began + 1;
}

static void help(ax_job *job);

static void send_for_help(run *r, int64_t wanted) {
  for (int crew = r->crew; wanted > 0 && crew < r->lanes && ax_pool_has_room(r->pool);) {
    if (!atomic_compare_exchange_weak(&r->crew, &crew, crew + 1)) continue;
    helper *h = ax_new(sizeof *h);
    *h = (helper){{.run = help}, r, ax_cpu()};
    r->refs++;
    ax_pool_submit(r->pool, &h->job);
    crew++, wanted--;
  }
}

// Runs what it can get of task t, and returns true if that finished it. Each
// claim is half of what remains in a share, so the last ones are small and the
// threads finish together.
static bool take_tiles(run *r, int t, int lane) {
  progress *task = &r->tasks[t];
  int64_t units = task->units, shares = min(units, r->lanes), done = 0;
  for (int i = 0; i < shares && !atomic_load_explicit(&task->claimed, memory_order_relaxed); i++) {
    int64_t share = (lane + i) % shares, low = units * share / shares, high = units * (share + 1) / shares;
    _Atomic uint64_t *claim = &r->claims[share * r->stride + t];
    for (uint64_t seen = atomic_load(claim);;) {
      int64_t begin = low + (uint32_t)seen, end = high - (int64_t)(seen >> 32), n = (end - begin + 1) / 2;
      if (n == 0) break;
      bool own = share == lane;
      if (!atomic_compare_exchange_weak(claim, &seen, seen + ((uint64_t)n << (own ? 0 : 32)))) continue;
      launch_units(r, t, lane, own ? begin : end - n, own ? begin + n : end);
      done += n;
      send_for_help(r, n - 1); // again, since the pool may have been full when the task began
      seen = atomic_load(claim);
    }
  }
  if (done == 0) return false;
  atomic_store_explicit(&task->claimed, true, memory_order_relaxed);
  return atomic_fetch_sub(&task->unfinished, done) == done;
}

static void publish(run *r, int entry) {
  atomic_store_explicit(&r->ready[atomic_fetch_add(&r->ready_count, 1)], entry, memory_order_release);
}

// Releases the followers of task t. One that cannot be split is returned rather
// than published: its input is in this thread's cache.
static int finish(run *r, int t) {
  note_end(r, t);
  ax_span followers = r->program->tasks[t].followers;
  if (followers.count == 0 && atomic_fetch_sub(&r->sinks, 1) == 1) {
    publish(r, FINISHED);
    ax_unpark(&r->done, 1);
  }
  int kept = NONE;
  int64_t units = 0;
  for (int i = 0; i < followers.count; i++) {
    int next = r->program->followers[followers.first + i];
    if (atomic_fetch_sub(&r->tasks[next].waits, 1) != 1) continue;
    units += r->tasks[next].units;
    if (kept == NONE && r->tasks[next].units == 1)
      kept = next;
    else
      publish(r, next + 1);
  }
  send_for_help(r, units - 1);
  return kept;
}

// Moves this thread off the given CPUs, unless it has only just been moved.
static void step_aside(const atomic_int *cpus, int count) {
  static _Thread_local int64_t nudged;
  if (ax_now() - nudged < NUDGE_EVERY_NS) return;
  ax_nudge nudge;
  ax_begin_nudge(&nudge, pthread_self(), cpus, count);
  ax_end_nudge(&nudge);
  nudged = ax_now();
}

// Moves a helper off a CPU that an earlier lane is on.
static void keep_apart(run *r, int lane) {
  int cpu = ax_cpu(), other = 0;
  if (r->cpus[lane] != cpu) r->cpus[lane] = cpu;
  while (other < lane && r->cpus[other] != cpu) other++;
  if (other < lane && cpu != NONE) step_aside(r->cpus, r->lanes);
}

// Works until the run ends or has nothing to offer. Leaving early is safe, since
// whoever publishes a task goes on to look at it.
static void take_part(run *r, int lane) {
  for (atomic_int *next = r->ready;; next++) {
    ax_spin spin = {0};
    int entry;
    while ((entry = atomic_load_explicit(next, memory_order_acquire)) == UNWRITTEN &&
           ax_spin_within(&spin, PATIENCE_NS)) {
    }
    if (entry == UNWRITTEN || entry == FINISHED) break;
    keep_apart(r, lane);
    if (!take_tiles(r, entry - 1, lane)) continue;
    for (int t = finish(r, entry - 1); t != NONE; t = finish(r, t)) launch_units(r, t, lane, 0, 1);
  }
  r->cpus[lane] = NONE;
  r->lane_taken[lane] = false;
  r->crew--;
}

static void release(run *r) {
  if (atomic_fetch_sub(&r->refs, 1) == 1) ax_delete(r);
}

static void help(ax_job *job) {
  helper *h = (helper *)job;
  run *r = h->run;
  // On its sender's CPU a worker gets a turn only after a short run has ended, when
  // keep_apart finds no one to avoid. It would miss every later run in the same way.
  if (h->sender != NONE && h->sender == ax_cpu()) step_aside(&h->sender, 1);
  ax_delete(job);
  int lane = 0;
  while (atomic_exchange(&r->lane_taken[lane], true)) lane = (lane + 1) % r->lanes;
  take_part(r, lane);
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
  *size += (bytes + LINE - 1) / LINE * LINE;
  return at;
}

static run *new_run(ax_pool *pool, const ax_program *p) {
  size_t lanes = ax_pool_seats(pool), shared = lanes > 1 ? p->task_count : 0, stride = (shared + 7) / 8 * 8, size = 0;
  reserve(&size, sizeof(run));
  size_t tasks = reserve(&size, shared * sizeof(progress));
  size_t claims = reserve(&size, lanes * stride * sizeof(uint64_t));
  size_t ready = reserve(&size, (shared + 1) * sizeof(int));
  size_t lane_taken = reserve(&size, lanes);
  size_t cpus = reserve(&size, lanes * sizeof(int));
  size_t args = reserve(&size, p->operand_count * sizeof(void *));
  size_t dims = reserve(&size, p->dim_count * sizeof(int64_t));
  char *block = aligned_alloc(LINE, size);
  if (block == NULL) ax_die("out of memory");
  ax_count_live(1);
  run *r = memset(block, 0, args);
  *r = (run){.pool = pool, .program = p, .began = ax_now(), .lanes = lanes, .stride = stride,
             .tasks = (void *)(block + tasks), .claims = (void *)(block + claims), .ready = (void *)(block + ready),
             .lane_taken = (void *)(block + lane_taken), .args = (void *)(block + args), .dims = (void *)(block + dims),
             .cpus = (void *)(block + cpus), .crew = 1, .refs = 1, .done = AX_PARKER};
  bind(r, p);
  return r;
}

static void run_together(run *r) {
  int64_t units = 0;
  int sinks = 0;
  for (int t = 0; t < r->program->task_count; t++) {
    const ax_task *task = &r->program->tasks[t];
    // A task without tiles has one unit, so that someone releases its followers.
    r->tasks[t].units = task->tiles == 0 ? 1 : min(task->tiles, MAX_UNITS);
    atomic_init(&r->tasks[t].unfinished, r->tasks[t].units);
    atomic_init(&r->tasks[t].waits, task->waits);
    sinks += task->followers.count == 0;
    if (task->waits == 0) {
      units += r->tasks[t].units;
      publish(r, t + 1);
    }
  }
  r->sinks = sinks;
  r->lane_taken[0] = true;
  for (int lane = 0; lane < r->lanes; lane++) atomic_init(&r->cpus[lane], lane == 0 ? ax_cpu() : NONE);
  send_for_help(r, units - 1);
  take_part(r, 0);
}

static void run_here(ax_pool *pool, const ax_program *program) {
  run *r = new_run(pool, program);
  ax_pool *outer = ax_sit(pool);
  if (r->lanes == 1) {
    for (int t = 0; t < program->task_count; t++) {
      launch(r, t, 0, 0, program->tasks[t].tiles);
      note_end(r, t);
    }
  } else {
    run_together(r);
    ax_sit(NULL);
    ax_park(&r->done);
  }
  ax_sit(outer);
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

void ax_run(ax_pool *pool, const ax_program *program) {
  if (ax_has_stack()) {
    run_here(pool, program);
    return;
  }
  proxy p = {{.run = run_for_caller}, pool, program, AX_PARKER};
  if (!ax_pool_submit(pool, &p.job) && ax_pool_withdraw(pool, is_same, &p) != NULL)
    ax_stop(program->outcome, AX_TOO_MANY_BLOCKED, 0, 0);
  else
    ax_park(&p.done);
}
