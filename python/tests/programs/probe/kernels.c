// A kernel that shows a test where its input is, and runs for as long as the test wants.
#include <stdint.h>
#include <unistd.h>

int64_t mlirAsyncRuntimGetNumWorkerThreads(void);

// It sets flags[0] when it starts, and is slow until the test sets flags[1].
int32_t probe(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
  volatile int32_t *flags = args[0];
  flags[0] = mlirAsyncRuntimGetNumWorkerThreads() > 0;
  if (!flags[1]) usleep(10000);
  if (begin == 0) *(uint64_t *)args[1] = (uintptr_t)flags;
  return 0;
}
