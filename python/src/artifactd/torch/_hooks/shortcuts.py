"""Hooks that change no result, and only shorten a warm start."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch

from artifactd.torch import _triton_key
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._private.modules import inductor_config, module, symbolic_convert

# Python's default is some hundreds, while a trace or the load of one keeps about this many.
_ALLOCATIONS_PER_COLLECTION = 200_000


def import_inductor() -> None:
    """Import what the hooks wrap, without compiling the dozens of templates for GPU kernels."""
    with collecting_rarely():
        kernel_template = module("_inductor.codegen.common").KernelTemplate
        original = inspect.getattr_static(kernel_template, "_template_from_string")
        lazy = functools.partial(_LazyTemplate, original.__func__)
        kernel_template._template_from_string = staticmethod(lazy)
        try:
            module("_inductor.compile_fx")
        finally:
            kernel_template._template_from_string = original


class _LazyTemplate:
    """A Jinja template that is compiled when it is first used."""

    def __init__(self, compile: Callable[[str], Any], source: str) -> None:
        self._template = functools.cache(lambda: compile(source))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_template")(), name)


def add(hooks: Hooks) -> None:
    # Dynamo tokenizes every file that it traces, for a name in lines that are seldom logged.
    logs = [
        module("_logging").getArtifactLogger(symbolic_convert.__name__, name)
        for name in ("trace_call", "trace_source")
    ]

    @hooks.around(symbolic_convert, "get_funcname")
    def _(original: Any, *args: Any) -> Any:
        return original(*args) if any(log.isEnabledFor(logging.DEBUG) for log in logs) else None

    triton = module("_inductor.runtime.triton_compat")
    triton_key = triton.triton_key

    @hooks.around(triton, "triton_key")
    def _(original: Any) -> Any:
        # Triton itself needs the hash as soon as it compiles something.
        may_compile = torch.accelerator.is_available() or inductor_config.cpu_backend != "cpp"
        return (
            original() if may_compile or not triton.HAS_TRITON else _triton_key.compute(triton_key)
        )


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Run the garbage collector less often. Dynamo runs it anyway at the end of a compile."""
    young, *older = gc.get_threshold()
    if young:  # or the program has turned it off
        gc.set_threshold(max(young, _ALLOCATIONS_PER_COLLECTION), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
