"""Hooks that record what Dynamo relies on while it traces a frame."""

from __future__ import annotations

import inspect
import types
from typing import Any

import torch

from artifactd.torch._describe import UnshareableError, is_pinned_code
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._private import operators, releases
from artifactd.torch._private.modules import (
    base_guards,
    convert_frame,
    module,
    output_graph,
    resume_cache,
    sources,
    symbolic_convert,
    variables,
)
from artifactd.torch._private.traces import ASPECTS, read_trace
from artifactd.torch._trace import Witness, context, note, recording_to
from artifactd.torch._untraced import data_in


def _witness(source: Any, aspect: str, detail: Any = None) -> None:
    """Note what the attempt under way relies on. A value without a source was made by the trace."""
    if context.recording is not None and source is not None:
        attempt = base_guards.TracingContext.try_get()
        context.recording.reads[attempt].append(Witness(source, aspect, detail))


def _unguarded(holder: Any) -> None:
    if context.recording is not None and data_in(holder):
        context.recording.unguarded.append(holder)


def add(hooks: Hooks) -> None:
    @hooks.around(variables.builder.VariableBuilder, "__call__")
    def _(original: Any, builder: Any, value: Any) -> Any:
        _witness(builder.source, "read")
        # An operator that is in no graph may still be why the graph was broken.
        if context.recording is not None and (operator := operators.custom(value)) is not None:
            context.recording.untraced.append(operator)
        return original(builder, value)

    # Dynamo drops its guards on the standard library's globals, such as the environment.
    @hooks.around(base_guards.Source, "make_guard")
    def _(original: Any, source: Any, create: Any) -> Any:
        guard = original(source, create)
        if context.recording is not None and sources.is_from_skip_guard_source(source):
            aspect, keywords = ASPECTS.get(guard.create_fn_name()), getattr(create, "keywords", {})
            if "key" in keywords:
                _witness(source, "member", keywords["key"])
            elif aspect in ("length", "keys"):
                _witness(source, aspect)
        return guard

    # Some releases have no guard on a key whose absence raised a KeyError.
    @hooks.around(variables.ConstDictVariable, "getitem_const_raise_exception_if_absent")
    def _(original: Any, mapping: Any, tracer: Any, key: Any) -> Any:
        try:
            return original(mapping, tracer, key)
        except Exception:
            if key.is_python_constant():
                _witness(mapping.source, "member", key.as_python_constant())
            else:
                _witness(mapping.source, "keys")
            raise

    # Dynamo has no guard on whether a module has an attribute, or on a global that is missing.
    def ask(original: Any, owner: Any, tracer: Any, name: str) -> Any:
        _witness(owner.source, "attribute", name)
        return original(owner, tracer, name)

    modules = variables.PythonModuleVariable
    hooks.around(modules, "call_obj_hasattr")(ask)
    hooks.around(modules, releases.getattr_method(modules))(ask)

    # Dynamo often has no path to the methods of an autograd function, or to their class.
    @hooks.around(variables.UserFunctionVariable, "bind_args")
    def _(original: Any, function: Any, *args: Any) -> Any:
        if (
            context.recording
            and not function.get_source()
            and not is_pinned_code(function.get_code())
        ):
            _unguarded(function.fn)
        return original(function, *args)

    @hooks.around(variables.misc.AutogradFunctionVariable, "call_apply")
    def _(original: Any, function: Any, *args: Any) -> Any:
        _unguarded(function.fn_cls)
        return original(function, *args)

    @hooks.around(symbolic_convert.InstructionTranslatorBase, "load_builtin_from_argval")
    def _(original: Any, tracer: Any, name: str) -> Any:
        if name not in tracer.f_builtins:
            note(refusal=f"it looks for the missing global {name}")
        return original(tracer, name)

    @hooks.around(variables.BuiltinVariable, "call_dir")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        note(refusal="it calls dir")
        return original(*args, **kwargs)

    @hooks.around(variables.functions, "invoke_and_store_as_constant")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        note(refusal="it holds a result of assume_constant_result")
        return original(*args, **kwargs)

    @hooks.around(symbolic_convert.InliningInstructionTranslator, "get_globals_source_and_value")
    def _(original: Any, tracer: Any, name: str) -> Any:
        if context.recording is not None and (source := tracer.funcvar.source) is not None:
            path = sources.AttrSource(source, "__globals__")
            context.recording.scopes.append((tracer.f_globals, path))
        return original(tracer, name)

    # A frame is published with its backward. The setting for that would change PyTorch's key.
    @hooks.around(module("_functorch.aot_autograd"), "prepare_aot_module_simplified")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        whole = {"force_non_lazy_backward_lowering": True} if context.recording else {}
        return original(*args, **kwargs | whole)

    # The backward is compiled before it is known whether its caller will retain the graph, so
    # it must not overwrite what the forward has saved.
    @hooks.around(
        module("_functorch._aot_autograd.graph_compile"), "collect_bw_donated_buffer_idxs"
    )
    def _(original: Any, *args: Any) -> Any:
        return original(*args) if context.recording is None else []

    @hooks.around(resume_cache, "lookup")
    def _(original: Any, cls: Any, code: types.CodeType, line: int, *key: Any) -> Any:
        with recording_to(None):  # it calls itself, and only the outermost call is recorded
            resume = original(cls, code, line, *key)
        if (recording := context.recording) is not None:
            recording.resumes.append((resume, (code, line - code.co_firstlineno, key)))
        return resume

    @hooks.around(output_graph.OutputGraph, "call_user_compiler")
    def _(original: Any, output: Any, graph: Any, inputs: Any) -> Any:
        note(autograd_entry=None)
        if context.recording is not None:  # before the compiler changes the graph
            try:
                context.recording.untraced += operators.untraced_in(graph)
            except UnshareableError as reason:
                note(refusal=str(reason))
        compiled = original(output, graph, inputs)
        if (recording := context.recording) is not None:
            recording.backends.append((inspect.unwrap(compiled), recording.autograd_entry))
            if graph.state_dict() or any(isinstance(v, torch.Tensor) for v in vars(graph).values()):
                recording.refusal = "its graph holds tensors of this process"
            if any(isinstance(value, (list, tuple, dict)) for value in inputs):
                recording.refusal = "its graph takes a list"
        return compiled

    @hooks.around(convert_frame.DynamoOutput, "build_guards")
    def _(original: Any, traced: Any, code: types.CodeType, *args: Any, **kwargs: Any) -> Any:
        built = original(traced, code, *args, **kwargs)
        if (recording := context.recording) is not None:
            try:
                recording.trace = read_trace(recording, code, traced)
            except Exception as error:  # reported once the compile is over
                recording.trace = error
        return built
