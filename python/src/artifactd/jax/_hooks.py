"""Wraps the functions through which JAX uses its persistent cache.

JAX's cache object and settings are left alone. So the user's folder works as before, and neither
`reset_cache` nor the threshold on compile times affects what is shared. Scopes and trusted keys
are kept apart there by the names of the files, since a script may choose the folder at any time.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import jax
from jax._src import compiler
from jax._src.interpreters import mlir

from artifactd._cache import Cache
from artifactd.jax import _describe, _private
from artifactd.jax._executables import Request

Arguments = dict[str, Any]
Hook = Callable[[Callable[..., Any], Arguments], Any]


@dataclasses.dataclass
class _State:
    cache: Cache | None = None
    folder_key: str = ""
    installed: bool = False


@dataclasses.dataclass
class _Call:
    """A call of `compile_or_get_cached` that is in progress."""

    cache: Cache
    arguments: Arguments
    has_read: bool = False
    request: Request | None = None


_state = _State()
_current: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("compile", default=None)
_functions: weakref.WeakKeyDictionary[Any, _describe.Function] = weakref.WeakKeyDictionary()


def use(cache: Cache | None, folder_key: str) -> None:
    """Set the cache. Without one, the hooks only keep the files in the user's folder apart."""
    _state.cache, _state.folder_key = cache, folder_key


def install() -> None:
    """Wrap JAX's functions, or raise an exception and leave them all as they are."""
    if _state.installed:
        return
    hooks: dict[str, tuple[Hook, set[str]]] = {
        "compile_or_get_cached": (_compile, {"computation", "host_callbacks"}),
        "_cache_read": (_read, {"cache_key", "compile_options", "backend"}),
        "_cache_write": (_write, {"cache_key", "executable", "compile_time_secs"}),
    }
    wrapped = {name: _wrap(getattr(compiler, name), *hook) for name, hook in hooks.items()}
    vars(compiler).update(wrapped)
    _state.installed = True
    with contextlib.suppress(AttributeError, TypeError):  # only labels need it
        mlir.lower_jaxpr_to_module = _wrap(mlir.lower_jaxpr_to_module, _lower, {"jaxpr"})


def _wrap(original: Callable[..., Any], hook: Hook, needed: set[str]) -> Callable[..., Any]:
    """Give `hook` the call to make, and its arguments by name, since their order has changed.

    The call takes arguments to replace.
    """
    names = list(inspect.signature(original).parameters)
    if missing := needed.difference(names):
        raise TypeError(f"{original.__name__} takes no {' or '.join(sorted(missing))}")

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        arguments = {names[i]: value for i, value in enumerate(args[: len(names)])} | kwargs

        def proceed(**changes: Any) -> Any:
            positional = [changes.pop(name, args[i]) for i, name in enumerate(names[: len(args)])]
            return original(*positional, *args[len(names) :], **kwargs | changes)

        return hook(proceed, arguments)

    return wrapper


def _lower(proceed: Callable[[], Any], arguments: Arguments) -> Any:
    result = proceed()
    with contextlib.suppress(AttributeError, TypeError):
        jaxpr = arguments["jaxpr"]
        name, _, place = jaxpr.jaxpr.debug_info.func_src_info.partition(" at ")
        if place:
            file = place.rpartition(":")[0]
            _functions[result.module] = _describe.Function(name, file, jaxpr.in_avals)
    return result


def _compile(proceed: Callable[[], Any], arguments: Arguments) -> Any:
    if (cache := _state.cache) is None:
        return proceed()
    call = _Call(cache, arguments)
    token = _current.set(call)
    try:
        executable = proceed()
    finally:
        _current.reset(token)
        if call.request is not None:
            call.request.close()
    with cache.report.tolerating("checking JAX's cache hook"):
        if not call.has_read and _private.is_cache_enabled():
            cache.report.log_once(
                f"JAX {jax.__version__} compiled without asking its cache, so the result is not "
                "shared: the cache does not support the device, or its hook has moved"
            )
    return executable


def _folder_key(arguments: Arguments) -> str:
    """Return the key under which the user's folder has an executable for this process."""
    suffix = _state.folder_key
    return str(arguments["cache_key"]) + (suffix and "-scope-" + suffix)


def _read(read: Callable[..., Any], arguments: Arguments) -> Any:
    key = _folder_key(arguments)
    proceed = functools.partial(read, cache_key=key)
    if (call := _current.get()) is None:
        if _state.cache is not None:
            _state.cache.report.log_once(_moved())
        return proceed()
    call.has_read = True
    with call.cache.report.tolerating(_moved()):
        compile = _private.Compile(call.arguments, arguments, key)
        if not compile.wants_no_hit:
            function = _functions.get(call.arguments["computation"])
            call.request = Request(call.cache, compile, function)
    return proceed() if call.request is None else call.request.find(proceed)


def _write(proceed: Callable[..., Any], arguments: Arguments) -> Any:
    if (call := _current.get()) is not None and call.request is not None:
        with call.cache.report.tolerating("serializing an executable"):
            call.request.compiled(arguments["executable"], arguments["compile_time_secs"])
    return proceed(cache_key=_folder_key(arguments))


def _moved() -> str:
    return f"the cache hook of JAX {jax.__version__} has moved, so executables are not shared"
