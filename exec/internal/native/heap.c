// The allocator that a bundle's object files are linked to. It is the C library's,
// plus a record of who owns each block, so that closing an executable frees what
// its code left behind. The record is a table rather than a header, so a block
// that came from strdup and the like can be freed here too.
#include <errno.h>

#include "call.h"

enum { SHARD_BITS = 6, FIRST_CAPACITY = 16 };

typedef struct {
  void *block; // NULL in a free slot
  uintptr_t owner;
} record;

// A shard is a hash table with linear probing, at most half full.
typedef struct {
  _Alignas(64) ax_lock lock;
  size_t count, capacity;
  record *records;
} shard;

static shard shards[1 << SHARD_BITS];

static uint64_t hash(const void *block) { return (uintptr_t)block * UINT64_C(0x9e3779b97f4a7c15); }
static shard *shard_of(const void *block) { return &shards[hash(block) >> (64 - SHARD_BITS)]; }
static size_t home(const shard *s, const void *block) { return hash(block) >> 24 & (s->capacity - 1); }

// Returns the slot that holds block, or the free one where it belongs.
static record *find(shard *s, const void *block) {
  size_t i = home(s, block);
  while (s->records[i].block != NULL && s->records[i].block != block) i = (i + 1) & (s->capacity - 1);
  return &s->records[i];
}

static void grow(shard *s) {
  record *old = s->records;
  size_t old_capacity = s->capacity;
  s->capacity = old_capacity == 0 ? FIRST_CAPACITY : 2 * old_capacity;
  if ((s->records = calloc(s->capacity, sizeof *old)) == NULL) ax_die("out of memory");
  for (size_t i = 0; i < old_capacity; i++)
    if (old[i].block != NULL) *find(s, old[i].block) = old[i];
  free(old);
}

// Empties a slot, and moves back the records that probed past it.
static void erase(shard *s, size_t hole) {
  size_t mask = s->capacity - 1;
  for (size_t i = (hole + 1) & mask; s->records[i].block != NULL; i = (i + 1) & mask) {
    if (((i - home(s, s->records[i].block)) & mask) < ((i - hole) & mask)) continue;
    s->records[hole] = s->records[i];
    hole = i;
  }
  s->records[hole].block = NULL;
  s->count--;
  ax_count_live(-1);
}

static void *remember(void *block, uintptr_t owner) {
  if (block == NULL || owner == 0) return block;
  shard *s = shard_of(block);
  ax_acquire(&s->lock);
  if (2 * (s->count + 1) > s->capacity) grow(s);
  record *slot = find(s, block);
  if (slot->block == NULL) {
    s->count++;
    ax_count_live(1);
  }
  *slot = (record){block, owner};
  ax_release(&s->lock);
  return block;
}

// Returns the block's owner, or 0 if it has none.
static uintptr_t forget(void *block) {
  uintptr_t owner = 0;
  shard *s = shard_of(block);
  ax_acquire(&s->lock);
  record *slot = s->count == 0 ? NULL : find(s, block);
  if (slot != NULL && slot->block != NULL) {
    owner = slot->owner;
    erase(s, slot - s->records);
  }
  ax_release(&s->lock);
  return owner;
}

void ax_heap_release(uintptr_t owner) {
  for (shard *s = shards; s < shards + (1 << SHARD_BITS); s++) {
    ax_acquire(&s->lock);
    for (size_t i = 0; i < s->capacity; i++) {
      while (s->records[i].block != NULL && s->records[i].owner == owner) {
        free(s->records[i].block);
        erase(s, i);
      }
    }
    if (s->count == 0) {
      free(s->records);
      s->records = NULL;
      s->capacity = 0;
    }
    ax_release(&s->lock);
  }
}

EXPORT void *artifactdMalloc(size_t size) { return remember(malloc(size), ax_call_owner()); }
EXPORT void *artifactdCalloc(size_t count, size_t size) { return remember(calloc(count, size), ax_call_owner()); }

// MLIR asks for sizes that are no multiple of the alignment, which some aligned_alloc refuse.
EXPORT void *artifactdAlignedAlloc(size_t alignment, size_t size) {
  void *block;
  int err = posix_memalign(&block, alignment < sizeof block ? sizeof block : alignment, size);
  if (err == 0) return remember(block, ax_call_owner());
  errno = err;
  return NULL;
}

EXPORT void *artifactdRealloc(void *block, size_t size) {
  uintptr_t owner = forget(block);
  void *moved = realloc(block, size == 0 ? 1 : size);
  if (moved == NULL) remember(block, owner);
  return remember(moved, ax_call_owner());
}

EXPORT void artifactdFree(void *block) {
  forget(block);
  free(block);
}
