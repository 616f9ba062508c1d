#include "object.h"

void axGoDeleteHandle(uintptr_t handle);

static _Atomic int64_t reclaimed;

static ax_object *init_object(ax_object *object, ax_registry *registry, int64_t refs) {
  atomic_init(&object->refs, refs);
  object->registry = registry;
  if (registry != NULL) ax_list_add(&registry->lock, &registry->objects, &object->link);
  return object;
}

ax_object *ax_new_value(ax_registry *registry, int64_t bytes) {
  ax_object *value = bytes < 0 ? NULL : ax_try_new(sizeof *value + bytes);
  return value == NULL ? NULL : init_object(value, registry, 2);
}

ax_object *ax_new_group(ax_registry *registry, int64_t size) {
  ax_object *group = ax_new(sizeof *group);
  group->size = size;
  atomic_init(&group->done, size <= 0);
  return init_object(group, registry, 1);
}

// Notifies in the order of subscription, which is the reverse of the list's.
static void notify_all(ax_job *list, ax_object *source) {
  ax_job *oldest = NULL, *next;
  for (; list != NULL; list = next) {
    next = list->next;
    list->next = oldest;
    oldest = list;
  }
  for (; oldest != NULL; oldest = next) {
    next = oldest->next;
    ((ax_subscriber *)oldest)->notify((ax_subscriber *)oldest, source);
  }
}

void ax_add_ref(ax_object *object, int64_t count) { atomic_fetch_add(&object->refs, count); }

void ax_drop_ref(ax_object *object, int64_t count) {
  if (atomic_fetch_sub(&object->refs, count) != count) return;
  if (object->registry != NULL) ax_list_remove(&object->registry->lock, &object->link);
  notify_all(object->subscribers, NULL);
  if (object->first_failed != NULL) ax_drop_ref(object->first_failed, 1);
  if (object->cause != 0) axGoDeleteHandle(object->cause);
  ax_delete(object);
}

// Marks the object done, releases its lock and notifies the subscribers. The caller
// holds a reference.
static void release_as_done(ax_object *object) {
  ax_job *subscribers = object->subscribers;
  object->subscribers = NULL;
  atomic_store_explicit(&object->done, true, memory_order_release);
  ax_release(&object->lock);
  notify_all(subscribers, object);
}

bool ax_complete(ax_object *object, bool failed, uintptr_t cause) {
  ax_acquire(&object->lock);
  if (object->done) {
    ax_release(&object->lock);
    return false;
  }
  object->cause = cause;
  atomic_store_explicit(&object->failed, failed, memory_order_release);
  release_as_done(object);
  ax_drop_ref(object, 1);
  return true;
}

void ax_subscribe(ax_object *object, ax_subscriber *subscriber) {
  ax_acquire(&object->lock);
  bool done = object->done;
  if (!done) {
    subscriber->job.next = object->subscribers;
    object->subscribers = &subscriber->job;
  }
  ax_release(&object->lock);
  if (done) subscriber->notify(subscriber, object);
}

uintptr_t ax_cause(ax_object *object) {
  if (!object->failed) return 0;
  return object->first_failed != NULL ? object->first_failed->cause : object->cause;
}

static void count_token(ax_object *group, ax_object *token) {
  if (token->failed) {
    ax_acquire(&group->lock);
    if (group->first_failed == NULL) {
      ax_add_ref(group->first_failed = token, 1);
      group->failed = true;
    }
    ax_release(&group->lock);
  }
  if (++group->completed == group->size) {
    ax_acquire(&group->lock);
    release_as_done(group);
  }
}

typedef struct {
  ax_subscriber subscriber;
  ax_object *group;
} membership;

static void notify_group(ax_subscriber *subscriber, ax_object *token) {
  ax_object *group = ((membership *)subscriber)->group;
  ax_delete(subscriber);
  if (token != NULL) count_token(group, token);
  ax_drop_ref(group, 1);
}

int64_t ax_add_to_group(ax_object *group, ax_object *token) {
  int64_t rank = group->added++;
  if (rank >= group->size) return -1;
  membership *m = ax_new(sizeof *m);
  *m = (membership){{.notify = notify_group}, group};
  ax_add_ref(group, 1);
  ax_subscribe(token, &m->subscriber);
  return rank;
}

void ax_reclaim(ax_registry *registry) {
  for (ax_link *link = registry->objects.next; link != &registry->objects; reclaimed++) {
    ax_object *object = (ax_object *)link;
    link = link->next;
    for (ax_job *job = object->subscribers, *next; job != NULL; job = next) {
      next = job->next;
      ax_delete(job);
    }
    ax_delete(object);
  }
}

int64_t ax_reclaimed(void) { return reclaimed; }
