package native

/*
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

#include "loader.h"

// Whether a library that is loaded now would bind to the runtime in the object at base.
static bool binds_to(void *base) {
  void *global = ax_dlopen(NULL, RTLD_LAZY);
  void *symbol = dlsym(global, "mlirAsyncRuntimeCreateToken");
  ax_dlclose(global);
  Dl_info found;
  return symbol != NULL && dladdr(symbol, &found) != 0 && found.dli_fbase == base;
}

static bool share_symbols(void) {
  Dl_info own;
  if (dladdr((void *)share_symbols, &own) == 0) return false;
  if (!binds_to(own.dli_fbase)) ax_dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  return binds_to(own.dli_fbase);
}
*/
import "C"

import (
	"errors"
	"strings"
)

// IsRuntimeSymbol reports whether a symbol is one that the runtime exports to kernels.
func IsRuntimeSymbol(name string) bool {
	return strings.HasPrefix(name, "mlirAsyncRuntim") || strings.HasPrefix(name, "artifactd")
}

// ShareSymbols makes those symbols visible to libraries. A program's always are, but the
// runtime may be in a shared library whose symbols are private, as a Python module's are.
func ShareSymbols() error {
	if !C.share_symbols() {
		return errors.New("it calls the async runtime, and another copy of that is loaded in this process or was inherited " +
			"through fork; run it in a new process")
	}
	return nil
}
