// Jobs and subscribers that call Go. A handle is a cgo.Handle.
#pragma once

#include "object.h"

void ax_submit_go(ax_pool *pool, uintptr_t handle);
void ax_subscribe_go(ax_object *object, uintptr_t handle);
void *ax_storage(ax_object *value);
