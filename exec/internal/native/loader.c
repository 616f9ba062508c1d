// glibc aborts at the next dlopen in a child that was forked while a library was being loaded or
// unloaded. So a fork waits for that to end.
#include "loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

void *ax_dlopen(const char *path, int flags) {
  pthread_mutex_lock(&loading);
  void *handle = dlopen(path, flags);
  pthread_mutex_unlock(&loading);
  return handle;
}

void ax_dlclose(void *handle) {
  pthread_mutex_lock(&loading);
  dlclose(handle);
  pthread_mutex_unlock(&loading);
}

#ifdef __linux__
static _Thread_local bool held_for_fork;

// The wait has a limit, since a library's constructor or destructor may itself wait for the fork.
static void before_fork(void) {
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec += 2;
  held_for_fork = pthread_mutex_timedlock(&loading, &limit) == 0;
}

static void after_fork(void) {
  if (held_for_fork) pthread_mutex_unlock(&loading);
}

__attribute__((constructor)) static void hold_forks(void) { pthread_atfork(before_fork, after_fork, after_fork); }
#endif
