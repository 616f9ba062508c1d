// dlopen and dlclose for a process that may fork on another thread.
#pragma once

void *ax_dlopen(const char *path, int flags);
void ax_dlclose(void *handle);
