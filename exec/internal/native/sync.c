#include "sync.h"

#include <stdio.h>
#include <string.h>

// After this long a spinner yields, in case the thread it waits for needs its core.
enum { YIELD_AFTER_NS = 10000 };

enum { WAITING = 0, SLEEPING = -1 };

bool ax_spin_within(ax_spin *spin, int64_t limit) {
  ax_pause();
  if (++spin->turns % 16 != 0) return true;
  int64_t now = ax_now();
  if (spin->start == 0) spin->start = now;
  if (now - spin->start >= limit) return false;
  if (now - spin->start >= YIELD_AFTER_NS) sched_yield();
  return true;
}

int ax_park(ax_parker *parker) {
  int state = WAITING;
  if (atomic_compare_exchange_strong(&parker->state, &state, SLEEPING)) {
    pthread_mutex_lock(&parker->mutex);
    while ((state = atomic_load(&parker->state)) == SLEEPING) pthread_cond_wait(&parker->cond, &parker->mutex);
    pthread_mutex_unlock(&parker->mutex);
    pthread_cond_destroy(&parker->cond);
    pthread_mutex_destroy(&parker->mutex);
  }
  return state;
}

void ax_unpark(ax_parker *parker, int message) {
  int state = WAITING;
  if (atomic_compare_exchange_strong(&parker->state, &state, message)) return;
  pthread_mutex_lock(&parker->mutex);
  atomic_store(&parker->state, message);
  pthread_cond_signal(&parker->cond);
  pthread_mutex_unlock(&parker->mutex);
}

// Threads count in separate cache lines; only the sum means anything.
enum { COUNTERS = 32 };
static struct {
  _Alignas(64) _Atomic int64_t n;
} live[COUNTERS];

void ax_count_live(int by) {
  static atomic_uint threads;
  static _Thread_local unsigned mine;
  if (mine == 0) mine = ++threads;
  atomic_fetch_add_explicit(&live[mine % COUNTERS].n, by, memory_order_relaxed);
}

int64_t ax_live(void) {
  int64_t sum = 0;
  for (int i = 0; i < COUNTERS; i++) sum += live[i].n;
  return sum;
}

void *ax_try_new(size_t size) {
  void *block = malloc(size);
  if (block == NULL) return NULL;
  ax_count_live(1); // also keeps the compiler from making this a calloc, which skips glibc's thread cache
  return memset(block, 0, size);
}

void *ax_new(size_t size) {
  void *block = ax_try_new(size);
  if (block == NULL) ax_die("out of memory");
  return block;
}

void ax_delete(void *block) {
  ax_count_live(-1);
  free(block);
}

void ax_die(const char *why) {
  fprintf(stderr, "async runtime: %s\n", why);
  abort();
}
