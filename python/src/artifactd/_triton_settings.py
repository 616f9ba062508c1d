"""The settings that change what Triton makes of a kernel's source."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

from artifactd._client import sha256
from artifactd._options import is_set

# With these, the user wants a compile, or puts code of their own under a kernel's usual key.
_DEBUGGING = ("TRITON_ALWAYS_COMPILE", "TRITON_KERNEL_DUMP", "TRITON_KERNEL_OVERRIDE")
# These reach Triton's key through a kernel's options, and so are not in its list of variables.
_OPTIONS = ("PTXAS_OPTIONS", "TRITON_DEBUG", "TRITON_INSTRUMENTATION_MODE", "TRITON_INTERPRET")
_FILES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_LIBDEVICE_PATH")


def overriding() -> str:
    """Name the setting under which a kernel must be neither looked up nor published, if any."""
    runtime = getattr(sys.modules.get("triton.knobs"), "runtime", None)
    if getattr(runtime, "add_stages_inspection_hook", None):
        return "add_stages_inspection_hook"
    return next(filter(is_set, _DEBUGGING), "")


def describe(pinned: Path) -> list[str]:
    """List those that are set. A file counts by its content, unless it is under `pinned`."""
    try:
        from triton._C.libtriton import get_cache_invalidating_env_vars
    except ImportError:
        return []
    values = dict(get_cache_invalidating_env_vars())
    values |= {name: os.environ[name] for name in _OPTIONS if os.environ.get(name)}
    for name in _FILES:
        path = Path(os.environ.get(name, ""))
        if path.is_file() and not path.is_relative_to(pinned):
            values[name] = _hash_of(path)
    if setting := overriding():
        values[setting] = "on"
    return sorted(f"{name}={value}" for name, value in values.items())


@functools.cache
def _hash_of(path: Path) -> str:
    return sha256(path.read_bytes())[:16]
