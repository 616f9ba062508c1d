#include "bridge.h"

#include "_cgo_export.h"

typedef struct {
  ax_subscriber subscriber;
  uintptr_t handle;
} callback;

static uintptr_t take(callback *c) {
  uintptr_t handle = c->handle;
  ax_delete(c);
  return handle;
}

static void run(ax_job *job) { axGoRun(take((callback *)job)); }

static void notify(ax_subscriber *subscriber, ax_object *source) {
  axGoNotify(take((callback *)subscriber), source != NULL, source == NULL ? 0 : ax_cause(source));
}

static ax_subscriber *new_callback(uintptr_t handle) {
  callback *c = ax_new(sizeof *c);
  *c = (callback){{{.run = run}, notify}, handle};
  return &c->subscriber;
}

void ax_submit_go(ax_pool *pool, uintptr_t handle) { ax_pool_submit(pool, &new_callback(handle)->job); }
void ax_subscribe_go(ax_object *object, uintptr_t handle) { ax_subscribe(object, new_callback(handle)); }
void *ax_storage(ax_object *value) { return value->storage; }
