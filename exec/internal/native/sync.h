// Locks and waits for critical sections that last nanoseconds.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline int64_t ax_now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (int64_t)t.tv_sec * 1000000000 + t.tv_nsec;
}

static inline void ax_pause(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// An ax_spin paces a busy wait. It starts zeroed.
typedef struct {
  unsigned turns;
  int64_t start;
} ax_spin;

// Waits a moment, and returns false once the wait has lasted limit nanoseconds.
bool ax_spin_within(ax_spin *spin, int64_t limit);

typedef atomic_bool ax_lock;

static inline void ax_acquire(ax_lock *lock) {
  ax_spin spin = {0};
  while (atomic_exchange_explicit(lock, true, memory_order_acquire))
    while (atomic_load_explicit(lock, memory_order_relaxed)) ax_spin_within(&spin, INT64_MAX);
}

static inline void ax_release(ax_lock *lock) {
  atomic_store_explicit(lock, false, memory_order_release);
}

// An ax_parker carries one message, a positive number, to one waiting thread,
// which may free it as soon as ax_park returns.
typedef struct {
  atomic_int state;
  pthread_mutex_t mutex;
  pthread_cond_t cond;
} ax_parker;

#define AX_PARKER ((ax_parker){0, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER})

int ax_park(ax_parker *parker);
void ax_unpark(ax_parker *parker, int message);

// An ax_link is a member, or the head, of a circular list that a lock guards.
typedef struct ax_link {
  struct ax_link *prev, *next;
} ax_link;

static inline void ax_list_init(ax_link *head) { head->prev = head->next = head; }

static inline void ax_list_add(ax_lock *lock, ax_link *head, ax_link *link) {
  ax_acquire(lock);
  *link = (ax_link){head, head->next};
  head->next->prev = link;
  head->next = link;
  ax_release(lock);
}

static inline void ax_list_remove(ax_lock *lock, ax_link *link) {
  ax_acquire(lock);
  link->prev->next = link->next;
  link->next->prev = link->prev;
  ax_release(lock);
}

// Allocates a few zeroed bytes of bookkeeping. Like Go, it ends the process if
// there is no memory even for those.
void *ax_new(size_t size);
// Like ax_new, for a size that a program chose: it returns NULL on failure.
void *ax_try_new(size_t size);
void ax_delete(void *block);

_Noreturn void ax_die(const char *why);

// Counts the blocks that the runtime holds, in all pools, for leak checks.
int64_t ax_live(void);
void ax_count_live(int by);
