// Kernels that use the async runtime by hand, in ways that MLIR's lowering does
// not: deep blocking, misuse and leaks. args[0] is an int64 output.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL(name) int32_t name(void *const *args, const int64_t *dims, int64_t begin, int64_t end)

typedef void resume(void *);
void *mlirAsyncRuntimeCreateToken(void), *mlirAsyncRuntimeCreateValue(int64_t), *mlirAsyncRuntimeCreateGroup(int64_t);
void mlirAsyncRuntimeAddRef(void *, int64_t), mlirAsyncRuntimeDropRef(void *, int64_t);
void mlirAsyncRuntimeEmplaceToken(void *), mlirAsyncRuntimeSetValueError(void *);
void mlirAsyncRuntimeAwaitToken(void *), mlirAsyncRuntimeAwaitAllInGroup(void *);
void mlirAsyncRuntimeExecute(void *, resume *), mlirAsyncRuntimeAwaitTokenAndExecute(void *, void *, resume *);
void *mlirAsyncRuntimeGetValueStorage(void *);
int64_t mlirAsyncRuntimeAddTokenToGroup(void *, void *);
void *artifactdMalloc(size_t), *artifactdCalloc(size_t, size_t), *artifactdAlignedAlloc(size_t, size_t);
void *artifactdRealloc(void *, size_t), artifactdFree(void *);

typedef struct {
  int64_t depth, *count;
  void *token;
} level;

static void count(int64_t *n) { __atomic_fetch_add(n, 1, __ATOMIC_RELAXED); }

static void descend(void *arg);

static void run_and_wait(int64_t depth, int64_t *counter) {
  level child = {depth, counter, mlirAsyncRuntimeCreateToken()};
  mlirAsyncRuntimeExecute(&child, descend);
  mlirAsyncRuntimeAwaitToken(child.token);
  mlirAsyncRuntimeDropRef(child.token, 1);
}

static void descend(void *arg) {
  level *l = arg;
  if (l->depth > 1) run_and_wait(l->depth - 1, l->count);
  count(l->count);
  mlirAsyncRuntimeEmplaceToken(l->token);
}

// Starts dims[0] tasks, each of which blocks on a child, down to depth dims[1].
KERNEL(nest) {
  level *top = artifactdCalloc(dims[0], sizeof *top);
  void *group = mlirAsyncRuntimeCreateGroup(dims[0]);
  for (int64_t i = 0; i < dims[0]; i++) {
    top[i] = (level){dims[1], args[0], mlirAsyncRuntimeCreateToken()};
    mlirAsyncRuntimeAddTokenToGroup(top[i].token, group);
    mlirAsyncRuntimeDropRef(top[i].token, 1);
    mlirAsyncRuntimeExecute(&top[i], descend);
  }
  mlirAsyncRuntimeAwaitAllInGroup(group);
  mlirAsyncRuntimeDropRef(group, 1);
  artifactdFree(top);
  return 0;
}

static void await_token(void *token) { mlirAsyncRuntimeAwaitToken(token); }
static void emplace(void *token) { mlirAsyncRuntimeEmplaceToken(token); }

// A runtime that ran the first task on the waiting kernel's stack would deadlock.
KERNEL(cross) {
  void *for_task = mlirAsyncRuntimeCreateToken(), *for_kernel = mlirAsyncRuntimeCreateToken();
  mlirAsyncRuntimeExecute(for_task, await_token);
  mlirAsyncRuntimeExecute(for_kernel, emplace);
  mlirAsyncRuntimeAwaitToken(for_kernel);
  mlirAsyncRuntimeEmplaceToken(for_task);
  count(args[0]);
  return 0;
}

// Completes the first of dims[0] tokens, each of which continues with the next.
KERNEL(chain) {
  void *first = mlirAsyncRuntimeCreateToken(), *last = first;
  for (int64_t i = 1; i < dims[0]; i++) {
    void *next = mlirAsyncRuntimeCreateToken();
    mlirAsyncRuntimeAwaitTokenAndExecute(last, next, emplace);
    mlirAsyncRuntimeDropRef(last, 1);
    last = next;
  }
  mlirAsyncRuntimeAwaitTokenAndExecute(last, args[0], (resume *)count);
  mlirAsyncRuntimeDropRef(last, 1);
  mlirAsyncRuntimeEmplaceToken(first);
  return 0; // before the last token is complete
}

KERNEL(forever) {
  for (;;) run_and_wait(3, args[0]);
}

KERNEL(stall) {
  void *token = mlirAsyncRuntimeCreateToken();
  mlirAsyncRuntimeExecute(token, await_token);
  mlirAsyncRuntimeAwaitToken(token);
  abort();
}

KERNEL(twice) {
  void *token = mlirAsyncRuntimeCreateToken();
  mlirAsyncRuntimeExecute(token, emplace);
  mlirAsyncRuntimeExecute(token, emplace);
  return 0;
}

KERNEL(overfill) {
  mlirAsyncRuntimeAddTokenToGroup(mlirAsyncRuntimeCreateToken(), mlirAsyncRuntimeCreateGroup(0));
  abort();
}

KERNEL(read_failed) {
  void *value = mlirAsyncRuntimeCreateValue(8);
  mlirAsyncRuntimeSetValueError(value);
  return *(int32_t *)mlirAsyncRuntimeGetValueStorage(value);
}

KERNEL(huge_value) { return mlirAsyncRuntimeCreateValue(INT64_MAX / 2) != NULL; }

// Allocates in every way, frees two blocks in three, and keeps the rest.
KERNEL(leak) {
  enum { N = 30000 };
  static char *blocks[N];
  for (int i = 0; i < N; i++) {
    switch (i % 4) {
      case 0: blocks[i] = artifactdMalloc(i % 100); break;
      case 1: blocks[i] = artifactdCalloc(3, 7); break;
      case 2: blocks[i] = artifactdRealloc(artifactdMalloc(1), 500); break;
      case 3: blocks[i] = artifactdAlignedAlloc(256, 3); break;
    }
    if (i % 4 == 3 && (uintptr_t)blocks[i] % 256 != 0) return 1;
  }
  for (int i = 0; i < N; i++)
    if (i % 3 != 0) artifactdFree(blocks[i]);
  artifactdFree(strdup((const char *)args[0]));
  artifactdFree(NULL);
  return 0;
}
