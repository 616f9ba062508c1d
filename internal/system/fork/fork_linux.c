#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int delays, waiting_forks;
static int *private_fds, private_count;

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  waiting_forks++;
  while (delays > 0) pthread_cond_wait(&changed, &lock);
  waiting_forks--;
}

static void in_parent(void) {
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

static void in_child(void) {
  while (private_count > 0) close(private_fds[--private_count]);
  waiting_forks = 0;
  changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

// A waiting fork goes first, or overlapping delays could starve it. That wait is limited,
// since the fork may be waiting for an outer delay of this very caller.
void ax_delay_forks(void) {
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec++;
  pthread_mutex_lock(&lock);
  while (waiting_forks > 0 && pthread_cond_timedwait(&changed, &lock, &limit) == 0) {
  }
  delays++;
  pthread_mutex_unlock(&lock);
}

void ax_allow_forks(void) {
  pthread_mutex_lock(&lock);
  if (--delays == 0) pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

bool ax_add_private_fd(int fd) {
  pthread_mutex_lock(&lock);
  int *grown = realloc(private_fds, (private_count + 1) * sizeof(int));
  if (grown != NULL) {
    private_fds = grown;
    private_fds[private_count++] = fd;
  }
  pthread_mutex_unlock(&lock);
  return grown != NULL;
}

void ax_remove_private_fd(int fd) {
  pthread_mutex_lock(&lock);
  for (int i = 0; i < private_count; i++)
    if (private_fds[i] == fd) private_fds[i] = private_fds[--private_count];
  pthread_mutex_unlock(&lock);
}
