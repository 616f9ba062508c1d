"""Hooks in Inductor's and AOTAutograd's caches."""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import Any

from artifactd.torch._build import Sharing
from artifactd.torch._graphs import Graphs
from artifactd.torch._graphs.state import AUTOGRAD, GRAPH, Key
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._names import Function, describe_inputs, name_of_callable
from artifactd.torch._private import entries, shapes, weights
from artifactd.torch._private.modules import (
    autograd_cache,
    codecache,
    dynamo_utils,
    functorch_config,
    inductor_config,
    module,
    symbolic_shapes,
)
from artifactd.torch._trace import note

_KINDS = {codecache.FxGraphCache: GRAPH, autograd_cache.AOTAutogradCache: AUTOGRAD}
# Under `aot_compile`, a graph that PyTorch cannot hash gets a random key: a UUID or a float.
_RANDOM_KEY = re.compile(r"[0-9a-f]{32}|[\d.e-]+")
_DEFAULT_COMPILER = (None, "g++")


@dataclasses.dataclass
class _Remote:
    """One pickled entry, with the interface of PyTorch's remote caches."""

    content: bytes

    def get(self, _key: str) -> dict[str, bytes]:
        return {"data": base64.b64encode(self.content)}


def add(hooks: Hooks, graphs: Graphs) -> None:
    _hook_keys(hooks, graphs)
    _hook_lookups(hooks, graphs)
    _hook_saves(hooks, graphs)


def turn_on_caches(sharing: Sharing) -> None:
    """Make PyTorch look entries up even where the user has turned its local caches off."""
    hooks = Hooks(sharing.report)
    switches = (
        (inductor_config, "fx_graph_cache", "fx_graph_remote_cache"),
        (functorch_config, "enable_autograd_cache", "enable_remote_autograd_cache"),
    )
    for cache, (config, local, remote) in zip(_KINDS, switches, strict=True):
        if not (getattr(config, local) or getattr(config, remote)):
            setattr(config, remote, True)
            hooks.around(cache, "get_remote_cache")(lambda _original: None)
    hooks.apply()


def _hook_keys(hooks: Hooks, graphs: Graphs) -> None:
    def make_key(kind: str, compute: Callable[[], Any], graph: Any, inputs: Any) -> Any:
        portable = None
        if tuple(inductor_config.cpp.cxx) != _DEFAULT_COMPILER:
            # A worker that loads the kernels may have another compiler, or none.
            with inductor_config.patch({"cpp.cxx": _DEFAULT_COMPILER}):
                portable, _ = compute()
        key, lines = compute()
        if _RANDOM_KEY.fullmatch(key):
            return key, lines
        return graphs.key(kind, key, portable or key, lines, graph, inputs), lines

    @hooks.around(codecache, "compiled_fx_graph_hash")
    def _(original: Any, graph: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return make_key(GRAPH, lambda: original(graph, inputs, *args, **kwargs), graph, inputs)

    @hooks.around(codecache.FxGraphCache, "prepare_key")
    def _(original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with weights.without_packing(graph):
            key, details = original(graph, *args, **kwargs)
        if key is None:
            graphs.warn_unshared(f"PyTorch cannot cache it: {details['cache_bypass_reason']}")
        return key, details

    # This traces a function without Dynamo's usual compile of a frame.
    @hooks.around(module("_dynamo.aot_compile"), "aot_compile_fullgraph")
    def _(original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        described = describe_inputs({"args": tuple(inputs[0]), **inputs[1]})
        with graphs.for_function(Function(name_of_callable(model), inputs=described)):
            return original(model, inputs, *args, **kwargs)

    @hooks.around(autograd_cache, "autograd_cache_key")
    def _(original: Any, outer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        graph = outer.gm if isinstance(outer, dynamo_utils.GmWrapper) else outer
        try:
            return make_key(
                AUTOGRAD, lambda: original(outer, inputs, *args, **kwargs), graph, inputs
            )
        except Exception as error:
            note(refusal=str(error))
            raise


def _hook_lookups(hooks: Hooks, graphs: Graphs) -> None:
    @hooks.around(codecache.GuardedCache, "find_guarded_entry")
    def _(original: Any, cls: Any, key: str, local: bool, remote: Any, *args: Any) -> Any:
        if not isinstance(key, Key):
            return original(cls, key, local, remote, *args)

        def lookup(here: bool, content: bytes | None) -> Any:
            return original(cls, key, local and here, content and _Remote(content), *args)

        found = graphs.find(key, lookup)
        if local and key.kind == GRAPH and found[0] is not None:
            # vLLM and SGLang note a graph's key, and expect it in this cache at their next start.
            cls._write_to_local_cache(str(key), found[1])
        return found

    @hooks.around(module("_inductor.compile_fx"), "_compile_fx_inner")
    def _(original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with graphs.compiling(), _graph_cache_on(graph):
            return original(graph, *args, **kwargs)

    @hooks.around(module("_inductor.triton_bundler").TritonBundler, "load_autotuners")
    def _(original: Any, cls: Any, bundled: Any) -> Any:
        for autotuner in bundled or ():
            entries.move_here(autotuner.kernel)
        return original(cls, bundled)

    def populate(original: Any, artifact: Any) -> None:
        original(artifact)
        graphs.loaded_by_user.add(artifact.key)

    hooks.around(codecache.InductorCacheArtifact, "populate_cache")(populate)
    hooks.around(autograd_cache.AOTAutogradCacheArtifact, "populate_cache")(populate)


def _graph_cache_on(graph: Any) -> Any:
    """Undo the way in which `aot_compile` and its kin turn Inductor's cache off.

    They save the graph inside their own file. That works for a graph from the cache too, unless it
    has Triton kernels, which cannot be pickled again once they are loaded.
    """
    if functorch_config.bundled_autograd_cache:
        devices = module("_inductor.utils").get_all_devices(graph)
        if all(device.type == "cpu" for device in devices):
            return functorch_config.patch(bundled_autograd_cache=False)
    return contextlib.nullcontext()


def _hook_saves(hooks: Hooks, graphs: Graphs) -> None:
    def save(original: Any, key: str, entry: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(key, Key):
            graphs.publisher.save(key, entry, lambda: original(key, entry, *args, **kwargs))
        else:
            original(key, entry, *args, **kwargs)

    hooks.around(codecache.FxGraphCache, "_save_graph")(save)
    hooks.around(autograd_cache.AOTAutogradCache, "save")(save)

    # Both caches call this with each entry that they have pickled.
    @hooks.around(module("compiler._cache").CacheArtifactManager, "record_artifact")
    def _(original: Any, cls: Any, artifact_type: str, key: str, content: Any) -> Any:
        if isinstance(key, Key):
            key.pickled = content
        return original(cls, artifact_type, str(key), content)

    @hooks.around(symbolic_shapes.ShapeEnv, "produce_guards_expression")
    def _(original: Any, env: Any, *args: Any, **kwargs: Any) -> Any:
        with shapes.without_exclusions(env):
            return original(env, *args, **kwargs)
