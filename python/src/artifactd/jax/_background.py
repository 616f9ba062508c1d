"""Runs tasks in order on another thread, so that a job does not wait for its publications."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class _Queue:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        # Python finishes an executor's tasks at exit, in a child of multiprocessing too.
        self.executor = ThreadPoolExecutor(1, "artifactd jax")
        self.last: Future[None] | None = None


_queue = _Queue()


def run(task: Callable[[], None]) -> None:
    try:
        _queue.last = _queue.executor.submit(task)
    except RuntimeError:  # the interpreter is exiting, or no more threads can be started
        task()


def wait() -> None:
    """Return once the tasks so far have run."""
    if _queue.last is not None:
        _queue.last.result()
