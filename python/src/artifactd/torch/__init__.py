"""Share the results of `torch.compile` through a cluster.

import artifactd.torch

artifactd.torch.enable()
"""

# The layers of this package. A module imports only from its own layer and those below it.
#   _hooks                                 wraps PyTorch's functions, and calls the next layer
#   _frames, _graphs, _kernels, _fallback  look up and publish one kind of result each
#   _private                               reads and rebuilds PyTorch's private objects
#   all others                             keys, descriptions and data, with no private API

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

import torch

from artifactd import _cache, _folders, _options, _report
from artifactd._report import Stats
from artifactd.torch import _build
from artifactd.torch._private import releases as _releases

__all__ = ["Stats", "enable", "stats"]

_sharing = _build.Sharing(_report.Report("torch"))


def enable(
    *,
    precompile: bool | None = None,
    depends: Iterable[str] | None = None,
    server: str | None = None,
    token: str | None = None,
    scope: str | None = None,
    timeout: float | None = None,
    wait: float | None = None,
    verify: float | None = None,
    allow_stale: bool | None = None,
) -> None:
    """Share compiled graphs and kernel libraries from now on. A later call replaces the settings.

    Args:
        precompile: Also share Dynamo's guards and bytecode, and so skip tracing.
        depends: Names that `artifactctl invalidate` can drop this process's entries by. Entries
            are shared only between processes that give the same names.
        server: The cluster's URLs, separated by commas.
        token: For a cluster that asks for one.
        scope: `OWN[,SHARED...]`: publish to the first scope, and look in each in turn.
        timeout: Seconds to wait for a cluster that makes no progress; 5 by default.
        wait: Seconds to wait for another worker's compile of the same thing; 0 never waits.
        verify: The share of hits, from 0 to 1, to compile again and compare with what is stored.
        allow_stale: While the cluster is unreachable, use the entries that this machine last saw.

    An argument that is left out is read from its variable, such as ARTIFACT_PRECOMPILE.
    A cluster that is missing or failing costs a warning, never an exception.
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
    report = _sharing.report
    if verify is not None:
        _check_share(verify)
    with report.tolerating("compiled code is not shared"):
        _sharing.cache = report.send = None
        _move_folders(options.folder_key)
        share = os.environ.get("ARTIFACT_VERIFY") or 0 if verify is None else verify
        _sharing.verify = _check_share(share)
        wanted = _options.is_set("ARTIFACT_PRECOMPILE") if precompile is None else precompile
        _sharing.precompile = wanted
        edges = ["torch", f"torch/{torch.__version__}"]
        cache = _cache.Cache.connect(options, report, _build.backend(), _build.target(), edges)
        _sharing.cache = cache
        if not _sharing.installed:
            _sharing.installed = True
            _install()


def _move_folders(key: str) -> None:
    from artifactd.torch._private import libraries  # it imports Inductor

    _folders.move("TORCHINDUCTOR_CACHE_DIR", key, str(libraries.cache_folder()) if key else "")
    _folders.move("TRITON_CACHE_DIR", key)  # unset, Inductor keeps kernels in its own folder


def _check_share(share: float | str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(share) <= 1:
            return float(share)
    raise ValueError(f"verify, or ARTIFACT_VERIFY, must be from 0 to 1, not {share!r}")


def _install() -> None:
    # Each is imported late. The hooks need private modules that an untested release may lack.
    if _releases.is_tested():
        with _sharing.report.tolerating("this build of PyTorch is not like its release"):
            from artifactd.torch import _hooks

            _hooks.install(_sharing)
            return
    from artifactd.torch import _fallback

    _fallback.install(_sharing)
    _sharing.report.log_once(
        f"PyTorch {torch.__version__} is untested, so only its C++ kernels are shared: "
        "every worker traces and generates their source"
    )


def stats() -> Stats:
    """Return this process's hits, misses and seconds saved."""
    return _sharing.report.stats()
