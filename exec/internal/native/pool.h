// The worker pool. A thread needs one of its slots to compute, and is then active.
// A thread that blocks gives up its slot and another takes it, so nested waits
// cannot starve the pool, and a wait never runs other work on its own stack.
//
// A worker is running a job, searching for one, blocked or asleep. Whoever queues a
// job or frees a slot wakes or starts a worker if a slot is free and there are more
// queued jobs than searching workers. A caller of ax_run, or a thread that unblocks,
// takes a slot even if none is free; a worker then gives one up after its job.
#pragma once

#include "sync.h"

enum { AX_MAX_BLOCKED = 1024 };

typedef struct ax_pool ax_pool;

// An ax_job is the first field of a larger struct, which its run function owns.
typedef struct ax_job {
  struct ax_job *next;
  void (*run)(struct ax_job *);
} ax_job;

ax_pool *ax_pool_new(int slots);
// Waits until every job has run and every worker has exited. Later jobs still run.
void ax_pool_stop(ax_pool *pool);
void ax_pool_free(ax_pool *pool);
int ax_pool_slots(const ax_pool *pool);
// Reports whether a job submitted now is likely to start at once.
bool ax_pool_has_room(ax_pool *pool);
// Reports whether a thread besides this one has a slot.
bool ax_pool_others_active(ax_pool *pool);
// Queues a job. It returns false if the job must wait because no thread could be started.
bool ax_pool_submit(ax_pool *pool, ax_job *job);
// Takes the queued jobs that match out of the queue, and returns them as a list.
ax_job *ax_pool_withdraw(ax_pool *pool, bool (*match)(ax_job *, void *), void *arg);

// Reports whether this thread's stack is large enough for kernels.
bool ax_has_large_stack(void);

// Gives this thread a slot in pool, or none for NULL, and returns its previous pool.
ax_pool *ax_switch_pool(ax_pool *pool);

// These two bracket a blocking wait. The first returns false if too many threads
// are blocked, or no thread could be started in this one's place. On a thread
// without a slot they do nothing.
bool ax_block(void);
void ax_unblock(void);
