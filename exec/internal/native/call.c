#include "call.h"

#include <setjmp.h>
#include <string.h>

enum { AWAIT_SPIN_NS = 20000 };

enum { RESUME = 1, LEAVE };

typedef struct {
  ax_pool *pool;
  const ax_program *program;
  int task;
  // active counts the coroutines that are queued or running, and the kernel
  // unless it is blocked. Only they can raise it, so 0 is final.
  _Atomic int64_t active;
  ax_registry registry; // its lock also guards blocked
  ax_link blocked;
} call;

typedef struct {
  ax_subscriber subscriber;
  call *call;
  void (*resume)(void *);
  void *coroutine;
} resumption;

// A frame is where a thread entered compiled code.
typedef struct {
  call *call;
  bool is_kernel;
  resumption *next; // to run on this thread as soon as the present coroutine suspends
  jmp_buf exit;
} frame;

typedef struct {
  ax_link link;
  frame *frame;
  bool awaits; // true if it waits for an object, false if for the call's end
  ax_parker parker;
} blocked_thread;

typedef struct {
  ax_subscriber subscriber;
  blocked_thread *thread;
} wakeup;

static _Thread_local frame *current;

static frame *this_frame(void) {
  if (current == NULL) ax_die("called from a thread or a constructor that is not part of a run");
  return current;
}

uintptr_t ax_call_owner(void) { return current == NULL ? 0 : current->call->program->owner; }
ax_registry *ax_call_registry(void) { return &this_frame()->call->registry; }
ax_pool *ax_call_pool(void) { return this_frame()->call->pool; }

// The thread that brings active to 0 ends the call, and makes all blocked threads leave.
static void deactivate(call *c) {
  if (--c->active != 0) return;
  blocked_thread *kernel = NULL; // woken last, since the call is on its stack
  for (ax_link *link = c->blocked.next; link != &c->blocked;) {
    blocked_thread *thread = (blocked_thread *)link;
    link = link->next;
    if (thread->awaits) ax_stop(c->program->outcome, AX_STALLED, c->task, 0);
    if (thread->frame->is_kernel)
      kernel = thread;
    else
      ax_unpark(&thread->parker, LEAVE);
  }
  ax_unpark(&kernel->parker, LEAVE);
}

static void run_coroutines(ax_job *job) {
  frame f;
  f.call = ((resumption *)job)->call;
  f.is_kernel = false;
  f.next = (resumption *)job;
  current = &f;
  if (_setjmp(f.exit) == 0) {
    while (f.next != NULL) {
      resumption r = *f.next;
      ax_delete(f.next);
      f.next = NULL;
      if (!ax_stopped(f.call->program->outcome)) r.resume(r.coroutine);
    }
    deactivate(f.call);
  }
  current = NULL;
}

static bool belongs_to(ax_job *job, void *c) { return job->run == run_coroutines && ((resumption *)job)->call == c; }

// Stops the run from an active thread. It also removes the call's queued coroutines,
// since there may be no other thread to do so.
static void fail(call *c, int reason, int status) {
  ax_stop(c->program->outcome, reason, c->task, status);
  for (ax_job *job = ax_pool_withdraw(c->pool, belongs_to, c), *next; job != NULL; job = next) {
    next = job->next;
    ax_delete(job);
    c->active--;
  }
}

static void submit(resumption *r) {
  r->call->active++;
  ax_pool_submit(r->call->pool, &r->subscriber.job);
}

// A coroutine completes its results just before it ends, so the first coroutine
// that it wakes runs next on the same thread, with no queue and no recursion.
static void notify_coroutine(ax_subscriber *subscriber, ax_object *source) {
  frame *f = this_frame();
  if (source == NULL)
    ax_delete(subscriber);
  else if (!f->is_kernel && f->next == NULL)
    f->next = (resumption *)subscriber;
  else
    submit((resumption *)subscriber);
}

void ax_call_resume(ax_object *object, void (*resume)(void *), void *coroutine) {
  call *c = this_frame()->call;
  if (ax_stopped(c->program->outcome)) ax_call_abandon(AX_CANCELED);
  resumption *r = ax_new(sizeof *r);
  *r = (resumption){{{.run = run_coroutines}, notify_coroutine}, c, resume, coroutine};
  if (object == NULL)
    submit(r);
  else
    ax_subscribe(object, &r->subscriber);
}

static void notify_thread(ax_subscriber *subscriber, ax_object *source) {
  blocked_thread *thread = ((wakeup *)subscriber)->thread;
  ax_delete(subscriber);
  if (source == NULL) return;
  call *c = thread->frame->call;
  c->active++;
  ax_list_remove(&c->registry.lock, &thread->link);
  ax_unpark(&thread->parker, RESUME);
}

// Waits for object or, with NULL, until nothing else of the call is active.
static int block(frame *f, ax_object *object) {
  call *c = f->call;
  if (f->next != NULL) submit(f->next);
  f->next = NULL;
  blocked_thread self = {.frame = f, .awaits = object != NULL, .parker = AX_PARKER};
  ax_list_add(&c->registry.lock, &c->blocked, &self.link);
  if (object != NULL) {
    wakeup *w = ax_new(sizeof *w);
    *w = (wakeup){{.notify = notify_thread}, &self};
    ax_subscribe(object, &w->subscriber);
  }
  if (!ax_block()) fail(c, AX_TOO_MANY_BLOCKED, 0);
  deactivate(c);
  int message = ax_park(&self.parker);
  ax_unblock();
  return message;
}

void ax_call_await(ax_object *object) {
  frame *f = this_frame();
  // Giving up the slot costs two thread switches, and many waits are shorter.
  ax_spin spin = {0};
  while (!object->done && f->next == NULL && ax_pool_others_active(f->call->pool) && ax_spin_within(&spin, AWAIT_SPIN_NS)) {
  }
  if (!object->done && block(f, object) == LEAVE) _longjmp(f->exit, 1);
}

void ax_call_abandon(int reason) {
  frame *f = this_frame();
  fail(f->call, reason, 0);
  block(f, NULL);
  _longjmp(f->exit, 1);
}

#define EIGHT(a, i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]
#define EIGHT_POINTERS void *, void *, void *, void *, void *, void *, void *, void *

// The caller cleans the stack in every C ABI that Go runs on, so a function may be
// given more arguments than it takes.
static uintptr_t call_mlir(const ax_task *task, void **args) {
  void *a[AX_MAX_MLIR_ARGS] = {0};
  memcpy(a, args, task->operands.count * sizeof *a);
  uintptr_t (*function)(EIGHT_POINTERS, EIGHT_POINTERS, EIGHT_POINTERS, EIGHT_POINTERS) = (void *)task->kernel;
  return function(EIGHT(a, 0), EIGHT(a, 8), EIGHT(a, 16), EIGHT(a, 24));
}

static void invoke(call *c, const ax_arguments *a) {
  const ax_task *task = &c->program->tasks[c->task];
  int32_t status = 0;
  if (task->convention == AX_TILES) {
    int32_t (*kernel)(void *const *, const int64_t *, int64_t, int64_t) = (void *)task->kernel;
    status = kernel(a->args, a->dims, a->begin, a->end);
  } else if (task->convention == AX_MLIR_TOKEN) {
    ax_object *token = (ax_object *)call_mlir(task, a->args);
    ax_call_await(token);
    if (token->failed) fail(c, AX_TOKEN_FAILED, 0);
    ax_drop_ref(token, 1);
  } else {
    uintptr_t result = call_mlir(task, a->args);
    if (task->convention == AX_MLIR_STATUS) status = (int32_t)result;
  }
  if (status != 0) fail(c, AX_FAULT, status);
}

static bool is_alone(call *c) {
  // Under the lock no thread can slip from active to blocked between the two reads.
  ax_acquire(&c->registry.lock);
  bool alone = c->active == 1 && c->blocked.next == &c->blocked;
  ax_release(&c->registry.lock);
  return alone;
}

void ax_call_kernel(ax_pool *pool, const ax_program *program, int task, ax_arguments arguments) {
  call c = {.pool = pool, .program = program, .task = task, .active = 1};
  ax_list_init(&c.registry.objects);
  ax_list_init(&c.blocked);
  frame f;
  f.call = &c;
  f.is_kernel = true;
  f.next = NULL;
  current = &f;
  if (_setjmp(f.exit) == 0) {
    invoke(&c, &arguments);
    if (!is_alone(&c)) block(&f, NULL);
  }
  current = NULL;
  ax_reclaim(&c.registry);
}
