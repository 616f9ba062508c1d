"""The entries of Inductor's and AOTAutograd's caches."""

from __future__ import annotations

import os
import pickle
import re
from typing import Any

from artifactd.torch._private.modules import (
    base_guards,
    codecache,
    functorch_config,
    inductor_config,
    module,
)

_COMMENT = re.compile(r"(?m)^ *#( .*)?\n")


def unpickle(content: bytes) -> Any:
    with module("utils._python_dispatch")._disable_current_modes():
        return pickle.loads(content)


def _parts(entry: Any) -> list[Any]:
    parts = (getattr(entry, name, None) for name in ("compiled_fw", "compiled_bw"))
    return [part for part in parts if part is not None]


def graphs_in(entry: Any) -> list[Any]:
    """Return Inductor's output: the entry itself, or what an autograd entry has bundled."""
    held = [entry, *(getattr(part, "result", None) for part in _parts(entry))]
    return [graph for graph in held if hasattr(graph, "source_code")]


def is_in_local_cache(key: str) -> bool:
    """Whether this machine's graph cache has an entry under one of PyTorch's keys."""
    folder = codecache.FxGraphCache._get_tmp_dir_for_key(key)
    return bool(inductor_config.fx_graph_cache) and os.path.isdir(folder)


def references_in(entry: Any) -> list[Any]:
    """Return the parts of an autograd entry that name a graph in Inductor's cache.

    Each has `fx_graph_cache_info`: the graph's key, and the lines of text that explain the key.
    """
    return [part for part in _parts(entry) if hasattr(part, "fx_graph_cache_info")]


def has_backward(entry: Any) -> bool:
    return getattr(entry, "compiled_bw", None) is not None


def move_here(autotuner: Any) -> None:
    """Point a pickled Triton kernel at this machine's cache folder, in place of its publisher's.

    PyTorch would read and write the kernel's best configuration there, and fail if it cannot.
    """
    if autotuner.filename is None:
        return
    name, _, extension = os.path.basename(autotuner.filename).partition(".")
    _, folder, autotuner.filename = codecache.get_path(name, extension)
    tuning = getattr(autotuner.save_cache_hook, "__self__", None)
    if tuning is not None and tuning.local_cache:
        cache, path = tuning.local_cache
        tuning.local_cache = cache, os.path.join(folder, os.path.basename(path))


def key_lines(graph: Any) -> list[str]:
    return graph._fx_graph_cache_debug_lines or []


def module_of(graph: Any) -> str:
    """Return the key of the Python module that Inductor generated."""
    return str(graph.cache_key)


def code_of(graph: Any) -> str:
    """Return that module's text without its comments, which hold paths and counters."""
    return _COMMENT.sub("", graph.source_code)


def calling_convention(entry: Any) -> str:
    """Describe which inputs an autograd entry mutates, and which its outputs are views of."""
    if (metadata := getattr(entry, "runtime_metadata", None)) is None:
        return ""
    outputs = [(out.output_type, out.base_idx, out.requires_grad) for out in metadata.output_info]
    return repr((metadata.input_info, outputs))


def backward_is_lazy() -> bool:
    return not functorch_config.force_non_lazy_backward_lowering


def donates_buffers(entry: Any) -> bool:
    """Whether an autograd entry's backward overwrites saved tensors, and so can run only once."""
    return bool(getattr(getattr(entry, "runtime_metadata", None), "bw_donated_idxs", None))


def aliasing_guards() -> int:
    """Count the guards on inputs that overlap. A hit would not add them."""
    context = tracing_context()
    return len(context.guards_context.aotautograd_guards) if context else 0


def guards_are_skipped() -> bool:
    return bool(inductor_config.unsafe_skip_cache_dynamic_shape_guards)


def tracing_context() -> Any:
    """Return the object that the compiles of a forward and of its backward have in common."""
    return base_guards.TracingContext.try_get()
