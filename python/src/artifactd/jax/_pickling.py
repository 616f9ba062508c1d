"""Keeps `jax.experimental.serialize_executable` working on a hit.

XLA serializes a CPU executable that it has loaded without its machine code, and the result fails
only when it is run. So such an executable is pickled as the bytes that it was loaded from.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from artifactd.jax import _private

# An executable takes no weak reference. It is kept here until nothing else refers to it.
_loaded: dict[int, tuple[Any, bytes]] = {}
_lock = threading.Lock()


def remember(executable: Any, value: bytes) -> None:
    """Note the value of JAX's cache that an executable was loaded from."""
    _install()
    with _lock:
        unused = _references((object(), b""))
        for key in [key for key, item in _loaded.items() if _references(item) <= unused]:
            del _loaded[key]
        _loaded[id(executable)] = executable, value


def _references(item: tuple[Any, bytes]) -> int:
    return sys.getrefcount(item[0])


@functools.cache
def _install() -> None:
    pickler = _private.executable_pickler()
    original = pickler.persistent_id

    def persistent_id(self: Any, value: Any) -> Any:
        item = _loaded.get(id(value))
        return original(self, value) if item is None else ("exec", _private.unpack(item[1]))

    pickler.persistent_id = persistent_id
