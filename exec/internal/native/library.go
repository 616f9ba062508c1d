package native

/*
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader.h"

typedef struct {
  void *handle;
  char *error;
} opened;

// A library may use libm without listing it as a dependency. libm is loaded only
// on demand, because loading it would slow the start of every process.
static void load_libm(void) { ax_dlopen("libm.so.6", RTLD_LAZY | RTLD_GLOBAL); }

static int provides(const char *symbol) { return dlsym(RTLD_DEFAULT, symbol) != NULL; }

// dlerror is per thread, and a goroutine may change threads between two calls.
static opened open_library(const char *path) {
  void *handle = ax_dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return (opened){handle, handle == NULL ? strdup(dlerror()) : NULL};
}

// Neither Go's exit nor abort flushes C's output, and MLIR prints why it aborts.
static void flush_every_line(void) { setvbuf(stdout, NULL, _IOLBF, 0); }

static int is_loaded(const char *path) {
  void *handle = ax_dlopen(path, RTLD_NOW | RTLD_NOLOAD);
  if (handle != NULL) ax_dlclose(handle);
  return handle != NULL;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"
)

var (
	flushEveryLine = sync.OnceFunc(func() { C.flush_every_line() })
	loadLibm       = sync.OnceFunc(func() { C.load_libm() })
)

// Provides reports whether this process has a symbol for libraries to use.
func Provides(symbol string) bool {
	loadLibm()
	return C.provides(cString(symbol)) != 0
}

// cString returns s for the length of one call to C.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(s + "\x00"))) }

// A Library is a loaded copy of a shared library, with global variables of its own.
type Library struct {
	handle unsafe.Pointer
	image  image
}

// Open loads a library from its bytes, so that what runs is what was hashed.
func Open(data []byte) (*Library, error) {
	img, err := newImage(data)
	if err != nil {
		return nil, fmt.Errorf("copy it to memory: %w", err)
	}
	// The loader knows libraries by path. If a process closes its descriptors after a fork, a new
	// image can get the path of one that is still loaded, and needs another spelling of it.
	for C.is_loaded(cString(img.path)) != 0 {
		img.path = "/." + img.path
	}
	path := cString(img.path)
	flushEveryLine()
	opened := C.open_library(path)
	if opened.handle == nil {
		C.free(unsafe.Pointer(opened.error))
		loadLibm()
		opened = C.open_library(path)
	}
	if opened.handle == nil {
		defer C.free(unsafe.Pointer(opened.error))
		return nil, errors.Join(errors.New(strings.TrimPrefix(C.GoString(opened.error), img.path+": ")), img.close())
	}
	return &Library{opened.handle, img}, nil
}

// Symbol returns the address of a symbol, or 0 if there is none.
func (l *Library) Symbol(name string) uintptr {
	return uintptr(C.dlsym(l.handle, cString(name)))
}

// Close unloads the library. None of its code may be running.
func (l *Library) Close() error {
	C.ax_dlclose(l.handle)
	if C.is_loaded(cString(l.image.path)) != 0 {
		// A library can refuse to be unloaded. Its path must then stay taken, or
		// the loader would return this library for the next one with that path.
		return nil
	}
	return l.image.close()
}
