"""Share JAX's compiled executables through a store.

import artifactd.jax

artifactd.jax.enable()
"""

# The modules of this package, each of which imports only from those below it.
#   _hooks        wraps JAX's functions
#   _executables  looks up and publishes the result of one compile
#   _agreement    makes the processes of a job all hit or all compile
#   _pickling     lets a job serialize a hit
#   _private      calls JAX's private API
#   _describe     the host, and the names that people see
#   _background   the thread that publishes

from __future__ import annotations

from collections.abc import Iterable

from artifactd import _cache, _options, _report
from artifactd._report import Stats
from artifactd.jax import _background

__all__ = ["Stats", "enable", "stats"]

_counts = _report.Report("jax")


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
    """Share every compile from now on. A later call replaces the settings.

    Args:
        depends: Names that `artifactctl invalidate` can drop this process's entries by. Entries
            are shared only between processes that give the same names.
        server: The cluster's URLs, separated by commas.
        token: For a cluster that asks for one.
        scope: `OWN[,SHARED...]`: publish to the first scope, and look in each in turn.
        timeout: Seconds to wait for a cluster that makes no progress; 5 by default.
        wait: Seconds to wait for another worker's compile of the same thing; 0 never waits.
        allow_stale: While the cluster is unreachable, use the entries that this machine last saw.

    An argument that is left out is read from its variable, such as ARTIFACT_DEPENDS. This starts
    no backend and changes none of JAX's settings. A cluster that is missing or failing costs a
    warning, never an exception.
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
    # Not at the top: under ARTIFACT_ENABLE, importing JAX calls this function.
    import jax

    try:
        from artifactd.jax import _hooks

        _hooks.install()
    except Exception as error:
        _counts.log_once(
            f"JAX {jax.__version__} is not supported, so its executables are not shared: "
            f"its cache hook has moved ({error})"
        )
        return
    _hooks.use(None, options.folder_key)
    with _counts.tolerating("JAX's executables are not shared"):
        build = f"jax/{jax.__version__}"
        cache = _cache.Cache.connect(options, _counts, build, _cache.host_target(), ["jax", build])
        _hooks.use(cache, options.folder_key)


def stats() -> Stats:
    """Return this process's hits, misses and seconds saved, once its compiles are published."""
    _background.wait()
    return _counts.stats()
