package native

/*
#include "call.h"
*/
import "C"

import "sync/atomic"

// A Heap owns the memory that some libraries take from the runtime's allocator.
type Heap uintptr

var heaps atomic.Uintptr

// NewHeap returns a heap that owns nothing.
func NewHeap() Heap { return Heap(heaps.Add(1)) }

// Release frees all that the heap owns.
func (h Heap) Release() { C.ax_heap_release(C.uintptr_t(h)) }
