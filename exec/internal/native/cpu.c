#include "cpu.h"

#ifdef __linux__

int ax_cpu(void) { return sched_getcpu(); }

void ax_avoid_cpus(ax_affinity *affinity, pthread_t thread, const atomic_int *cpus, int count) {
  affinity->narrowed = false;
  if (pthread_getaffinity_np(thread, sizeof affinity->allowed, &affinity->allowed) != 0) return;
  cpu_set_t rest = affinity->allowed;
  for (int i = 0; i < count; i++) {
    int cpu = cpus[i];
    if (cpu >= 0 && cpu < CPU_SETSIZE) CPU_CLR(cpu, &rest);
  }
  affinity->narrowed = CPU_COUNT(&rest) > 0 && pthread_setaffinity_np(thread, sizeof rest, &rest) == 0;
}

void ax_restore_affinity(ax_affinity *affinity) {
  if (affinity->narrowed) sched_setaffinity(0, sizeof affinity->allowed, &affinity->allowed);
}

#else

int ax_cpu(void) { return -1; }
void ax_avoid_cpus(ax_affinity *affinity, pthread_t thread, const atomic_int *cpus, int count) {}
void ax_restore_affinity(ax_affinity *affinity) {}

#endif
