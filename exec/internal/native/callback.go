package native

/*
#include <stdbool.h>
#include <stdint.h>
*/
import "C"

import (
	"errors"
	"runtime/cgo"
)

var errDropped = errors.New("the future lost its last reference before it was complete")

//export axGoRun
func axGoRun(handle C.uintptr_t) { take(handle).(func())() }

//export axGoNotify
func axGoNotify(handle C.uintptr_t, done C.bool, cause C.uintptr_t) {
	err := errDropped
	if done {
		err = errorOf(cause)
	}
	take(handle).(func(error))(err)
}

//export axGoDeleteHandle
func axGoDeleteHandle(handle C.uintptr_t) { cgo.Handle(handle).Delete() }

func take(handle C.uintptr_t) any {
	defer cgo.Handle(handle).Delete()
	return cgo.Handle(handle).Value()
}

func errorOf(cause C.uintptr_t) error {
	if cause == 0 {
		return nil
	}
	return cgo.Handle(cause).Value().(error)
}
