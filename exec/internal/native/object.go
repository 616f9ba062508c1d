package native

// #include "bridge.h"
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// An Object is a token, value or group; object.h has the rules.
type Object struct{ c *C.ax_object }

// NewValue makes a value, or a token if bytes is 0. It returns false if memory runs out.
func NewValue(bytes int) (Object, bool) {
	c := C.ax_new_value(nil, C.int64_t(bytes))
	return Object{c}, c != nil
}

// NewGroup makes a group.
func NewGroup(size int) Object { return Object{C.ax_new_group(nil, C.int64_t(size))} }

// DropRef drops one reference.
func (o Object) DropRef() { C.ax_drop_ref(o.c, 1) }

// Complete makes a pending token or value ready, or failed if err is not nil.
func (o Object) Complete(err error) {
	var cause cgo.Handle
	if err != nil {
		cause = cgo.NewHandle(err)
	}
	C.ax_complete(o.c, err != nil, C.uintptr_t(cause))
}

// Err returns why the object failed, or nil.
func (o Object) Err() error { return errorOf(C.ax_cause(o.c)) }

// Subscribe calls notify, on the thread that completes the object, with its error.
func (o Object) Subscribe(notify func(error)) {
	C.ax_subscribe_go(o.c, C.uintptr_t(cgo.NewHandle(notify)))
}

// Add adds a token to a group and returns its rank, or -1 if the group is full.
func (o Object) Add(token Object) int { return int(C.ax_add_to_group(o.c, token.c)) }

// Storage returns the first bytes of a value's storage.
func (o Object) Storage(bytes int) []byte { return unsafe.Slice((*byte)(C.ax_storage(o.c)), bytes) }

// Live counts the objects, jobs and allocations of all runtimes in the process.
func Live() int64 { return int64(C.ax_live()) }

// Reclaimed counts the objects that compiled code has left behind, ever.
func Reclaimed() int64 { return int64(C.ax_reclaimed()) }
