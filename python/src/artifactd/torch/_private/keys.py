"""What a compiled graph depends on, beyond what PyTorch puts into its keys."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from artifactd import _triton_settings
from artifactd.torch._describe import Describer, UnshareableError, is_pinned
from artifactd.torch._private import operators, ranks
from artifactd.torch._private.modules import (
    C,
    autograd_cache,
    dynamo_config,
    module,
)
from artifactd.torch._unguarded import foreign_functions

# The tables in which a program can change how PyTorch's own operators are compiled.
_REGISTRIES = (
    ("_decomp", "decomposition_table"),
    ("_inductor.decomposition", "decompositions"),
    ("_inductor.lowering", "lowerings"),
)
# Dynamo's settings that name places on this machine.
_PATHS = ("debug_dir_root", "base_dir", "log_file_name")


def settings() -> list[object]:
    """Describe the private switches and registrations that any compile can read."""
    registered = [
        pair
        for name, table in _REGISTRIES
        for pair in vars(sys.modules.get("torch." + name, sys)).get(table, {}).items()
    ]
    # A kernel for one of these dispatch keys is traced into the graph. The others are called.
    traced = [
        name
        for name in module("library")._impls
        if name.startswith("aten/") and ("/Autograd" in name or "/CompositeImplicit" in name)
    ]
    return [
        [options(module(name)) for name in ("fx.experimental._config", "_inductor.config_comms")],
        C._get_sdp_priority_order(),
        C._is_view_replay_enabled(),
        foreign_functions(registered),
        sorted(traced),
        ranks.backend(),
    ]


def options(config: Any) -> str:
    """Describe the values in one of PyTorch's configuration modules."""
    values = _frozen(config.save_config_portable(ignore_private_configs=False))
    return repr(Describer(lambda _: None).loosely(values))


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((k, _frozen(v)) for k, v in value.items() if k not in _PATHS)
    if isinstance(value, (list, tuple)):
        return tuple(map(_frozen, value))
    return frozenset(value) if isinstance(value, set) else value


def storage_layout(values: Iterable[object]) -> list[object]:
    """Say which tensors share their storage, and where in it each one starts."""
    storages: dict[int, int] = {}
    return [
        (storages.setdefault(value.untyped_storage()._cdata, len(storages)), value.storage_offset())
        for value in values
        if isinstance(value, torch.Tensor) and value.layout == torch.strided
    ]


def check_device(tensor: torch.Tensor) -> None:
    if tensor.device.type not in ("cpu", "cuda", "meta"):  # no key says which model it is
        raise UnshareableError(f"it takes a tensor on {tensor.device.type}")


def of_graph(graph: Any, inputs: Sequence[object]) -> list[object]:
    """Complete Inductor's key, or raise `UnshareableError`."""
    contracts = [_result_contract(*call) for call in operators.custom_calls(graph)]
    overwritten = module("_inductor.utils").get_donated_idxs() or []
    return [*_of_both_keys(graph, inputs), contracts, overwritten]


def of_autograd(graph: Any, inputs: Sequence[object]) -> list[object]:
    """Complete AOTAutograd's key, or raise `UnshareableError`.

    That key is taken before the graph's calls have been traced, so it says nothing of code that
    only the graph's text names. If such code cannot be described, Inductor's entry is still shared,
    since its key is taken after.
    """
    for value in inputs:
        if isinstance(value, torch.Tensor) and not is_pinned(type(value).__module__):
            raise UnshareableError(f"it takes the tensor subclass {type(value).__qualname__}")
    for part in graph.modules():
        if not is_pinned(type(part).__module__):
            raise UnshareableError(f"it calls the module {type(part).__qualname__}")
        if any(isinstance(value, torch.Tensor) for value in vars(part).values()):
            raise UnshareableError("it holds a constant tensor")
    for node in operators.nodes(graph):
        try:
            autograd_cache.check_node_safe(node)  # PyTorch leaves out nested graphs
        except autograd_cache.BypassAOTAutogradCache as reason:
            raise UnshareableError(str(reason)) from None
        native = isinstance(node.target, types.BuiltinFunctionType)
        if native and not is_pinned(node.target.__module__ or "torch"):
            raise UnshareableError(f"it calls the extension function {node.target.__name__}")
    autograd_state = [(v.is_leaf, v._is_view()) for v in inputs if isinstance(v, torch.Tensor)]
    untraced = [operators.digest(root) for root in operators.untraced_in(graph)]
    return [*_of_both_keys(graph, inputs), autograd_state, options(dynamo_config), untraced]


def _of_both_keys(graph: Any, inputs: Sequence[object]) -> list[object]:
    for value in inputs:
        if isinstance(value, torch.Tensor):
            check_device(value)
    if setting := _triton_settings.overriding():
        raise UnshareableError(f"Triton's {setting} is set")
    position = ranks.position() if is_per_rank(graph, inputs) else None
    return [settings(), str(storage_layout(inputs)), position, *_tuners_clean_up(graph)]


def _tuners_clean_up(graph: Any) -> list[object]:
    """List the arguments that each `triton.autotune` resets or restores after a trial run."""
    table = module("_higher_order_ops.triton_kernel_wrap").kernel_side_table
    indices = [n.kwargs["kernel_idx"] for n in operators.nodes(graph) if "kernel_idx" in n.kwargs]
    return [
        [list(getattr(kernel, name, ())) for name in ("reset_to_zero", "restore_value")]
        for kernel in map(table.get_kernel, indices)
    ]


def is_per_rank(graph: Any, inputs: Sequence[object]) -> bool:
    """Whether a graph has collectives or distributed tensors, whose code can depend on the rank."""
    owners = [type(value).__module__ for value in inputs]
    owners += [getattr(node.target, "__module__", None) or "" for node in operators.nodes(graph)]
    return any(owner.startswith("torch.distributed") for owner in owners) or any(
        operators.namespace(used) in operators.COLLECTIVES for used, _ in operators.calls(graph)
    )


def _result_contract(operator: Any, node: Any) -> list[str]:
    """Generated code trusts what an operator's schema and fake kernel say of its results."""
    results = [
        f"{leaf.dtype} {leaf.device} {leaf.shape} {leaf.stride()}"
        for leaf in module("utils._pytree").tree_leaves(node.meta.get("val"))
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]
    return [str(getattr(operator, "_schema", "")), str(getattr(operator, "tags", "")), *results]
