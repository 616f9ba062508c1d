// Linked into a bundle's object files with --wrap, to send their allocations to
// the runtime.
#include <stddef.h>

void *artifactdMalloc(size_t size);
void *artifactdCalloc(size_t count, size_t size);
void *artifactdRealloc(void *block, size_t size);
void *artifactdAlignedAlloc(size_t alignment, size_t size);
void artifactdFree(void *block);

#pragma GCC visibility push(hidden)
void *__wrap_malloc(size_t size) { return artifactdMalloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return artifactdCalloc(count, size); }
void *__wrap_realloc(void *block, size_t size) { return artifactdRealloc(block, size); }
void *__wrap_aligned_alloc(size_t alignment, size_t size) { return artifactdAlignedAlloc(alignment, size); }
void __wrap_free(void *block) { artifactdFree(block); }
#pragma GCC visibility pop
