package main

// #include <stdlib.h>
import "C"

import "unsafe"

// A block is what is left of one allocation in C's heap. A struct and all that it points
// to are taken from one block, the struct first, so that one call frees them.
type block []byte

func newBlock(size int) block {
	b := unsafe.Slice((*byte)(C.malloc(C.size_t(size))), size)
	clear(b) // Go's write barrier reads the pointer that a store replaces
	return b
}

// sizeOf returns the bytes that n values take, which keep the next ones aligned.
func sizeOf[T any](n int) int {
	const align = 8
	var value T
	return (n*int(unsafe.Sizeof(value)) + align - 1) / align * align
}

func textSize(text string) int { return sizeOf[byte](len(text) + 1) }

func take[T any](b *block, n int) []T {
	if n == 0 {
		return nil
	}
	taken := (*b)[:sizeOf[T](n)]
	*b = (*b)[len(taken):]
	return unsafe.Slice((*T)(unsafe.Pointer(&taken[0])), n)
}

func (b *block) text(text string) *C.char {
	taken := take[byte](b, len(text)+1)
	copy(taken, text)
	return (*C.char)(unsafe.Pointer(&taken[0]))
}
