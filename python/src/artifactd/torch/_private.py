"""Every use of PyTorch's private API: the hooks, and the reading and rebuilding of a trace.

A new release of PyTorch is checked against this module, and then added to `_build.TESTED`.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import dis
import functools
import importlib
import inspect
import os
import pickle
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from artifactd.torch._describe import UnshareableError, nested_codes
from artifactd.torch._hooks import Hooks
from artifactd.torch._trace import Body, Frame, Recording, Trace, Witness

if TYPE_CHECKING:
    from artifactd.torch._frames import Frames
    from artifactd.torch._graphs import Graphs
    from artifactd.torch._kernels import Kernels


def _module(name: str) -> Any:
    """Private modules differ between releases, so no one release's types describe them."""
    return importlib.import_module("torch." + name)


C = _module("_C")
dynamo_config = _module("_dynamo.config")
convert_frame = _module("_dynamo.convert_frame")
guards = _module("_dynamo.guards")
output_graph = _module("_dynamo.output_graph")
pgo = _module("_dynamo.pgo")
resume_cache = _module("_dynamo.resume_execution").ContinueExecutionCache
sources = _module("_dynamo.source")
symbolic_convert = _module("_dynamo.symbolic_convert")
dynamo_utils = _module("_dynamo.utils")
variables = _module("_dynamo.variables")
functorch_config = _module("_functorch.config")
autograd_cache = _module("_functorch._aot_autograd.autograd_cache")
base_guards = _module("_guards")
codecache = _module("_inductor.codecache")
inductor_config = _module("_inductor.config")
vec_isa = _module("_inductor.cpu_vec_isa")
ops = _module("_ops")

BUILTINS = "__builtins_dict___artifactd"

# Operators whose every formula is part of the build of PyTorch.
_BUILT_IN = frozenset(
    "aten prim prims profiler inductor inductor_prims mkl mkldnn onednn quantized "
    "_quantized c10d _c10d_functional _c10d_functional_autograd".split()
)

# What each kind of guard takes from the value that it is built on. A trace with any other kind
# is not shared. The kinds under "type" carry the rest of what they expect in their arguments.
_ASPECTS = {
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


class _Context(threading.local):
    recording: Recording | None = None


_context = _Context()


def _note(**facts: Any) -> None:
    if _context.recording is not None:
        vars(_context.recording).update(facts)


def _witness(source: Any, aspect: str, detail: Any = None) -> None:
    """Note what the attempt under way relies on. A value without a source was made by the trace."""
    if _context.recording is not None and source is not None:
        attempt = base_guards.TracingContext.try_get()
        _context.recording.reads[attempt].append(Witness(source, aspect, detail))


def install(kernels: Kernels, graphs: Graphs, frames: Frames) -> None:
    hooks = Hooks()
    _hook_kernels(hooks, kernels)
    _hook_keys(hooks, graphs)
    _hook_caches(hooks, graphs)
    _hook_frames(hooks, frames)
    _hook_tracer(hooks)
    _repair_probe()
    hooks.apply()
    codecache.PyCodeCache.modules_no_attr.clear()  # their kernels were loaded unseen
    inductor_config.fx_graph_remote_cache = True
    functorch_config.enable_remote_autograd_cache = True


# Kernels


def _hook_kernels(hooks: Hooks, kernels: Kernels) -> None:
    from artifactd.torch._kernels import is_truncated

    signature = inspect.signature(codecache.CppCodeCache.load_async.__func__)
    options = [name for name in inductor_config._config if name.startswith("cpp.")]
    options.remove("cpp.cxx")

    @hooks.around(codecache.CppCodeCache, "load_async")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        cls = call["cls"]
        recipe = [
            cls.__name__,
            [repr(item) for item in call.items() if item[0] not in ("cls", "submit_fn")],
            [repr(getattr(inductor_config, option)) for option in options],
        ]
        return kernels.load(
            recipe,
            lambda path, name: cls._load_library(str(path), name),
            lambda suffix: original(**call | {"main_code": call["main_code"] + suffix}),
        )

    @hooks.around(codecache.PyCodeCache, "load_by_key_path")
    def _(original: Any, cls: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        with kernels.importing(key):
            return original(cls, key, *args, **kwargs)

    @hooks.around(codecache, "_worker_compile_cpp")
    def _(original: Any, lock: str, builders: Any) -> Any:
        library = Path(builders[-1].get_target_file_path())
        with _module("utils._filelock").FileLock(lock, timeout=codecache.LOCK_TIMEOUT):
            if library.suffix == ".so" and library.exists() and is_truncated(library):
                library.unlink()
        return original(lock, builders)


def _repair_probe() -> None:
    """Let vector kernels find SLEEF where it is a library of its own, as in conda's builds.

    Otherwise Inductor's probe fails to load, and it silently writes scalar code.
    """
    with contextlib.suppress(OSError):
        ctypes.CDLL("libsleef.so.3", os.RTLD_NOLOAD | os.RTLD_GLOBAL)
        maps = Path("/proc/self/maps").read_text().splitlines()
        path = next(line[line.index("/") :] for line in maps if "/libsleef.so" in line)
        preload = f"import ctypes; ctypes.CDLL({path!r}, ctypes.RTLD_GLOBAL)"
        vec_isa.VecISA._avx_py_load = preload + vec_isa.VecISA._avx_py_load


def cache_folder() -> Path:
    return Path(codecache.cache_dir())


def library_path(library: Any) -> Path:
    return Path(library._name if isinstance(library, ctypes.CDLL) else library.__file__)


def fell_back_to_scalar() -> bool:
    """Whether Inductor's probe of the compiler failed on a CPU that has vector instructions."""
    wanted = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return wanted and inductor_config.cpp.vec_isa_ok is None and not vec_isa.valid_vec_isa_list()


# Graphs


def _custom_operators(graph: Any) -> Iterator[Any]:
    for module in graph.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            for used in (node.target, *node.args):  # higher-order operators take one to call
                packet = getattr(used, "overloadpacket", used) if callable(used) else None
                if isinstance(packet, ops.OpOverloadPacket):
                    namespace = packet._qualified_op_name.partition("::")[0]
                    if namespace not in _BUILT_IN:
                        yield used, node


def _promise(operator: Any, node: Any) -> list[str]:
    """Generated code trusts what an operator's schema and fake kernel say of its results."""
    results = [
        f"{leaf.dtype} {leaf.device} {leaf.shape} {leaf.stride()}"
        for leaf in _module("utils._pytree").tree_leaves(node.meta.get("val"))
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]
    return [str(getattr(operator, "_schema", "")), str(getattr(operator, "tags", "")), *results]


def _hook_keys(hooks: Hooks, graphs: Graphs) -> None:
    def any_compiler() -> Any:  # a worker that takes the kernels has another one, or none
        return inductor_config.patch({"cpp.cxx": ("c++",)})

    @hooks.around(codecache, "compiled_fx_graph_hash")
    def _(original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with any_compiler():
            key, lines = original(graph, *args, **kwargs)
        promises = [_promise(*use) for use in _custom_operators(graph)] if graph is not None else []
        overwritten = _module("_inductor.utils").get_donated_idxs() or []
        return graphs.salt(key, [promises, overwritten]), lines

    @hooks.around(autograd_cache, "autograd_cache_key")
    def _(original: Any, module: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # This key is taken before user code in a backward or a subclass has been traced, so it
        # says nothing of that code. Inductor's key is taken after.
        bypass = autograd_cache.BypassAOTAutogradCache
        try:
            for operator, _node in _custom_operators(module):
                raise bypass(f"it calls the custom operator {operator}")
            for value in inputs:
                foreign = not type(value).__module__.startswith("torch")
                if foreign and isinstance(value, torch.Tensor):
                    raise bypass(f"it takes the tensor subclass {type(value).__qualname__}")
            with any_compiler():
                key, lines = original(module, inputs, *args, **kwargs)
        except Exception as error:
            _note(refusal=str(error))
            raise
        return graphs.salt(key, None), lines


def _hook_caches(hooks: Hooks, graphs: Graphs) -> None:
    from artifactd.torch._graphs import AUTOGRAD, GRAPH, Remote

    kinds = {codecache.FxGraphCache: GRAPH, autograd_cache.AOTAutogradCache: AUTOGRAD}

    def save(kind: str, key: str, content: bytes, seconds: float) -> None:
        if kind == AUTOGRAD:
            _note(autograd_entry=content)
        graphs.save(kind, key, content, seconds)

    for cache, kind in kinds.items():
        remote = Remote(save=functools.partial(save, kind))
        hooks.around(cache, "get_remote_cache")(lambda _original, remote=remote: remote)

    @hooks.around(codecache.GuardedCache, "find_guarded_entry")
    def _(original: Any, cls: Any, key: str, local: bool, remote: Any, *args: Any) -> Any:
        if not isinstance(remote, Remote):
            return original(cls, key, local, remote, *args)
        found = graphs.find(
            kinds[cls], key, lambda here, there: original(cls, key, local and here, there, *args)
        )
        if kinds[cls] == AUTOGRAD:
            _note(autograd_entry=found[1])
        return found

    @hooks.around(_module("_inductor.compile_fx"), "_compile_fx_inner")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        with graphs.compiling():
            return original(*args, **kwargs)


def disable_autograd_cache() -> None:
    functorch_config.enable_autograd_cache = False


def summarise_graph(content: bytes) -> tuple[str, str]:
    """Return a pickled graph's shape guards, and the key of the module generated for it."""
    with _module("utils._python_dispatch")._disable_current_modes():
        graph = pickle.loads(content)
    return graph.guards_expr or "", getattr(graph, "cache_key", "")


def function_being_compiled() -> str:
    context = base_guards.TracingContext.try_get()
    codes = context.traced_code if context else ()
    return str(getattr(codes[0], "co_qualname", codes[0].co_name)) if codes else "a function"


def ranks_compile_together() -> bool:
    """If so, a rank that waited for another's lease would hold up that very compile."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    names = [name for name in functorch_config._config if name.endswith("_cross_ranks")]
    synchronised = any(getattr(functorch_config, name) for name in names)
    return distributed and (synchronised or dynamo_config.enable_compiler_collectives)


# Frames


def _hook_frames(hooks: Hooks, frames: Frames) -> None:
    signature = inspect.signature(convert_frame._compile)

    @hooks.around(convert_frame, "_compile")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs).arguments
        limited, _limit = convert_frame.exceeds_recompile_limit(
            call["cache_size"], call["compile_id"]
        )
        wanted = frames.sharing.precompile and not torch.compiler.config.force_disable_caches
        if limited or call["export"] or not wanted or frames.sharing.cache is None:
            return original(*args, **kwargs)
        code = call["code"]
        resumed = resume_cache.generated_code_metadata.get(code)
        scopes = call["globals"], call["locals"], call["builtins"]
        frame = Frame(code, resumed.code if resumed else code, *scopes, call)

        def trace(shared: bool) -> tuple[Any, Callable[[], Trace]]:
            recording, outer = Recording(), _context.recording
            _context.recording = recording if shared else None
            whole = {"force_non_lazy_backward_lowering": True}  # with its backward
            try:
                with functorch_config.patch(whole if shared else {}):
                    result = original(*args, **kwargs)
            finally:
                _context.recording = outer

            def harvest() -> Trace:
                if isinstance(recording.trace, Exception):
                    raise recording.trace
                return recording.trace

            return result, harvest

        return frames.compile(frame, trace)


def _hook_tracer(hooks: Hooks) -> None:
    @hooks.around(variables.builder.VariableBuilder, "__call__")
    def _(original: Any, builder: Any, value: Any) -> Any:
        _witness(builder.source, "read")
        return original(builder, value)

    # Dynamo drops its guards on the standard library's globals, such as the environment.
    @hooks.around(base_guards.Source, "make_guard")
    def _(original: Any, source: Any, create: Any) -> Any:
        guard = original(source, create)
        if _context.recording is not None and sources.is_from_skip_guard_source(source):
            aspect, keywords = _ASPECTS.get(guard.create_fn_name()), getattr(create, "keywords", {})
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
    def ask(original: Any, module: Any, tracer: Any, name: str) -> Any:
        _witness(module.source, "attribute", name)
        return original(module, tracer, name)

    modules = variables.PythonModuleVariable
    getter = "var_getattr" if "var_getattr" in vars(modules) else "tp_getattro_impl"
    hooks.around(modules, "call_obj_hasattr")(ask)
    hooks.around(modules, getter)(ask)

    @hooks.around(symbolic_convert.InstructionTranslatorBase, "load_builtin_from_argval")
    def _(original: Any, tracer: Any, name: str) -> Any:
        if name not in tracer.f_builtins:
            _note(refusal=f"it looks for the missing global {name}")
        return original(tracer, name)

    @hooks.around(variables.BuiltinVariable, "call_dir")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        _note(refusal="it calls dir")
        return original(*args, **kwargs)

    @hooks.around(variables.functions, "invoke_and_store_as_constant")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        _note(refusal="it holds a result of assume_constant_result")
        return original(*args, **kwargs)

    @hooks.around(symbolic_convert.InliningInstructionTranslator, "get_globals_source_and_value")
    def _(original: Any, tracer: Any, name: str) -> Any:
        if _context.recording is not None and (source := tracer.funcvar.source) is not None:
            path = sources.AttrSource(source, "__globals__")
            _context.recording.scopes.append((tracer.f_globals, path))
        return original(tracer, name)

    # The backward is compiled before it is known whether its caller will retain the graph, so
    # it must not overwrite what the forward has saved.
    @hooks.around(
        _module("_functorch._aot_autograd.graph_compile"), "collect_bw_donated_buffer_idxs"
    )
    def _(original: Any, *args: Any) -> Any:
        return original(*args) if _context.recording is None else []

    @hooks.around(resume_cache, "lookup")
    def _(original: Any, cls: Any, code: types.CodeType, line: int, *key: Any) -> Any:
        recording, _context.recording = _context.recording, None  # it calls itself
        try:
            resume = original(cls, code, line, *key)
        finally:
            _context.recording = recording
        if recording is not None:
            recording.resumes.append((resume, (code, line - code.co_firstlineno, key)))
        return resume

    @hooks.around(output_graph.OutputGraph, "call_user_compiler")
    def _(original: Any, output: Any, graph: Any, inputs: Any) -> Any:
        _note(autograd_entry=None)
        compiled = original(output, graph, inputs)
        if (recording := _context.recording) is not None:
            recording.backends.append((inspect.unwrap(compiled), recording.autograd_entry))
            if graph.state_dict() or any(isinstance(v, torch.Tensor) for v in vars(graph).values()):
                recording.refusal = "its graph holds tensors of this process"
            if any(isinstance(value, (list, tuple, dict)) for value in inputs):
                recording.refusal = "its graph takes a list"
        return compiled

    @hooks.around(convert_frame.DynamoOutput, "build_guards")
    def _(original: Any, traced: Any, code: types.CodeType, *args: Any, **kwargs: Any) -> Any:
        built = original(traced, code, *args, **kwargs)
        if (recording := _context.recording) is not None:
            try:
                recording.trace = _read_trace(recording, code, traced)
            except Exception as error:  # reported once the compile is over
                recording.trace = error
        return built


def _inductor(frame: Frame) -> Any:
    backend = frame.arguments["compiler_fn"]
    while type(backend).__name__ == "WrapBackendDebug":
        backend = backend._torchdynamo_orig_backend
    if type(backend) is not torch._TorchCompileInductorWrapper:
        raise UnshareableError("its backend is not plain Inductor")
    return backend


def settings(frame: Frame) -> tuple[object, ...]:
    """Return all that a trace depends on outside its frame, or raise `UnshareableError`."""
    backend, hooks = _inductor(frame), frame.arguments["hooks"]
    saved_hooks = C._autograd._top_saved_tensors_default_hooks(True) or ()
    for obstacle, present in {
        "a guard filter or exporter": hooks.guard_filter_fn or hooks.guard_export_fn,
        "a bytecode hook": convert_frame._bytecode_hooks,
        "PyTorch's own precompile": frame.arguments.get("package"),
        "a torch function mode or default device": C._len_torch_function_stack(),
        "a torch.func transform": C._functorch.peek_interpreter_stack() is not None,
        "saved tensor hooks": any(isinstance(hook, torch.fx.GraphModule) for hook in saved_hooks),
        "compiler collectives": ranks_compile_together(),
    }.items():
        if present:
            raise UnshareableError(f"it is compiled with {obstacle}")
    with inductor_config.patch(backend.config | {"cpp.cxx": ("c++",)}):
        for config in (functorch_config, inductor_config):
            for name in config._config:
                if "custom" in name and "pass" in name and getattr(config, name):
                    raise UnshareableError(f"it is compiled with {name}")
        options = [
            _frozen(config.save_config_portable(ignore_private_configs=False))
            for config in (dynamo_config, functorch_config, inductor_config)
        ]
    module = _module("nn.modules.module")
    return (
        *options,
        codecache.torch_key(),
        (backend.dynamic, frame.arguments["one_graph"], torch.compiler.config.cache_key_tag),
        (torch.compiler.config.dynamic_sources, torch.compiler.config.unbacked_sources),
        C._dynamo.guards.GlobalStateGuard().__getstate__(),
        (str(C._dispatch_tls_local_include_set()), str(C._dispatch_tls_local_exclude_set())),
        (torch.autograd.forward_ad._current_level, repr(torch.fx.traceback.get_current_meta())),
        tuple(len(getattr(module, "_global_" + kind)) for kind in _HOOKS),
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        ignored = ("debug_dir_root", "base_dir", "log_file_name")  # they name this machine
        return tuple((k, _frozen(v)) for k, v in value.items() if k not in ignored)
    if isinstance(value, (list, tuple)):
        return tuple(map(_frozen, value))
    return frozenset(value) if isinstance(value, set) else value


def _read_trace(recording: Recording, code: types.CodeType, traced: Any) -> Trace:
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
        aspect, keywords = _ASPECTS.get(kind), dict(getattr(guard.create_fn, "keywords", {}))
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
        elif aspect == "attribute" and "attr" not in keywords:
            checked.append(Witness(source.base, aspect, source.member))
        elif aspect != "settings":
            checked.append(Witness(source, aspect, keywords.get("attr")))
        stored.append((source, kind, keywords))
    ordered = sorted(output.guard_on_key_order, key=lambda source: source.name)
    checked += [Witness(source, "keys") for source in ordered]
    # What has a guard may vary within it, as a dynamic integer does; the rest must be the same.
    guarded = {witness.path.name for witness in checked}
    reads = [
        Witness(read.path, "type") if read.aspect == "read" and read.path.name in guarded else read
        for read in recording.reads[output.tracing_context]
    ]
    witnesses = {(w.path.name, w.aspect, repr(w.detail)): w for w in reads + checked}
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
            bytecode=_rename(traced.bytecode, renamed),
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
        if inner is getattr(output_graph, "noop_graph_call", None):
            return "disabled", inner
        for compiled, entry in recording.backends:
            if compiled is inner and entry is not None:
                return "graph", entry
        raise UnshareableError("PyTorch cannot cache its graph")
    raise UnshareableError(f"it holds an object of this process ({name.rstrip('0123456789_c/')})")


def _rename(code: types.CodeType, names: dict[str, str]) -> types.CodeType:
    return code.replace(co_names=tuple(names.get(name, name) for name in code.co_names))


def reduce_path(value: Any, aliases: dict[str, Any]) -> tuple[Any, ...] | None:
    """Pickle a path without its cached hash, and without names that hold only in this process."""
    if not isinstance(value, base_guards.Source):
        return None
    if type(value) is sources.GlobalSource:
        value = aliases.get(value.global_name, value)
    return type(value), tuple(getattr(value, f.name) for f in dataclasses.fields(value) if f.init)


def follower(local_scope: dict[str, Any], global_scope: dict[str, Any]) -> Callable[[Any], Any]:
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
    if tensor.device.type not in ("cpu", "cuda"):  # no key says which model of device it is
        raise UnshareableError(f"it takes a tensor on {tensor.device.type}")
    fixed = [
        None if expected is None else actual
        for expected, actual in zip([*sizes, *strides], tensor.shape + tensor.stride(), strict=True)
    ]
    marks = [repr(getattr(tensor, "_dynamo_" + mark, None)) for mark in _MARKS]
    keys = C._dispatch_keys(tensor).raw_repr()
    lineage = tensor.requires_grad, tensor.is_leaf, tensor._is_view()
    return tensor.dtype, tensor.device, lineage, keys, fixed, marks


def make_resume(code: types.CodeType, line: int, key: tuple[Any, ...]) -> types.CodeType:
    """Have Dynamo generate a resume function, so that it can trace it later if it must."""
    resume: types.CodeType = resume_cache.lookup(code, code.co_firstlineno + line, *key)
    return resume


def restore(frame: Frame, imports: dict[str, str], body: Body) -> Any:
    """Turn a trace whose witnesses agree into Dynamo's result, or else return the reason."""
    if missing := [name for name in body.needs if name not in frame.globals]:
        return f"the global {missing[0]} is missing"
    frame.globals[BUILTINS] = frame.builtins
    for alias, module in imports.items():
        frame.globals.setdefault(alias, importlib.import_module(module))
    with dynamo_utils.get_metrics_context():
        manager = _build_guards(frame, body)
        if not manager.check(frame.locals):
            return f"a guard fails: {manager.check_verbose(frame.locals).verbose_code_parts}"
        try:
            values = {name: _make_global(frame, name, *how) for name, how in body.installs.items()}
        except autograd_cache.FXGraphCacheMiss:
            return "its graph is no longer stored"
    names = {name: f"{name}_{os.urandom(8).hex()}" for name in values}
    code = _rename(body.bytecode, names).replace(
        co_filename=frame.code.co_filename, co_firstlineno=frame.code.co_firstlineno
    )
    dynamo_utils.CleanupManager.instance[code] = [
        dynamo_utils.CleanupHook.create(frame.globals, names[name], value)
        for name, value in values.items()
    ]
    dynamo_utils.orig_code_map[code] = frame.code
    convert_frame.output_codes.add(code)
    # Without the sizes seen, the next new one would be compiled as static again.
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
    shapes = _module("fx.experimental.symbolic_shapes")._ShapeGuardsHelper(body.shape_guards)
    return guards.CheckFunctionManager(
        frame.code,
        output_graph.OutputGraphCommon(state),
        frame.arguments.get("cache_entries", frame.arguments["cache_entry"]),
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
        results = _module("_functorch._aot_autograd.aot_autograd_result")
        with inductor_config.patch(_inductor(frame).config):
            value = results.deserialize_bundled_cache_entry(pickle.loads(value))
    return value if how == "plain" else torch.compiler.disable(value)
