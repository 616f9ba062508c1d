"""Share the results of `torch.compile` through a cluster.

import artifactd.torch

artifactd.torch.enable()
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import torch

from artifactd import _cache, _client, _report
from artifactd._report import Stats
from artifactd.torch import _build, _public

__all__ = ["Stats", "enable", "stats"]

_sharing = _build.Sharing(_report.Report())


def enable(
    *,
    precompile: bool = False,
    depends: Iterable[str] = (),
    server: str | None = None,
    token: str | None = None,
    timeout: float = 5.0,
    wait: float = 300.0,
) -> None:
    """Share compiled graphs and kernel libraries from now on. A later call replaces the settings.

    Args:
        precompile: Also share Dynamo's guards and bytecode, and so skip tracing.
        depends: Names that `artifactctl invalidate` can drop this process's entries by. Entries
            are shared only between processes that give the same names.
        server: The cluster's URLs, separated by commas; ARTIFACT_SERVER by default.
        token: ARTIFACT_TOKEN by default.
        timeout: Seconds to wait for a cluster that makes no headway.
        wait: Seconds to wait for another worker's compile of the same thing; 0 never waits.

    A cluster that is missing or failing costs a warning, never an exception.
    """
    given = [depends] if isinstance(depends, str) else depends
    names, report = [_cache.check_name(name) for name in given], _sharing.report
    if not (timeout > 0 and wait >= 0):
        raise ValueError(f"timeout must be above 0 and wait at least 0, not {timeout} and {wait}")
    with report.tolerating("compiled code is not shared"):
        _sharing.cache = report.send = None
        client = _client.EntryClient(server, token, timeout=timeout)
        edges = ["torch", f"torch/{torch.__version__}", *names]
        _sharing.declared, _sharing.precompile = bool(names), precompile
        cache = _cache.Cache(client, report, _build.backend(), _build.target(), edges, wait)
        _sharing.cache, report.send = cache, functools.partial(cache.send_counts, "torch")
        if not _sharing.installed:
            _sharing.installed = True
            _install()


def _install() -> None:
    if _build.is_tested():
        with _sharing.report.tolerating("this build of PyTorch is not like its release"):
            from artifactd.torch import _frames, _graphs, _kernels, _private

            kernels = _kernels.Kernels(_sharing)
            graphs = _graphs.Graphs(_sharing, kernels)
            _private.install(kernels, graphs, _frames.Frames(_sharing, graphs))
            return
    _sharing.report.say(
        f"PyTorch {torch.__version__} is untested, so only its public cache is shared: "
        "every worker traces and needs a C++ compiler"
    )
    _public.install(_sharing)


def stats() -> Stats:
    """Return this process's hits, misses and seconds saved."""
    return _sharing.report.stats()
