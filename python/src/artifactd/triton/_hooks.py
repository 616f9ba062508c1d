"""Wraps Triton's functions. Its variables and knobs are left alone, for the user to set."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import triton
from triton.backends import backends
from triton.compiler import compiler
from triton.runtime import cache

from artifactd.triton import _connection, _inductor, _lookup
from artifactd.triton._manager import Manager


@functools.cache
def install() -> None:
    """Wrap the functions once. It raises an exception if kernels cannot be shared."""
    original_manager, original_compile = compiler.get_cache_manager, compiler.compile

    @functools.wraps(original_manager)
    def get_cache_manager(*args: Any, **kwargs: Any) -> Any:
        _inductor.install_if_loaded()
        manager = original_manager(*args, **kwargs)
        if type(manager) is cache.FileCacheManager:  # otherwise it is the user's own
            with _connection.report.tolerating(_moved("cache")):
                return Manager(manager.key)
        return manager

    _replace(original_manager, get_cache_manager)
    _replace(original_compile, _lookup.releasing_leases()(original_compile))
    with _connection.report.tolerating(_moved("autotuning")):
        _wrap_autotuner(triton.runtime.Autotuner)
    _inductor.install_when_loaded()


def _moved(hook: str) -> str:
    return (
        f"the {hook} hook of Triton {triton.__version__} has moved, so its results are not shared"
    )


def _replace(original: Any, wrapper: Any) -> None:
    """Replace a function in each of Triton's modules that has imported it."""
    modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == "triton"]
    scopes = [getattr(module, "__dict__", {}) for module in modules]
    # Triton 3.2 keeps its drivers, which build the launchers, out of sys.modules.
    for backend in backends.values():
        scopes.append(getattr(backend.driver.get_current_target, "__globals__", {}))
    name = original.__name__
    for scope in scopes:
        if scope.get(name) is original:
            scope[name] = wrapper


def _wrap_autotuner(cls: Any) -> None:
    from artifactd.triton._autotune import Tuning

    original_prune, original_bench = cls.prune_configs, cls._bench
    tunings: weakref.WeakKeyDictionary[Any, Tuning] = weakref.WeakKeyDictionary()

    @functools.wraps(original_prune)
    def prune_configs(self: Any, *args: Any, **kwargs: Any) -> Any:
        configs = original_prune(self, *args, **kwargs)
        if isinstance(configs, (list, tuple)):  # the user's function may return an iterator
            tunings[self] = Tuning(configs)
        return configs

    @functools.wraps(original_bench)
    def bench(self: Any, *args: Any, **meta: Any) -> Any:
        run = functools.partial(original_bench, self, *args, **meta)
        tuning = tunings.get(self)
        return run() if tuning is None else tuning.time(self, meta.get("config"), meta, run)

    cls.prune_configs, cls._bench = prune_configs, bench
