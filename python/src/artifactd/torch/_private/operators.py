"""The code that a graph only names: custom operators and checkpointing policies.

AOTAutograd runs such code while it compiles, and PyTorch's key for the graph says nothing of it.
An operator's kernel for a device is not part of that: compiled code calls the worker's own.
"""

from __future__ import annotations

import functools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from artifactd import _torch_registrations
from artifactd.torch import _extensions, _untraced
from artifactd.torch._describe import UnshareableError, cells_of, is_pinned, label
from artifactd.torch._private import ranks
from artifactd.torch._private.modules import C, module, ops

_custom_ops = module("_library.custom_ops")

POLICY = "_checkpoint_context_fn"
"""The entry of a checkpointed graph's `meta` that holds its policy."""

COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd")
# Namespaces of the operators that are wholly defined by the build of PyTorch.
_BUILT_IN = (
    *("aten", "prim", "prims", "profiler", "inductor", "inductor_prims"),
    *("mkl", "mkldnn", "onednn", "quantized", "_quantized", *COLLECTIVES),
)
_DEVICE_KEY = re.compile(r"(Sparse|SparseCsr|Quantized|Mkldnn)?(CPU|CUDA|HIP|XPU|MPS|PrivateUse1)")
# A line of the dispatcher's dump: a kernel's key, whether a later one hides it, and its origin.
_KERNEL = re.compile(r"(?m)^([A-Z]\w*)(?:\[alias\])?( \(inactive\))?: (.*)$")
_CPP_SOURCE = re.compile(r"registered at (.+?\.(?:cpp|cc|cxx|cu|hip|h|hpp|cuh)):\d+")
# What a `torch.library.custom_op` has the compiler run.
_TRACED_FIELDS = (
    *("_abstract_fn", "_backward_fn", "_setup_context_fn", "_torch_dispatch_fns", "_vmap_fn"),
    *("_autocast_dtype", "_autocast_cpu_dtype", "_autocast_cuda_dtype"),
)
_DECOMPOSITIONS = (
    ("_decomp", "decomposition_table"),
    ("_inductor.decomposition", "decompositions"),
)


def nodes(graph: Any) -> Iterator[Any]:
    for part in graph.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def namespace(operator: Any) -> str:
    packet = getattr(operator, "overloadpacket", operator)
    return str(packet._qualified_op_name.partition("::")[0])


def calls(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the operators of a graph, each with its node."""
    for node in nodes(graph):
        for used in (node.target, *node.args):  # higher-order operators take one to call
            if _is_operator(used):
                yield used, node


def custom_calls(graph: Any) -> Iterator[tuple[Any, Any]]:
    return (call for call in calls(graph) if namespace(call[0]) not in _BUILT_IN)


def custom(value: Any) -> Any:
    """Return the custom operator that a value stands for, or None."""
    if type(value) is _custom_ops.CustomOpDef:
        return value._opoverload
    return value if _is_operator(value) and namespace(value) not in _BUILT_IN else None


def _is_operator(value: object) -> bool:
    return issubclass(type(value), (ops.OpOverload, ops.OpOverloadPacket))


def untraced_in(graph: Any) -> list[object]:
    """List the custom operators and the checkpointing policies of one of Dynamo's graphs."""
    found = []
    for operator, node in custom_calls(graph):
        values = [argument.meta.get("example_value") for argument in node.all_input_nodes]
        if values and all(getattr(value, "constant", None) is not None for value in values):
            raise UnshareableError(f"the compiler runs {operator} itself, on constant tensors")
        found.append(operator)
    metas = [getattr(part, "meta", {}) for part in graph.modules()]
    policies = [meta[POLICY] for meta in metas if POLICY in meta]
    found += [policy.function if isinstance(policy, Policy) else policy for policy in policies]
    return list({id(root): root for root in found}.values())


class Policy:
    """Stands for a checkpointing policy in PyTorch's key, which otherwise has at most its name."""

    def __init__(self, function: Any) -> None:
        self.function = function

    @functools.cached_property
    def cache_hash(self) -> str:
        return digest(self.function)

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.cache_hash,)


def digest(root: Any) -> str:
    """Hash one result of `untraced_in`, or raise `UnshareableError`."""
    try:
        return _untraced.digest(root, _parts)
    except UnshareableError as reason:
        raise UnshareableError(f"{name_of(root)} cannot be described: {reason}") from None


def digest_data(holder: Any) -> str:
    """Hash the data in a function or a class, or raise `UnshareableError`."""
    try:
        return _untraced.digest(_untraced.data_in(holder), _parts)
    except UnshareableError as reason:
        raise UnshareableError(f"{label(holder)} has no guards, and {reason}") from None


def name_of(root: Any) -> str:
    return f"the custom operator {root}" if _is_operator(root) else "its checkpointing policy"


def reduce(value: Any) -> tuple[Any, ...] | None:
    """Pickle an operator as its name."""
    return (_find, (str(value),)) if _is_operator(value) else None


def _find(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)


def _parts(value: Any) -> object | None:
    if isinstance(value, _custom_ops.CustomOpDef):
        return [value._opoverload]
    if isinstance(value, C.DispatchKeySet):
        return [str(value)]
    if isinstance(value, ops.HigherOrderOperator) and is_pinned(type(value).__module__):
        return [value.name()]
    if _is_operator(value):
        if namespace(value) in _BUILT_IN:
            return [str(value), ranks.position() if namespace(value) in COLLECTIVES else None]
        if isinstance(value, ops.OpOverload):
            return _overload(value)
        return [getattr(value, name) for name in sorted(value.overloads())]
    # The answers of these functions are in no key.
    is_code = isinstance(value, (type, types.FunctionType))
    owner = (value.__module__ or "") if is_code else ""
    if owner.startswith("torch.distributed"):
        return [label(value), torch.distributed.is_initialized(), ranks.position()]
    if owner.startswith(("torch.cuda", "torch.accelerator")):
        return [label(value), torch.cuda.device_count()]
    return None


def _overload(operator: Any) -> list[object]:
    """List all that the compiler can learn of a custom operator."""
    name = operator.name()
    entry = module("_library.simple_registry").singleton.find(name)
    definition = _custom_ops.OPDEFS.get(name)
    fake = entry.fake_impl.kernel and entry.fake_impl.kernel.func
    if getattr(fake, "__qualname__", "").startswith("_check_pystubs_once."):
        fake = cells_of(fake)["func"]  # the wrapper has a flag that its first call sets
    lines = _KERNEL.findall(C._dispatch_dump(name))
    active = {key: origin for key, inactive, origin in lines if not inactive}
    replaced = [key for key, inactive, _ in lines if inactive]
    if definition is not None and "ADInplaceOrView" in replaced:  # it registers two itself
        replaced.remove("ADInplaceOrView")
    # Inductor folds pointwise operators on constants, and some without a fake kernel are run too.
    has_fake = "Meta" in active
    is_run = torch.Tag.pointwise in operator.tags or (not has_fake and operator._schema.returns)
    known = {key.rpartition("/")[2] for key in definition._lib._op_impls} if definition else set()
    known |= {"Meta"} if fake else set()
    kernels = []
    for key, origin in sorted(active.items()):
        is_called = _DEVICE_KEY.fullmatch(key) or (has_fake and key.startswith("CompositeExplicit"))
        if is_run or not is_called:
            is_known = key in known and key not in replaced
            kernels.append((key, None if is_known else _kernel(name, key, origin)))
    fields = [getattr(definition, field, None) for field in _TRACED_FIELDS]
    if definition is not None:
        fields += [definition._backend_fns if is_run else definition._backend_fns.get("meta")]
    tables = [
        vars(sys.modules.get("torch." + at, sys)).get(table, {}) for at, table in _DECOMPOSITIONS
    ]
    return [
        (str(operator._schema), sorted(map(str, operator.tags)), entry.effect.effect),
        operator in module("fx.node")._side_effectful_functions,
        (fake, kernels, fields, [table.get(operator) for table in tables]),
        (
            dict(operator.py_kernels),
            dict(operator.python_key_table),
            entry.torch_dispatch_rules._data,
        ),
    ]


def _kernel(name: str, key: str, origin: str) -> object:
    if origin.startswith("fallthrough"):
        return "fallthrough"
    if source := _CPP_SOURCE.search(origin):
        return _extensions.built_from(source[1])
    if (kernel := _torch_registrations.find(name, key)) is not None:
        return kernel
    raise UnshareableError(f"the {key} kernel of {name} was registered before enable() was called")
