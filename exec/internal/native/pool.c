#include "pool.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "cpu.h"

enum {
  IDLE_SPIN_NS = 50000, // keeps a worker awake between two runs in a loop
  SPARE_WORKERS = 16,   // sleepers kept beyond the slots, to replace threads that block
  STACK_BYTES = 8 << 20,
  ENOUGH_STACK_BYTES = 2 << 20,
};

typedef struct sleeper {
  struct sleeper *next;
  ax_pool *pool;
  pthread_t thread;
  ax_affinity affinity;
  ax_parker parker;
} sleeper;

struct ax_pool {
  int slots;
  // The lock guards the rest. The atomic fields are also read without it.
  ax_lock lock;
  ax_job *head, **tail;
  atomic_int queued;
  atomic_int active;    // threads that have a slot; may briefly exceed slots
  atomic_int searching; // active workers without a job
  int workers, blocked, sleeping;
  sleeper *sleepers;
  bool stopped;
};

static _Thread_local ax_pool *current_pool; // in which this thread has a slot
static _Thread_local bool is_worker;

static void *work(void *arg);

ax_pool *ax_pool_new(int slots) {
  ax_pool *pool = calloc(1, sizeof *pool);
  if (pool == NULL) ax_die("out of memory");
  pool->slots = slots;
  pool->tail = &pool->head;
  return pool;
}

int ax_pool_slots(const ax_pool *pool) { return pool->slots; }

static int count_workers(ax_pool *pool) {
  ax_acquire(&pool->lock);
  int workers = pool->workers;
  ax_release(&pool->lock);
  return workers;
}

bool ax_has_large_stack(void) {
#ifdef __linux__
  // Go's threads get the default size, which musl or ulimit -s can make small, and a thread that
  // calls in from C may have any. The first thread's is the default, and asking for it is slow.
  static _Thread_local size_t size;
  pthread_attr_t attr;
  if (size == 0 && (syscall(SYS_gettid) == getpid() ? pthread_getattr_default_np(&attr) : pthread_getattr_np(pthread_self(), &attr)) == 0) {
    pthread_attr_getstacksize(&attr, &size);
    pthread_attr_destroy(&attr);
  }
  return is_worker || size >= ENOUGH_STACK_BYTES;
#else
  return is_worker || pthread_get_stacksize_np(pthread_self()) >= ENOUGH_STACK_BYTES;
#endif
}

bool ax_pool_others_active(ax_pool *pool) { return pool->active > 1; }

bool ax_pool_has_room(ax_pool *pool) { return pool->active < pool->slots || pool->searching > pool->queued; }

// Changes a counter that only the lock's holder writes, without a bus lock.
static void add_locked(atomic_int *counter, int by) {
  atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + by, memory_order_relaxed);
}

// Starts a thread that sleeps until it is woken, or returns NULL.
static sleeper *spawn(ax_pool *pool) {
  sleeper *s = ax_new(sizeof *s);
  s->pool = pool;
  s->parker = AX_PARKER;
  pthread_attr_t attr;
  pthread_attr_init(&attr);
  pthread_attr_setstacksize(&attr, STACK_BYTES);
  pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
  int err = pthread_create(&s->thread, &attr, work, s);
  pthread_attr_destroy(&attr);
  if (err == 0) return s;
  ax_delete(s);
  return NULL;
}

static void park_worker(sleeper *self) {
  ax_park(&self->parker);
  ax_restore_affinity(&self->affinity);
}

static sleeper *activate_sleeper(ax_pool *pool) {
  add_locked(&pool->active, 1);
  add_locked(&pool->searching, 1);
  sleeper *s = pool->sleepers;
  if (s != NULL) {
    pool->sleepers = s->next;
    pool->sleeping--;
  }
  return s;
}

// Releases the lock, and wakes a worker if a job needs one and a slot is free. It
// returns false if that needed a new thread and none could be started.
static bool release_and_wake(ax_pool *pool, bool avoid_this_cpu) {
  if (pool->queued <= pool->searching || pool->active >= pool->slots) {
    ax_release(&pool->lock);
    return true;
  }
  sleeper *s = activate_sleeper(pool);
  if (s == NULL) pool->workers++;
  ax_release(&pool->lock);
  if (s != NULL || (s = spawn(pool)) != NULL) {
    if (avoid_this_cpu) ax_avoid_cpus(&s->affinity, s->thread, &(atomic_int){ax_cpu()}, 1);
    ax_unpark(&s->parker, 1);
    return true;
  }
  ax_acquire(&pool->lock);
  add_locked(&pool->active, -1);
  add_locked(&pool->searching, -1);
  pool->workers--;
  ax_release(&pool->lock);
  return false;
}

// Workers queue at the front. If many jobs each wait for a child, the children then
// run before the next parent starts, and few threads are blocked at a time.
bool ax_pool_submit(ax_pool *pool, ax_job *job) {
  ax_acquire(&pool->lock);
  ax_job **at = is_worker ? &pool->head : pool->tail;
  if ((job->next = *at) == NULL) pool->tail = &job->next;
  *at = job;
  add_locked(&pool->queued, 1);
  return release_and_wake(pool, current_pool != NULL);
}

static ax_job *unlink_job(ax_pool *pool, ax_job **at) {
  ax_job *job = *at;
  if ((*at = job->next) == NULL) pool->tail = at;
  add_locked(&pool->queued, -1);
  return job;
}

ax_job *ax_pool_withdraw(ax_pool *pool, bool (*match)(ax_job *, void *), void *arg) {
  ax_job *taken = NULL;
  ax_acquire(&pool->lock);
  for (ax_job **at = &pool->head; *at != NULL;) {
    if (!match(*at, arg)) {
      at = &(*at)->next;
      continue;
    }
    ax_job *job = unlink_job(pool, at);
    job->next = taken;
    taken = job;
  }
  ax_release(&pool->lock);
  return taken;
}

// Returns the next job, or NULL when this worker should give up its slot. The
// lock is held before and after.
static ax_job *search(ax_pool *pool) {
  ax_spin spin = {0};
  for (bool spinning = !pool->stopped; pool->active <= pool->slots;) {
    if (pool->head != NULL) return unlink_job(pool, &pool->head);
    if (!spinning) break;
    ax_release(&pool->lock);
    while (pool->queued == 0 && (spinning = ax_spin_within(&spin, IDLE_SPIN_NS))) {
    }
    ax_acquire(&pool->lock);
  }
  return NULL;
}

// A worker starts, and wakes, already counted as active and searching.
static void *work(void *arg) {
  ax_pool *pool = current_pool = ((sleeper *)arg)->pool;
  is_worker = true;
  park_worker(arg);
  ax_delete(arg);
  ax_acquire(&pool->lock);
  for (;;) {
    ax_job *job = search(pool);
    add_locked(&pool->searching, -1);
    if (job != NULL) {
      ax_release(&pool->lock);
      job->run(job);
      ax_acquire(&pool->lock);
      add_locked(&pool->searching, 1);
      continue;
    }
    add_locked(&pool->active, -1);
    if (pool->stopped || pool->sleeping >= pool->slots + SPARE_WORKERS) break;
    sleeper self = {.next = pool->sleepers, .thread = pthread_self(), .parker = AX_PARKER};
    pool->sleepers = &self;
    pool->sleeping++;
    ax_release(&pool->lock);
    park_worker(&self);
    ax_acquire(&pool->lock);
  }
  pool->workers--;
  ax_release(&pool->lock);
  return NULL;
}

void ax_pool_stop(ax_pool *pool) {
  ax_acquire(&pool->lock);
  pool->stopped = true;
  while (pool->sleepers != NULL) ax_unpark(&activate_sleeper(pool)->parker, 1);
  ax_release(&pool->lock);
  for (long delay = 10000; count_workers(pool) > 0; delay += delay < 5000000 ? delay : 0)
    nanosleep(&(struct timespec){.tv_nsec = delay}, NULL);
}

void ax_pool_free(ax_pool *pool) {
  ax_pool_stop(pool);
  free(pool);
}

ax_pool *ax_switch_pool(ax_pool *pool) {
  ax_pool *old = current_pool;
  if (old == pool) return old;
  if (old != NULL) {
    ax_acquire(&old->lock);
    add_locked(&old->active, -1);
    release_and_wake(old, false);
  }
  if (pool != NULL) {
    ax_acquire(&pool->lock);
    add_locked(&pool->active, 1);
    ax_release(&pool->lock);
  }
  current_pool = pool;
  return old;
}

bool ax_block(void) {
  ax_pool *pool = current_pool;
  if (pool == NULL) return true;
  ax_acquire(&pool->lock);
  add_locked(&pool->active, -1);
  bool within_limit = ++pool->blocked <= AX_MAX_BLOCKED;
  return release_and_wake(pool, false) && within_limit;
}

void ax_unblock(void) {
  ax_pool *pool = current_pool;
  if (pool == NULL) return;
  ax_acquire(&pool->lock);
  add_locked(&pool->active, 1);
  pool->blocked--;
  ax_release(&pool->lock);
}
