// Keeps threads that work together on different CPUs. In a virtual machine Linux
// mistakes a halted CPU for a busy one and wakes a thread on its waker's CPU. The
// two can then share it for seconds while the other CPU idles. A thread is never
// pinned: its affinity is narrowed just long enough to move it.
#pragma once

#include "sync.h"

typedef struct {
  bool narrowed;
#ifdef __linux__
  cpu_set_t allowed;
#endif
} ax_affinity;

// Returns this thread's CPU, or -1 if that is unknown.
int ax_cpu(void);
// Keeps a thread off the given CPUs, if it has another, until it calls ax_restore_affinity.
void ax_avoid_cpus(ax_affinity *affinity, pthread_t thread, const atomic_int *cpus, int count);
void ax_restore_affinity(ax_affinity *affinity);
