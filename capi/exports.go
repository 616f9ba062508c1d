package main

// #include <stdlib.h>
// #include "core.h"
import "C"

import (
	"context"
	"encoding/json"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/session"
)

// axReady does nothing: a call from C waits until Go's packages are initialised.
//
//export axReady
func axReady() {}

// axOpen opens a session. Unless spec is nil, it also gives the text from which to open it again.
//
//export axOpen
func axOpen(opening *C.ax_opening, cancel *C.artifactd_cancel, handle *C.uintptr_t, spec **C.char) *C.artifactd_error {
	return call(cancel, func(ctx context.Context) error {
		s, err := open(ctx, opening)
		if err != nil {
			return err
		}
		s.CountCallsIn((*atomic.Uint64)(unsafe.Pointer(opening.calls)))
		if spec != nil {
			*spec = C.CString(s.Spec())
		}
		*handle = C.uintptr_t(cgo.NewHandle(s))
		return nil
	})
}

func open(ctx context.Context, opening *C.ax_opening) (*session.Session, error) {
	copyEnvironment()
	content := unsafe.Slice((*byte)(opening.content), opening.size)
	if opening.spec != nil {
		return session.Reopen(ctx, C.GoString(opening.spec), content)
	}
	list, given := goStrings(opening.options), map[string]string{}
	if len(list)%2 != 0 {
		return nil, artifact.Refuse(artifact.Invalid, "the options end with a key that has no value")
	}
	for i := 0; i < len(list); i += 2 {
		given[list[i]] = list[i+1]
	}
	opts, err := session.ParseOptions(given)
	if err != nil {
		return nil, err
	}
	return session.Open(ctx, C.GoString(opening.code), content, opts)
}

func sessionOf(handle C.uintptr_t) *session.Session {
	return cgo.Handle(handle).Value().(*session.Session)
}

//export axDescribe
func axDescribe(handle C.uintptr_t, cancel *C.artifactd_cancel, model **C.artifactd_model) *C.artifactd_error {
	return call(cancel, func(ctx context.Context) error {
		code, err := sessionOf(handle).Code(ctx)
		if err == nil {
			*model = cModel(code)
		}
		return err
	})
}

//export axMetadata
func axMetadata(handle C.uintptr_t, cancel *C.artifactd_cancel, text **C.char) *C.artifactd_error {
	return call(cancel, func(ctx context.Context) error {
		metadata, err := sessionOf(handle).Metadata(ctx)
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(metadata)
		if err == nil {
			*text = C.CString(string(encoded))
		}
		return err
	})
}

//export axRun
func axRun(handle C.uintptr_t, tensors *C.artifactd_tensor, count C.size_t, cancel *C.artifactd_cancel, out **C.artifactd_result) *C.artifactd_error {
	return call(cancel, func(ctx context.Context) error {
		names, inputs, err := goTensors(unsafe.Slice(tensors, count))
		if err != nil {
			return err
		}
		var outputs outputMemory
		defer outputs.free()
		result, code, err := sessionOf(handle).Run(ctx, names, inputs, outputs.allocate)
		if err == nil {
			*out, err = cResult(result, code, &outputs)
		}
		return err
	})
}

//export axClose
func axClose(handle C.uintptr_t) {
	sessionOf(handle).Close()
	cgo.Handle(handle).Delete()
}
