"""Hooks that let AOTAutograd cache custom operators, autograd functions and checkpointing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from artifactd import _torch_registrations
from artifactd.torch._build import Sharing
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._private import operators
from artifactd.torch._private.modules import autograd_cache, ops

# Each of these does only what its arguments say. The graphs among them are in PyTorch's key.
_CACHEABLE = (
    *("autograd_function_apply", "tag_activation_checkpoint"),
    *("run_and_save_rng_state", "run_with_rng_state", "graphsafe_run_with_rng_state"),
)


def add(hooks: Hooks, sharing: Sharing) -> None:
    _torch_registrations.watch()

    @hooks.around(ops.HigherOrderOperator, "cacheable")
    def _(original: Any, operator: Any) -> Any:
        return original(operator) or (sharing.cache is not None and operator.name() in _CACHEABLE)

    @hooks.around(autograd_cache, "check_node_safe")
    def _(original: Any, node: Any) -> Any:
        is_context = node.target is torch.autograd.function.FunctionCtx
        return None if is_context and sharing.cache is not None else original(node)

    @hooks.around(autograd_cache, "sanitize_gm_for_cache")
    def _(original: Any, graph: Any) -> Any:
        sanitized = original(graph)
        return sanitized if sharing.cache is None else _with_described_policies(sanitized, graph)


@contextlib.contextmanager
def _with_described_policies(sanitized: Any, graph: Any) -> Iterator[None]:
    parts = graph.modules() if isinstance(graph, torch.nn.Module) else ()
    metas = [getattr(part, "meta", {}) for part in parts]
    policies = [(meta, meta[operators.POLICY]) for meta in metas if operators.POLICY in meta]
    for meta, policy in policies:
        if not hasattr(policy, "cache_hash"):  # or the program has given PyTorch a key itself
            meta[operators.POLICY] = operators.Policy(policy)
    try:
        with sanitized:
            yield
    finally:
        for meta, policy in policies:
            meta[operators.POLICY] = policy
