#include <malloc.h>
#include <sys/resource.h>

// glibc reserves 64 MiB of address space for each thread that calls malloc. Under
// ulimit -v, a few threads would take what Go needs for its heap, and Go cannot
// recover from that. This runs before Go starts any thread.
#ifdef M_ARENA_MAX
__attribute__((constructor)) static void share_one_malloc_arena(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
}
#endif
