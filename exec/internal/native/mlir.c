// The functions that MLIR's async dialect is lowered to. The program exports
// them, and the loader binds them in each library that it opens.
#include <stdio.h>

#include "call.h"

typedef void (*resume_function)(void *coroutine);

static ax_object *create(int64_t bytes) {
  ax_object *object = ax_new_value(ax_call_registry(), bytes);
  if (object == NULL) ax_call_abandon(AX_VALUE_TOO_LARGE);
  return object;
}

static void complete(ax_object *object, bool failed) {
  ax_call_registry(); // ends the process on a thread outside a call, where the object may be freed already
  if (!ax_complete(object, failed, 0)) ax_call_abandon(AX_COMPLETED_TWICE);
}

EXPORT void mlirAsyncRuntimeAddRef(ax_object *object, int64_t count) { ax_add_ref(object, count); }
EXPORT void mlirAsyncRuntimeDropRef(ax_object *object, int64_t count) { ax_drop_ref(object, count); }

EXPORT ax_object *mlirAsyncRuntimeCreateToken(void) { return create(0); }
EXPORT ax_object *mlirAsyncRuntimeCreateValue(int64_t bytes) { return create(bytes); }
EXPORT ax_object *mlirAsyncRuntimeCreateGroup(int64_t size) { return ax_new_group(ax_call_registry(), size); }

EXPORT int64_t mlirAsyncRuntimeAddTokenToGroup(ax_object *token, ax_object *group) {
  int64_t rank = ax_add_to_group(group, token);
  if (rank < 0) ax_call_abandon(AX_GROUP_FULL);
  return rank;
}

EXPORT void *mlirAsyncRuntimeGetValueStorage(ax_object *value) {
  if (value->failed) ax_call_abandon(AX_READ_FAILED_VALUE);
  return value->storage;
}

EXPORT void mlirAsyncRuntimeEmplaceToken(ax_object *token) { complete(token, false); }
EXPORT void mlirAsyncRuntimeEmplaceValue(ax_object *value) { complete(value, false); }
EXPORT void mlirAsyncRuntimeSetTokenError(ax_object *token) { complete(token, true); }
EXPORT void mlirAsyncRuntimeSetValueError(ax_object *value) { complete(value, true); }

EXPORT bool mlirAsyncRuntimeIsTokenError(ax_object *token) { return token->failed; }
EXPORT bool mlirAsyncRuntimeIsValueError(ax_object *value) { return value->failed; }
EXPORT bool mlirAsyncRuntimeIsGroupError(ax_object *group) { return group->failed; }

EXPORT void mlirAsyncRuntimeAwaitToken(ax_object *token) { ax_call_await(token); }
EXPORT void mlirAsyncRuntimeAwaitValue(ax_object *value) { ax_call_await(value); }
EXPORT void mlirAsyncRuntimeAwaitAllInGroup(ax_object *group) { ax_call_await(group); }

EXPORT void mlirAsyncRuntimeExecute(void *coroutine, resume_function resume) { ax_call_resume(NULL, resume, coroutine); }

EXPORT void mlirAsyncRuntimeAwaitTokenAndExecute(ax_object *token, void *coroutine, resume_function resume) {
  ax_call_resume(token, resume, coroutine);
}

EXPORT void mlirAsyncRuntimeAwaitValueAndExecute(ax_object *value, void *coroutine, resume_function resume) {
  ax_call_resume(value, resume, coroutine);
}

EXPORT void mlirAsyncRuntimeAwaitAllInGroupAndExecute(ax_object *group, void *coroutine, resume_function resume) {
  ax_call_resume(group, resume, coroutine);
}

// MLIR spells this name without the "e".
EXPORT int64_t mlirAsyncRuntimGetNumWorkerThreads(void) { return ax_pool_slots(ax_call_pool()); }

EXPORT void mlirAsyncRuntimePrintCurrentThreadId(void) {
  printf("Current thread id: %ju\n", (uintmax_t)(uintptr_t)pthread_self());
}
