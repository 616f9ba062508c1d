"""What a compiled graph depends on, beyond what PyTorch puts into its keys."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from artifactd.torch._describe import Describer, UnshareableError, is_pinned
from artifactd.torch._private import ranks, releases
from artifactd.torch._private.modules import (
    C,
    autograd_cache,
    dynamo_config,
    functorch_config,
    module,
    ops,
)
from artifactd.torch._unguarded import foreign_functions

# Namespaces of the operators that are wholly defined by the build of PyTorch.
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")
_BUILT_IN = (
    *("aten", "prim", "prims", "profiler", "inductor", "inductor_prims"),
    *("mkl", "mkldnn", "onednn", "quantized", "_quantized", *_COLLECTIVES),
)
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
        (str(operator), function)
        for name, table in _REGISTRIES
        for operator, function in vars(sys.modules.get("torch." + name, sys)).get(table, {}).items()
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
    contracts = [_result_contract(operator, node) for operator, node in _custom_operators(graph)]
    overwritten = module("_inductor.utils").get_donated_idxs() or []
    return [*_of_both_keys(graph, inputs), contracts, overwritten]


def of_autograd(graph: Any, inputs: Sequence[object]) -> list[object]:
    """Complete AOTAutograd's key, or raise `UnshareableError`.

    That key is taken before the graph's calls have been traced, so it says nothing of code that
    only the graph's text names. Inductor's key is taken after, and its entry is still shared.
    """
    if releases.autograd_key_may_be_random(functorch_config, dynamo_config):
        raise UnshareableError("PyTorch may have given it a random key")
    for operator, _node in _custom_operators(graph):
        raise UnshareableError(f"it calls the custom operator {operator}")
    for value in inputs:
        if isinstance(value, torch.Tensor) and not is_pinned(type(value).__module__):
            raise UnshareableError(f"it takes the tensor subclass {type(value).__qualname__}")
    for part in graph.modules():
        if not is_pinned(type(part).__module__):
            raise UnshareableError(f"it calls the module {type(part).__qualname__}")
        if any(isinstance(value, torch.Tensor) for value in vars(part).values()):
            raise UnshareableError("it holds a constant tensor")
    for node in _nodes(graph):
        try:
            autograd_cache.check_node_safe(node)  # PyTorch leaves out nested graphs
        except autograd_cache.BypassAOTAutogradCache as reason:
            raise UnshareableError(str(reason)) from None
        native = isinstance(node.target, types.BuiltinFunctionType)
        if native and not is_pinned(node.target.__module__ or "torch"):
            raise UnshareableError(f"it calls the extension function {node.target.__name__}")
    autograd_state = [(v.is_leaf, v._is_view()) for v in inputs if isinstance(v, torch.Tensor)]
    return [*_of_both_keys(graph, inputs), autograd_state, options(dynamo_config)]


def _of_both_keys(graph: Any, inputs: Sequence[object]) -> list[object]:
    for value in inputs:
        if isinstance(value, torch.Tensor):
            check_device(value)
    position = ranks.position() if is_per_rank(graph, inputs) else None
    return [settings(), str(storage_layout(inputs)), position]


def is_per_rank(graph: Any, inputs: Sequence[object]) -> bool:
    """Whether a graph has collectives or distributed tensors, whose code can depend on the rank."""
    owners = [type(value).__module__ for value in inputs]
    owners += [getattr(node.target, "__module__", None) or "" for node in _nodes(graph)]
    return any(owner.startswith("torch.distributed") for owner in owners) or any(
        namespace in _COLLECTIVES for namespace, _operator, _node in _operators(graph)
    )


def _nodes(graph: Any) -> Iterator[Any]:
    for part in graph.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def _operators(graph: Any) -> Iterator[tuple[str, Any, Any]]:
    for node in _nodes(graph):
        for used in (node.target, *node.args):  # higher-order operators take one to call
            packet = getattr(used, "overloadpacket", used) if callable(used) else None
            if isinstance(packet, ops.OpOverloadPacket):
                yield packet._qualified_op_name.partition("::")[0], used, node


def _custom_operators(graph: Any) -> Iterator[tuple[Any, Any]]:
    return ((used, node) for space, used, node in _operators(graph) if space not in _BUILT_IN)


def _result_contract(operator: Any, node: Any) -> list[str]:
    """Generated code trusts what an operator's schema and fake kernel say of its results."""
    results = [
        f"{leaf.dtype} {leaf.device} {leaf.shape} {leaf.stride()}"
        for leaf in module("utils._pytree").tree_leaves(node.meta.get("val"))
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]
    return [str(getattr(operator, "_schema", "")), str(getattr(operator, "tags", "")), *results]
