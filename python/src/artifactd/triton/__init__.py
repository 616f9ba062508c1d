"""Share Triton's kernels and autotuning results through a store.

import artifactd.triton

artifactd.triton.enable()

`Backend` is for a process that is configured only by Triton's variables:

TRITON_CACHE_MANAGER=triton.runtime.cache:RemoteCacheManager
TRITON_REMOTE_CACHE_BACKEND=artifactd.triton:Backend
"""

# The modules of this package, each of which imports only from those below it.
#   _hooks                                    wraps Triton's functions
#   _manager, _backend, _autotune, _inductor  connect one cache of Triton or Inductor each
#   _lookup                                   looks up and publishes one result
#   _describe, _connection                    keys and traits; the settings of `enable`

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from artifactd import _folders, _options
from artifactd._report import Stats
from artifactd.triton import _connection
from artifactd.triton._connection import cache as _shared

if TYPE_CHECKING:
    from artifactd.triton._backend import Backend

__all__ = ["Backend", "Stats", "enable", "stats"]


def enable(
    *,
    depends: Iterable[str] | None = None,
    server: str | None = None,
    token: str | None = None,
    scope: str | None = None,
    timeout: float | None = None,
    wait: float | None = None,
    allow_stale: bool | None = None,
) -> None:
    """Share kernels and autotuning results from now on. A later call replaces the settings.

    Args:
        depends: Names that `artifactctl invalidate` can drop this process's entries by. Entries
            are shared only between processes that give the same names.
        server: The cluster's URLs, separated by commas.
        token: For a cluster that asks for one.
        scope: `OWN[,SHARED...]`: publish to the first scope, and look in each in turn.
        timeout: Seconds to wait for a cluster that makes no progress; 5 by default.
        wait: Seconds to wait for another worker's compile of the same thing; 0 never waits.
        allow_stale: While the cluster is unreachable, use the entries that this machine last saw.

    An argument that is left out is read from its variable, such as ARTIFACT_DEPENDS. Neither the
    GPU nor the cluster is contacted before the first compile. A cluster that is missing or failing
    costs a warning, never an exception.
    """
    options = _options.Options.resolve(
        depends=depends,
        server=server,
        token=token,
        scope=scope,
        timeout=timeout,
        wait=wait,
        allow_stale=allow_stale,
    )
    # Not at the top: under ARTIFACT_ENABLE, importing Triton calls this function.
    import triton

    _folders.move_tritons(options.folder_key)
    _connection.settings.options = options
    _shared.cache_clear()
    try:
        from artifactd.triton import _hooks

        _hooks.install()
    except Exception as error:
        _connection.report.log_once(
            f"Triton {triton.__version__} is not supported, so its kernels are not shared: "
            f"its cache hook has moved ({error})"
        )


def stats() -> Stats:
    """Return this process's hits, misses and seconds saved."""
    return _connection.report.stats()


def __getattr__(name: str) -> Any:
    if name != "Backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from artifactd.triton._backend import Backend  # it imports Triton

    return Backend
