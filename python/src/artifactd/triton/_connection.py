"""The process's connection to the store, which is made at the first compile."""

from __future__ import annotations

import dataclasses
import functools

from artifactd import _gpu
from artifactd._cache import Cache, host_target
from artifactd._options import Options
from artifactd._report import Report


@dataclasses.dataclass
class _Settings:
    options: Options | None = None
    """Those of the latest `enable`. Without one, `options` reads them from the variables."""


settings = _Settings()
report = Report("triton")

_FAULT = "Triton kernels are not shared"


def options() -> Options | None:
    """Return the process's options, or None if a variable is bad."""
    with report.tolerating(_FAULT):
        settings.options = settings.options or Options.resolve()
    return settings.options


@functools.cache
def cache() -> Cache | None:
    """Return the cache, or None if the settings name no usable store."""
    import triton

    if (chosen := options()) is None:
        return None
    with report.tolerating(_FAULT):
        build = f"triton/{triton.__version__}"
        backend = f"{build} driver {_gpu.driver()}" if _gpu.driver() else build
        return Cache.connect(chosen, report, backend, host_target(), ["triton", build])
    return None
