#pragma once

#include "pool.h"
#include "program.h"

// Runs the program on this thread and the pool's, and returns when no kernel runs.
void ax_run(ax_pool *pool, const ax_program *program);
