// Runs a program's kernels outside Go, so that they can run under a sanitizer or
// an emulator. Each buffer is an allocation of its exact size. The script on
// standard input has these lines:
//
//   b SIZE FILE                                   a buffer, filled from FILE unless that is "-"
//   t LIBRARY SYMBOL TILES N (BUFFER OFFSET)... N DIM...
//                                                 a task, run one tile at a time
//   o BUFFER                                      write the buffer to standard output

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static char *buffers[4096], word[4096];
static long sizes[4096], count;

static const char *text(void) { return scanf("%4095s", word) == 1 ? word : ""; }
static long number(void) { return atol(text()); }

static int task(void) {
  void *library = dlopen(text(), RTLD_NOW), *args[256];
  if (!library) return fprintf(stderr, "%s\n", dlerror());
  int32_t (*kernel)(void *const *, const int64_t *, int64_t, int64_t) = dlsym(library, text());
  int64_t dims[64] = {0}, tiles = number();
  for (long i = 0, n = number(); i < n; i++) {
    char *buffer = buffers[number()];
    args[i] = buffer + number();
  }
  for (long i = 0, n = number(); i < n; i++) dims[i] = number();
  while (tiles-- > 0) {
    if (kernel(args, dims, tiles, tiles + 1)) return 1;
  }
  return 0;
}

int main(void) {
  for (char command; (command = *text());) {
    if (command == 'b') {
      const long size = sizes[count] = number();
      buffers[count] = malloc(size);
      FILE *file = *text() == '-' ? NULL : fopen(word, "rb");
      if (file && (fread(buffers[count], 1, size, file) != (size_t)size || fclose(file))) return 1;
      count++;
    } else if (command == 'o') {
      const long i = number();
      fwrite(buffers[i], 1, sizes[i], stdout);
    } else if (task()) {
      return 1;
    }
  }
  return 0;
}
