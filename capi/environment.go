package main

// #include <unistd.h>
// #include "core.h"
import "C"

import (
	"os"
	"slices"
	"strings"
	"unsafe"
)

func init() { C.ax_restore_file_limit() }

// copyEnvironment gives Go the variables that the process has now. Go read them when the library
// was loaded, and a program may set ARTIFACT_SERVER or CC after that.
func copyEnvironment() {
	now, before := goStrings(C.environ), os.Environ()
	if slices.Equal(now, before) {
		return
	}
	// Go passes each change on to C, where it has no effect.
	values := map[string]string{}
	for _, variable := range slices.Backward(now) { // of two with one name, the first counts
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	for name, value := range values {
		if old, ok := os.LookupEnv(name); !ok || old != value {
			_ = os.Setenv(name, value) // fails only for a name that nothing reads
		}
	}
	for _, variable := range before {
		name, _, _ := strings.Cut(variable, "=")
		if _, ok := values[name]; !ok {
			_ = os.Unsetenv(name)
		}
	}
}

// goStrings copies a list that ends with NULL. The list itself may be NULL.
func goStrings(list **C.char) (texts []string) {
	for ; list != nil && *list != nil; list = (**C.char)(unsafe.Add(unsafe.Pointer(list), unsafe.Sizeof(*list))) {
		texts = append(texts, C.GoString(*list))
	}
	return texts
}
