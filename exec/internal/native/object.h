// Tokens, values and groups. All three are one reference-counted object that is
// pending until it is completed, and then notifies its subscribers.
#pragma once

#include <stddef.h>

#include "pool.h"

typedef struct ax_object ax_object;

// An ax_subscriber is the first field of a block from ax_new, which notify owns.
// source is NULL if the object was freed while pending.
typedef struct ax_subscriber {
  ax_job job; // job.next links the list of subscribers, and later the pool's queue
  void (*notify)(struct ax_subscriber *, ax_object *source);
} ax_subscriber;

// An ax_registry lists the objects of one call, so that none outlives it.
typedef struct {
  ax_lock lock;
  ax_link objects;
} ax_registry;

struct ax_object {
  ax_link link;
  ax_registry *registry; // may be NULL
  _Atomic int64_t refs;
  atomic_bool done;
  atomic_bool failed; // a group may have failed before it is done
  ax_lock lock;       // guards subscribers and first_failed, and the setting of done and failed
  ax_job *subscribers;
  uintptr_t cause;         // the handle of a Go error, or 0
  ax_object *first_failed; // the first of a group's tokens to fail
  int64_t size;            // of a group
  _Atomic int64_t added, completed;
  _Alignas(max_align_t) char storage[];
};

// Makes a token, or a value if bytes is not 0, with two references. It returns
// NULL if the storage cannot be allocated.
ax_object *ax_new_value(ax_registry *registry, int64_t bytes);
// Makes a group with one reference.
ax_object *ax_new_group(ax_registry *registry, int64_t size);
void ax_add_ref(ax_object *object, int64_t count);
void ax_drop_ref(ax_object *object, int64_t count);

// Completes a token or value and drops a reference. It returns false, and does
// nothing, if the object was already complete.
bool ax_complete(ax_object *object, bool failed, uintptr_t cause);
// Returns the token's rank, or -1 if the group is full.
int64_t ax_add_to_group(ax_object *group, ax_object *token);
// Notifies the subscriber when the object is done, which may be at once.
void ax_subscribe(ax_object *object, ax_subscriber *subscriber);
// Returns why the object failed, or 0.
uintptr_t ax_cause(ax_object *object);

// Frees what is left in a registry that no thread uses, and notifies no one.
void ax_reclaim(ax_registry *registry);
// Counts the objects that ax_reclaim has found, ever.
int64_t ax_reclaimed(void);
