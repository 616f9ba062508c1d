// Small kernels for the tests. Unless one says otherwise, a tile is an element.
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define KERNEL(name) int32_t name(void *const *args, const int64_t *dims, int64_t begin, int64_t end)
#define EACH(i) for (int64_t i = begin; i < end; i++)

KERNEL(exponential) {
  EACH(i)((float *)args[1])[i] = expf(((float *)args[0])[i]);
  return 0;
}

KERNEL(add) {
  EACH(i)((float *)args[2])[i] = ((float *)args[0])[i] + ((float *)args[1])[i];
  return 0;
}

// Reads the other end of its second input, so it needs all of that to be done.
KERNEL(mix) {
  const uint32_t *a = args[0], *b = args[1];
  EACH(i)((uint32_t *)args[2])[i] = a[i] * 31 + b[dims[0] - 1 - i] + dims[1];
  return 0;
}

// Adds up the number of tiles that it was given, and their indexes.
KERNEL(tally) {
  uint64_t *sums = args[0], n = end - begin;
  __atomic_fetch_add(&sums[0], n, __ATOMIC_RELAXED);
  __atomic_fetch_add(&sums[1], (uint64_t)((__int128)n * (begin + (__int128)end - 1) / 2), __ATOMIC_RELAXED);
  return 0;
}

KERNEL(echo_dims) {
  EACH(i)((int64_t *)args[0])[i] = dims[i];
  return 0;
}

KERNEL(return_input) { return *(int32_t *)args[0]; }

KERNEL(nothing) { return 0; }

KERNEL(use_stack) {
  volatile char scratch[1 << 20];
  for (int i = sizeof scratch - 1; i >= 0; i -= 1024) scratch[i] = 1;
  return 0;
}

// Counts itself in flags[0], then waits until that reaches dims[0] or flags[1] is
// set. The flags are an input, which the test shares with the kernel.
KERNEL(meet) {
  int32_t *flags = args[0];
  __atomic_fetch_add(&flags[0], 1, __ATOMIC_SEQ_CST);
  for (int naps = 0; __atomic_load_n(&flags[0], __ATOMIC_SEQ_CST) < dims[0] && !__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST); naps++) {
    if (naps == 300000) return 1;
    nanosleep(&(struct timespec){.tv_nsec = 100000}, 0);
  }
  return 0;
}

static int32_t calls;

KERNEL(count_calls) {
  *(int32_t *)args[0] = ++calls;
  return 0;
}

KERNEL(nap) {
  __atomic_fetch_add((int32_t *)args[0], 1, __ATOMIC_SEQ_CST);
  nanosleep(&(struct timespec){.tv_nsec = 1000000}, 0);
  return 0;
}

// Counts its tiles in flags[0]. Each takes a millisecond.
KERNEL(nap_each) {
  EACH(i) nap(args, dims, i, i + 1);
  return 0;
}

// Sets flags[0] and waits for flags[1]. From then on each launch sleeps, until two
// threads have run one; that sets flags[2].
KERNEL(await_company) {
  static _Thread_local char me;
  int32_t *flags = args[0];
  if (!me && __atomic_exchange_n(&flags[0], me = 1, __ATOMIC_SEQ_CST)) __atomic_store_n(&flags[2], 1, __ATOMIC_SEQ_CST);
  while (!__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST)) nanosleep(&(struct timespec){.tv_nsec = 100000}, 0);
  for (int naps = 0; naps < 200 && !__atomic_load_n(&flags[2], __ATOMIC_SEQ_CST); naps++)
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, 0);
  return 0;
}

// An MLIR function of 32 integers, which returns the last.
#define EIGHT(a) int64_t a##0, int64_t a##1, int64_t a##2, int64_t a##3, int64_t a##4, int64_t a##5, int64_t a##6, int64_t a##7
int32_t last_of_32(EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d)) { return d7; }

// Returns once dims[0] threads have called it. It sleeps, since they may be many.
KERNEL(gather) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static pthread_cond_t full = PTHREAD_COND_INITIALIZER;
  static int64_t present;
  pthread_mutex_lock(&lock);
  if (++present == dims[0]) pthread_cond_broadcast(&full);
  while (present < dims[0]) pthread_cond_wait(&full, &lock);
  pthread_mutex_unlock(&lock);
  return 0;
}

int64_t mlirAsyncRuntimGetNumWorkerThreads(void);

KERNEL(count_threads) {
  *(int64_t *)args[0] = mlirAsyncRuntimGetNumWorkerThreads();
  return 0;
}
