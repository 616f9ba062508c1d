"""Reading a trace out of Dynamo, and describing what it relied on."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from artifactd.torch._describe import UnshareableError, nested_codes
from artifactd.torch._private import keys, releases
from artifactd.torch._private.modules import (
    C,
    base_guards,
    codecache,
    convert_frame,
    dynamo_config,
    dynamo_utils,
    functorch_config,
    guards,
    inductor_config,
    module,
    ops,
    output_graph,
    pgo,
    sources,
    variables,
)
from artifactd.torch._trace import Body, Frame, Recording, Trace, Witness

BUILTINS = "__builtins_dict___artifactd"

# Which property of its value each kind of guard checks. A trace with any other kind
# is not shared. The kinds under "type" carry the rest of what they expect in their arguments.
ASPECTS = {
    kind: aspect
    for aspect, kinds in {
        "value": "ID_MATCH FUNCTION_MATCH CLASS_MATCH MODULE_MATCH CLOSURE_MATCH BUILTIN_MATCH "
        "CONSTANT_MATCH CONSTANT_SUBCLASS_MATCH EQUALS_MATCH BOOL_MATCH NONE_MATCH "
        "DISPATCH_KEY_SET_MATCH",
        "type": "TYPE_MATCH NOT_NONE_MATCH WEAKREF_ALIVE DUPLICATE_INPUT DICT_CONTAINS "
        "DICT_NOT_CONTAINS SET_CONTAINS SET_NOT_CONTAINS NOT_PRESENT_IN_GENERIC_DICT "
        "FAKE_TENSOR_MATCH NO_TANGENT_MATCH",
        "length": "SEQUENCE_LENGTH EMPTY_NN_MODULE_HOOKS_DICT",
        "keys": "DICT_KEYS_MATCH DICT_VERSION MAPPING_KEYS_CHECK ORDERED_DICT_KEYS_MATCH "
        "ORDERED_DICT_ORDER_MATCH",
        "attribute": "HASATTR",
        "tensor": "TENSOR_MATCH",
        "settings": "GRAD_MODE DETERMINISTIC_ALGORITHMS GLOBAL_STATE TORCH_FUNCTION_STATE "
        "DEFAULT_DEVICE FSDP_TRAINING_STATE DUAL_LEVEL FUNCTORCH_STACK_MATCH FX_ANNOTATION "
        "AUTOGRAD_SAVED_TENSORS_HOOKS SHAPE_ENV",
    }.items()
    for kind in kinds.split()
}
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_MARKS = (
    *("dynamic_indices", "weak_dynamic_indices", "static_indices", "dynamic_range"),
    *("unbacked_indices", "strict_unbacked_indices", "unbacked_bounds", "shape_ids"),
)


def inductor_backend(frame: Frame) -> Any:
    backend = frame.arguments["compiler_fn"]
    while type(backend).__name__ == "WrapBackendDebug":
        backend = backend._torchdynamo_orig_backend
    if type(backend) is not torch._TorchCompileInductorWrapper:
        raise UnshareableError("its backend is not plain Inductor")
    return backend


def settings(frame: Frame) -> tuple[object, ...]:
    """Return all that a trace depends on outside its frame, or raise `UnshareableError`."""
    backend, hooks = inductor_backend(frame), frame.arguments["hooks"]
    saved_hooks = C._autograd._top_saved_tensors_default_hooks(True) or ()
    for reason, present in {
        "a guard filter or exporter": hooks.guard_filter_fn or hooks.guard_export_fn,
        "a bytecode hook": convert_frame._bytecode_hooks,
        "PyTorch's own precompile": frame.arguments.get("package"),
        "a torch function mode or default device": C._len_torch_function_stack(),
        "a torch.func transform": C._functorch.peek_interpreter_stack() is not None,
        "saved tensor hooks": any(isinstance(hook, torch.fx.GraphModule) for hook in saved_hooks),
        "compiler collectives": dynamo_config.enable_compiler_collectives,
    }.items():
        if present:
            raise UnshareableError(f"it is compiled with {reason}")
    with inductor_config.patch(backend.config | {"cpp.cxx": ("c++",)}):
        for config in (functorch_config, inductor_config):
            for name in config._config:
                if "custom" in name and "pass" in name and getattr(config, name):
                    raise UnshareableError(f"it is compiled with {name}")
        options = list(map(keys.options, (dynamo_config, functorch_config, inductor_config)))
    nn_module = module("nn.modules.module")
    return (
        *options,
        repr(keys.settings()),
        codecache.torch_key(),
        (backend.dynamic, frame.arguments["one_graph"], torch.compiler.config.cache_key_tag),
        dynamo_utils._get_error_on_graph_break(),
        (torch.compiler.config.dynamic_sources, torch.compiler.config.unbacked_sources),
        C._dynamo.guards.GlobalStateGuard().__getstate__(),
        (str(C._dispatch_tls_local_include_set()), str(C._dispatch_tls_local_exclude_set())),
        (torch.autograd.forward_ad._current_level, repr(torch.fx.traceback.get_current_meta())),
        tuple(len(getattr(nn_module, "_global_" + kind)) for kind in _HOOKS),
    )


def read_trace(recording: Recording, code: types.CodeType, traced: Any) -> Trace:
    if recording.refusal:
        raise UnshareableError(recording.refusal)
    output = traced.tracer_output.output_graph
    scope, builtins_name = output.global_scope, output.name_of_builtins_dict_key_in_fglobals
    layouts = {
        source: {part: guards.convert_to_concrete_values(layout[part]) for part in layout}
        for source, layout in output.input_source_to_sizes_strides.items()
    }
    stored, checked, shape_guards = [], [], []
    for guard in sorted(output.guards, key=base_guards.Guard.sort_key):
        kind, source = guard.create_fn_name(), guard.originating_source
        aspect, keywords = ASPECTS.get(kind), dict(getattr(guard.create_fn, "keywords", {}))
        positional = isinstance(guard.create_fn, functools.partial) and guard.create_fn.args
        if aspect is None or positional:
            raise UnshareableError(f"it has a {kind} guard on {guard.name}")
        if kind == "SHAPE_ENV":
            shape_guards = list(guard.code_list or ())
        elif aspect == "tensor":
            keywords.pop("value", None)
            if guards.match_on_id_for_tensor(guard):
                raise UnshareableError(f"it depends on the address of {guard.name}")
            layout = layouts[source]
            checked.append(Witness(source, aspect, (layout["size"], layout["stride"])))
        elif aspect == "attribute":
            owner, attribute = releases.hasattr_subject(source, keywords)
            checked.append(Witness(owner, aspect, attribute))
        elif aspect != "settings":
            checked.append(Witness(source, aspect, keywords.get("attr")))
        stored.append((source, kind, keywords))
    ordered = sorted(output.guard_on_key_order, key=lambda source: source.name)
    checked += [Witness(source, "keys") for source in ordered]
    # A guarded value may vary within its guard, as a dynamic integer does. Others must be equal.
    guarded = {witness.path.name for witness in checked}
    reads = [
        Witness(read.path, "type") if read.aspect == "read" and read.path.name in guarded else read
        for read in recording.reads[output.tracing_context]
    ]
    # The variants of a frame mostly differ in their inputs, so those are compared first.
    inputs = [w for w in checked if w.aspect == "tensor" and "._parameters[" not in w.path.name]
    witnesses = {(w.path.name, w.aspect, repr(w.detail)): w for w in inputs + reads + checked}
    loaded = {
        instruction.argval
        for nested in nested_codes(traced.bytecode)
        for instruction in dis.get_instructions(nested)
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in scope
    }
    # Dynamo names some globals by a count or an address. Those of a function from no module, such
    # as a named tuple's constructor, are found elsewhere through that function.
    renamed = {name: "__import_torch" for name in output.installed_globals if scope[name] is torch}
    renamed[builtins_name] = BUILTINS
    aliases = {name: sources.GlobalSource(stable) for name, stable in renamed.items()}
    for name in output.installed_globals - loaded:
        for namespace, path in recording.scopes:
            if scope[name] is namespace and name not in path.name:
                aliases.setdefault(name, path)
    installs = {
        name: _read_global(recording, name, scope[name])
        for name in sorted(output.installed_globals - aliases.keys())
    }
    sizes = {
        source.local_name: list(layout["size"])
        for source, layout in layouts.items()
        if type(source) is sources.LocalSource
    }
    state = {
        "guard_on_key_order": set(ordered),
        "input_source_to_sizes_strides": layouts,
        "_aotautograd_guards": list(output.aotautograd_guards),
    }
    return Trace(
        body=Body(
            bytecode=rename(traced.bytecode, renamed),
            installs=installs,
            needs=sorted(loaded - {*installs, *output.import_sources, *renamed}),
            guards=stored,
            guard_state=state,
            shape_guards=shape_guards,
            sizes_seen=dict(pgo.get_code_state()[pgo.CodeId.make(code)].automatic_dynamic),
        ),
        witnesses=list(witnesses.values()),
        scope=dict(scope),
        imports=output.import_sources | {"__import_torch": "torch"},
        aliases=aliases,
        inlined=list(output.tracing_context.traced_code),
        untraced=recording.untraced,
        unguarded=list(dict.fromkeys(recording.unguarded)),
        resumes=[resume for resume, _ in recording.resumes],
        resume_calls=[call for _, call in recording.resumes],
        sizes=sizes,
        dynamic=bool(output.shape_env.var_to_range),
    )


def _read_global(recording: Recording, name: str, value: Any) -> tuple[str, Any]:
    for resume, _call in recording.resumes:
        if value is resume:
            return "plain", resume
        if getattr(value, "__code__", None) is resume:
            return "resume", resume
        cells = getattr(value, "__closure__", None) if name.startswith("__resume_at_") else None
        if any(cell.cell_contents is resume for cell in cells or ()):
            return "resume with closure", resume
    if name.startswith("__compiled_fn"):
        inner = inspect.unwrap(value)
        if inner is releases.noop_graph(output_graph):
            return "disabled", inner
        for compiled, entry in recording.backends:
            if compiled is inner and entry is not None:
                return "graph", entry
        raise UnshareableError("PyTorch cannot cache its graph")
    raise UnshareableError(f"it holds an object of this process ({name.rstrip('0123456789_c/')})")


def rename(code: types.CodeType, names: dict[str, str]) -> types.CodeType:
    return code.replace(co_names=tuple(names.get(name, name) for name in code.co_names))


def reduce_path(value: Any, aliases: dict[str, Any]) -> tuple[Any, ...] | None:
    """Pickle a path without its cached hash, and without names that hold only in this process."""
    if not isinstance(value, base_guards.Source):
        return None
    if type(value) is sources.GlobalSource:
        value = aliases.get(value.global_name, value)
    return type(value), tuple(getattr(value, f.name) for f in dataclasses.fields(value) if f.init)


def path_resolver(
    local_scope: dict[str, Any], global_scope: dict[str, Any]
) -> Callable[[Any], Any]:
    """Return a function that follows a path from a frame."""
    scope, helpers = {"L": local_scope, "G": global_scope}, dict(guards._get_closure_vars())
    known: dict[Any, Any] = {}
    return lambda path: path.get_value(scope, helpers, known)


def describe_special(value: Any) -> object | None:
    """Describe what only PyTorch knows about an object, if anything."""
    if type(value) in (types.FunctionType, types.BuiltinFunctionType):
        # Dynamo bakes in the results of these, the rank among them, with no guard.
        if value in variables.torch.constant_fold_functions:
            with contextlib.suppress(Exception):
                return repr(value())
    elif isinstance(value, (ops.OperatorBase, ops.OpOverloadPacket, C.DispatchKeySet)):
        name = value.name() if isinstance(value, ops.HigherOrderOperator) else str(value)
        return type(value).__name__, name
    elif type(value).__name__ == "CustomOpDef":
        return repr(value)
    return None


def describe_instance(value: Any) -> object:
    """Dynamo does not guard against hooks that are added to a module."""
    if not issubclass(type(value), torch.nn.Module):
        return None
    return [len(vars(value).get("_" + kind, ())) for kind in _HOOKS]


def describe_tensor(tensor: Any, sizes: list[int | None], strides: list[int | None]) -> object:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        raise UnshareableError("it takes a tensor subclass or a sparse tensor")
    keys.check_device(tensor)
    fixed = [
        None if expected is None else actual
        for expected, actual in zip([*sizes, *strides], tensor.shape + tensor.stride(), strict=True)
    ]
    marks = [repr(getattr(tensor, "_dynamo_" + mark, None)) for mark in _MARKS]
    dispatch = C._dispatch_keys(tensor).raw_repr()
    autograd_state = tensor.requires_grad, tensor.is_leaf, tensor._is_view()
    return tensor.dtype, tensor.device, autograd_state, dispatch, fixed, marks
