"""Shares the configuration that Inductor has found best for a kernel: its `.best_config` file.

Inductor reads that file in a compile worker and writes it in the main process, at the kernel's
first run. So there is no lease, and nothing here may start CUDA.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from artifactd._cache import digest_of
from artifactd.triton import _connection, _describe
from artifactd.triton._lookup import Lookup

_MODULE = "torch._inductor.runtime.autotune_cache"
_FAULT = "Inductor's autotuning results are not shared"


def install_when_loaded() -> None:
    """Wrap Inductor's cache, now or when the job imports it."""
    if _MODULE not in sys.modules:
        sys.meta_path.insert(0, _Finder())
    install_if_loaded()


def install_if_loaded() -> None:
    """Wrap Inductor's cache, unless its module is absent or is itself importing Triton."""
    module = sys.modules.get(_MODULE)
    if module is not None and not getattr(module.__spec__, "_initializing", False):
        _install(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _install(module)


@functools.cache
def _install(module: ModuleType) -> None:
    with _connection.report.tolerating(_FAULT + ", since their hook has moved"):
        cls = module.AutotuneCache
        original_read, original_save = cls._read, cls.save

        @functools.wraps(original_read)
        def read(self: Any) -> Any:
            best = original_read(self)
            with _connection.report.tolerating(_FAULT):
                if not best and _download(self):
                    return original_read(self)
            return best

        @functools.wraps(original_save)
        def save(self: Any, *args: Any, **kwargs: Any) -> None:
            original_save(self, *args, **kwargs)
            with _connection.report.tolerating(_FAULT):
                _publish(self)

        cls._read, cls.save = read, save


def _begin(tuning: Any) -> Lookup | None:
    if not (tuning.local_cache and _describe.shares_autotuning()):
        return None
    # The name is a hash of the kernel's source, which states its GPU's architecture and size.
    key = digest_of(os.path.basename(tuning.local_cache[1]), tuning.configs_hash)
    facts = {"GPU model": _describe.gpu_models(), "PyTorch": str(sys.modules["torch"].__version__)}
    subject = _describe.Subject(_describe.AUTOTUNING, "inductor.best_config", key, facts)
    cache = _connection.cache()
    return None if cache is None else Lookup(cache, subject)


def _download(tuning: Any) -> bool:
    lookup = _begin(tuning)
    if lookup is None or (artifact := lookup.find(lease=False, explain=False)) is None:
        return False
    folder, path = tuning.local_cache
    folder.put(path, json.loads(artifact.payload))
    return True


def _publish(tuning: Any) -> None:
    if lookup := _begin(tuning):
        folder, path = tuning.local_cache
        best = folder.get(path)
        lookup.publish(json.dumps(best).encode(), {}, best.get("time_taken_ms", 0) / 1000)
