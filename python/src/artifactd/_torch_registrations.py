"""The Python kernels that a program registers, which PyTorch's dispatcher does not give back.

This module is outside `artifactd.torch`, so that it is cheap to load with every import of torch.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any

import torch

_kernels: dict[tuple[str, str], list[tuple[weakref.ref[Any], object]]] = {}


@functools.cache
def watch() -> None:
    """Note every kernel that is registered from now on."""
    library_class: Any = torch.library.Library
    original = library_class.impl

    @functools.wraps(original)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        result = original(self, op_name, fn, dispatch_key, **options)
        with contextlib.suppress(Exception):  # the kernel then counts as unknown
            name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
            key = dispatch_key or self.dispatch_key or "CompositeImplicitAutograd"
            _kernels.setdefault((f"{self.ns}::{name}", key), []).append((weakref.ref(self), fn))
        return result

    library_class.impl = impl


def find(operator: str, dispatch_key: str) -> Any:
    """Return the latest kernel of an operator, unless it was registered before `watch`."""
    for library, kernel in reversed(_kernels.get((operator, dispatch_key), [])):
        if getattr(library(), "m", None) is not None:  # or its kernels were removed with it
            return kernel
    return None
