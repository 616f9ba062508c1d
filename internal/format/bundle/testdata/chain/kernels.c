#include <math.h>
#include <stdint.h>
#include <stdlib.h>

// Goes out of its way to use the allocator and libm.
int32_t add(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
  volatile float *sums = realloc(calloc(1, 1), end * sizeof *sums), *one = aligned_alloc(64, 64);
  *one = 1;
  for (int64_t i = begin; i < end; i++) {
    sums[i] = ((float *)args[0])[i] + ((float *)args[1])[i];
    ((float *)args[2])[i] = powf(sums[i], *one);
  }
  free((void *)sums);
  free((void *)one);
  return 0;
}
