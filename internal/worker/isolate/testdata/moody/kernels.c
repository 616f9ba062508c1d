// A kernel that does what its input names, and reports a number.
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *after(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static int dial(int port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address);
}

static char *volatile kept;

int32_t moody(void *const *args, const int64_t *dims, int64_t begin, int64_t end) {
  const char *order = args[0], *rest;
  int64_t *out = args[1];
  if (after(order, "pid")) *out = getpid();
  if (after(order, "seed")) *out = dims[0];
  if (after(order, "refuse")) return 1;
  if (after(order, "fault")) *kept = 1;
  if (after(order, "exit")) exit(7);
  if (after(order, "abort")) puts("assertion failed"), abort();
  while (after(order, "hang")) sleep(1);
  if ((rest = after(order, "hold "))) memset(kept = malloc(atol(rest) << 20), 1, atol(rest) << 20), *out = getpid();
  if ((rest = after(order, "hog "))) for (memset(kept = malloc(atol(rest) << 20), 1, atol(rest) << 20);;) sleep(1);
  if ((rest = after(order, "nap "))) sleep(atoi(rest));
  if ((rest = after(order, "getenv "))) *out = getenv(rest) != NULL;
  if ((rest = after(order, "open "))) *out = open(rest, O_RDONLY) >= 0;
  if ((rest = after(order, "dial "))) *out = dial(atoi(rest)) == 0;
  if (after(order, "probe parent")) *out = kill(getppid(), 0) == 0;
  return 0;
}
