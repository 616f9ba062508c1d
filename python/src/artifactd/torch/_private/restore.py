"""Turning a published trace back into Dynamo's result."""

from __future__ import annotations

import functools
import importlib
import os
import types
from collections.abc import Callable
from typing import Any

import torch

from artifactd.torch._private import releases
from artifactd.torch._private.modules import (
    C,
    base_guards,
    convert_frame,
    dynamo_utils,
    guards,
    inductor_config,
    module,
    output_graph,
    pgo,
    resume_cache,
    symbolic_shapes,
)
from artifactd.torch._private.traces import BUILTINS, inductor_backend, rename
from artifactd.torch._trace import Body, Frame


def make_resume(code: types.CodeType, line: int, key: tuple[Any, ...]) -> types.CodeType:
    """Have Dynamo generate a resume function, so that it can trace it later if it must."""
    resume: types.CodeType = resume_cache.lookup(code, code.co_firstlineno + line, *key)
    return resume


def restore(
    frame: Frame, imports: dict[str, str], body: Body, link: Callable[[bytes], Any] | None
) -> Any:
    """Turn a trace whose witnesses agree into Dynamo's result, or else return the reason.

    `link` unpickles an autograd entry and fetches its graphs, or returns None. Without it, the
    guards are only checked, and the result is None.
    """
    if missing := [name for name in body.needs if name not in frame.globals]:
        return f"the global {missing[0]} is missing"
    frame.globals[BUILTINS] = frame.builtins
    for alias, name in imports.items():
        frame.globals.setdefault(alias, importlib.import_module(name))
    with dynamo_utils.get_metrics_context():
        manager = _build_guards(frame, body)
        if not manager.check(frame.locals):
            return f"a guard fails: {manager.check_verbose(frame.locals).verbose_code_parts}"
        if link is None:
            return None
        values = {}
        for name, (how, value) in body.installs.items():
            if how == "graph" and (value := link(value)) is None:
                return "its graph is no longer stored"
            values[name] = _make_global(frame, name, how, value)
    names = {name: f"{name}_{os.urandom(8).hex()}" for name in values}
    code = rename(body.bytecode, names).replace(
        co_filename=frame.code.co_filename, co_firstlineno=frame.code.co_firstlineno
    )
    dynamo_utils.CleanupManager.instance[code] = [
        dynamo_utils.CleanupHook.create(frame.globals, names[name], value)
        for name, value in values.items()
    ]
    dynamo_utils.orig_code_map[code] = frame.code
    convert_frame.output_codes.add(code)
    # Without the sizes that the publisher saw, the next new size would be compiled as static.
    seen = pgo.get_code_state()[pgo.CodeId.make(frame.code)].automatic_dynamic
    for name, sizes in body.sizes_seen.items():
        seen[name] |= sizes
    compile_id = frame.arguments["compile_id"]
    label = f"Torch-Compiled Region: {compile_id}"
    return convert_frame.wrap_guarded_code(
        convert_frame.GuardedCode(code, manager, compile_id, label)
    )


def _build_guards(frame: Frame, body: Body) -> Any:
    rebuilt = base_guards.GuardsSet()
    for source, kind, keywords in body.guards:
        create = getattr(guards.GuardBuilder, kind)
        create = functools.partial(create, **keywords) if keywords else create
        rebuilt.add(base_guards.Guard(source, create), collect_debug_stack=False)
    state = output_graph.OutputGraphGuardsState(
        local_scope=frame.locals,
        global_scope=frame.globals,
        torch_function_mode_stack=[],
        dual_level=torch.autograd.forward_ad._current_level,
        functorch_layers=[],
        current_device=None,
        global_state_guard=C._dynamo.guards.GlobalStateGuard(),
        skip_guards_check=True,
        name_of_builtins_dict_key_in_fglobals=BUILTINS,
        _guards=rebuilt,
        **body.guard_state,
    )
    shapes = symbolic_shapes._ShapeGuardsHelper(body.shape_guards)
    return guards.CheckFunctionManager(
        frame.code,
        output_graph.OutputGraphCommon(state),
        releases.cache_entries(frame.arguments),
        frame.arguments["hooks"].guard_fail_fn,
        shape_code_parts=guards.ShapeCodeParts(shapes, shapes, None, True, []),
    ).guard_manager


def _make_global(frame: Frame, name: str, how: str, value: Any) -> Any:
    scope = frame.globals
    if how == "resume":
        return types.FunctionType(value, scope, name)
    if how == "resume with closure":  # not a function of ours, which Dynamo would trace
        return functools.partial(types.FunctionType, value, scope, name, None)
    if how == "graph":
        results = module("_functorch._aot_autograd.aot_autograd_result")
        with inductor_config.patch(inductor_backend(frame).config):
            value = results.deserialize_bundled_cache_entry(value)
    return value if how == "plain" else torch.compiler.disable(value)
