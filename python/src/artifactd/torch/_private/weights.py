"""The weights that Inductor's `freezing` has made into constants of a graph.

PyTorch keys such a graph by its weights' shapes, and takes their values from the process that
loads it. So workers with other weights share it, unless the compile has read those values.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import torch

from artifactd.torch._private.modules import inductor_config

_UNQUANTISED = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_INDICES = (torch.int64, torch.bool)


def _frozen(graph: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each weight's name, with the dictionary that holds it."""
    for part in graph.modules():
        for holder in (part._parameters, part._buffers, vars(part)):
            for name, value in holder.items():
                if isinstance(value, torch.Tensor) and getattr(value, "_is_frozen_param", False):
                    yield holder, name


def _is_autotuned() -> bool:
    """Whether weights may be repacked for a template, and then stored in the entry."""
    return bool(inductor_config.max_autotune or inductor_config.max_autotune_gemm)


def describe(graph: Any) -> list[object]:
    """Say which weights are one tensor, and hash the values that the compile may read."""
    weights = [holder[name] for holder, name in _frozen(graph)]
    # Scales and zero points are read, and a scalar is written into the code.
    all_read = _is_autotuned() or any(w.dtype not in (*_UNQUANTISED, *_INDICES) for w in weights)
    storages: dict[int, int] = {}
    return [
        (
            storages.setdefault(weight.untyped_storage()._cdata, len(storages)),
            weight.storage_offset(),
            _digest(weight) if not weight.is_meta and (all_read or not weight.dim()) else None,
        )
        for weight in weights
    ]


def _digest(weight: Any) -> str:
    with torch.utils._python_dispatch._disable_current_modes():
        content = weight.detach().cpu().flatten().contiguous().view(torch.uint8)
        return hashlib.sha256(content.numpy()).hexdigest()


@contextlib.contextmanager
def without_packing(graph: Any) -> Iterator[None]:
    """Replace weights in oneDNN's layout by their shapes, while PyTorch computes a graph's key.

    It has no key for them, although the generated code only passes them on to oneDNN.
    """
    found = [] if _is_autotuned() else [(h, name, h[name]) for h, name in _frozen(graph)]
    packed = [(holder, name, weight) for holder, name, weight in found if weight.is_mkldnn]
    shapes = {}
    with torch.utils._python_dispatch._disable_current_modes():
        for _, _, weight in packed:
            shapes[id(weight)] = torch.empty(weight.shape, dtype=weight.dtype, device="meta")
            shapes[id(weight)]._is_frozen_param = True
    try:
        for holder, name, weight in packed:
            holder[name] = shapes[id(weight)]
        yield
    finally:
        for holder, name, weight in packed:
            holder[name] = weight
