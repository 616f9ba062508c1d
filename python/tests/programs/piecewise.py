"""The calls that vLLM and SGLang make to PyTorch, in their order, on a model with one kernel.

The argument is the server's cache folder. What a case finds there, it loads instead of compiling.
"""

import copy
import os
import sys
import types
from pathlib import Path
from unittest import mock

import torch
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import CompiledArtifact, codecache, compile_fx, standalone_compile
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.output_code import CompiledFxGraphConstantsWithGm
from torch._inductor.standalone_compile import AOTCompiledArtifact
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

import artifactd.torch

artifactd.torch.enable(timeout=60)

from harness import case, main

FOLDER = Path(sys.argv[1])
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(FOLDER / "inductor_cache")
torch._inductor.config.cpp.vec_isa_ok = True  # probing again in a new folder is slow
torch.set_grad_enabled(False)

library = torch.library.Library("server", "FRAGMENT")
library.define("attend(Tensor x, Tensor(a!) out) -> ()")
library.define("norm(Tensor x) -> Tensor")
library.impl("attend", lambda x, out: out.copy_(x.cumsum(0)).numel() and None, "CPU")
library.impl("norm", lambda x: x / x.norm(), "CPU")
torch.library.register_fake("server::attend", lambda x, out: None)
torch.library.register_fake("server::norm", lambda x: torch.empty_like(x))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = (torch.nn.Linear(4, 4, bias=False) for _ in range(2))

    def forward(self, x):
        x = torch.ops.server.norm(self.up(x)).sin()
        out = torch.empty_like(x)
        torch.ops.server.attend(x, out)
        return self.down(out)


class Passes(CustomGraphPass):
    def __call__(self, graph):
        pass

    def uuid(self):
        return "passes"


OPTIONS = {"post_grad_custom_post_pass": Passes()}


def compile_pieces(graph, compile_piece):
    """Split a graph at the attention, which stays uncompiled, and compile the rest."""
    pieces, piece = {}, 0
    for node in graph.graph.nodes:
        attends = "attend" in str(node.target)
        pieces[node] = piece + attends
        piece += 2 * attends
    whole, compiled = split_module(graph, None, pieces.get, keep_original_order=True), {}
    for name in ("submod_0", "submod_2"):
        piece = getattr(whole, name)
        inputs = [node.meta["example_value"] for node in piece.graph.find_nodes(op="placeholder")]
        compiled[name] = compile_piece(name, piece, inputs)
    return whole, compiled


def join(whole, compiled):
    vars(whole).update(compiled)
    return whole.forward


def standalone(graph, inputs, **options):
    key = autograd_cache.autograd_cache_key  # vLLM wraps it, to find equal pieces
    with (
        torch._functorch.config.patch(autograd_cache_normalize_inputs=True),
        mock.patch.object(autograd_cache, "autograd_cache_key", lambda *a, **k: key(*a, **k)),
    ):
        options |= {"dynamic_shapes": "from_graph", "options": {"config_patches": OPTIONS}}
        return standalone_compile(graph, inputs, **options)


def serve(compile, backend, prepare=lambda compiled, *_: compiled):
    model, x = Model(), torch.randn(8, 4)
    if compile is torch.compile:
        torch.compiler.reset()
        torch.compiler.config.cache_key_tag = backend.__qualname__  # keeps the cases apart
        torch._dynamo.mark_dynamic(x, 0)
        options = {"guard_filter_fn": lambda guards: [False] * len(guards)}
        compiled = compile(Model.forward, fullgraph=True, backend=backend, options=options)
        forward = prepare(compiled, model, x)
    else:
        forward = Model.forward
    return tree_leaves([forward(model, x), forward(model, torch.randn(3, 4))])


@case
def saved_pieces(compile):
    def piece(name, graph, inputs):
        if not (FOLDER / name).exists():
            compiled = standalone(graph, inputs)
            compiled.save(path=str(FOLDER / name), format="binary")
            return compiled
        loaded = CompiledArtifact.load(path=str(FOLDER / name), format="binary")
        return loaded if compile_fx.graph_returns_tuple(graph) else lambda *x: loaded(*x)[0]

    return serve(compile, lambda graph, _, **options: join(*compile_pieces(graph, piece)))


def method(source):
    scope = {"torch": torch}
    exec(source, scope)
    return scope["forward"]


class Serializable(SerializableCallable):
    def __init__(self, sources, pieces):
        self.sources, self.pieces = sources, pieces

    def __call__(self, *inputs):
        whole, attend = map(method, self.sources)
        pieces = types.SimpleNamespace(**self.pieces, submod_1=lambda *x: attend(None, *x))
        return whole(pieces, *inputs)

    @classmethod
    def serialize_compile_artifacts(cls, function):
        return function.sources, {name: p.serialize() for name, p in function.pieces.items()}

    @classmethod
    def deserialize_compile_artifacts(cls, data):
        return cls(data[0], {k: AOTCompiledArtifact.deserialize(v) for k, v in data[1].items()})


@case
def ahead_of_time(compile):
    path = FOLDER / "model"

    def piece(_name, graph, inputs):
        return standalone(graph, inputs, aot=True)

    def backend(graph, _, **options):
        whole, pieces = compile_pieces(graph, piece)
        return Serializable((whole.code, whole.submod_1.code), pieces)

    def prepare(compiled, model, x):
        if not path.exists():
            compiled.aot_compile(((model, x), {})).save_compiled_function(path)
        with path.open("rb") as file:
            loaded = torch.compiler.load_compiled_function(file, f_globals=globals())
        loaded.disable_guard_check()
        return loaded

    with torch._dynamo.config.patch(enable_aot_compile=True):
        return serve(compile, backend, prepare)


@case
def graphs_by_key(compile):
    """SGLang, and vLLM before `standalone_compile`, note a key of Inductor's local cache."""

    def piece(name, graph, inputs):
        path, returns_tuple = FOLDER / f"{name}.key", compile_fx.graph_returns_tuple(graph)

        def inner(*arguments, **keywords):
            result = compile_fx.compile_fx_inner(*arguments, **keywords)
            path.write_text(result._fx_graph_cache_key)
            return result

        always = types.SimpleNamespace(
            guards=[],
            var_to_hint_override={},
            evaluate_guards_expression=lambda *_: True,
            get_pruned_guards=lambda *_: [],
            produce_guards_expression=lambda **_: "",
        )
        with (
            mock.patch.object(codecache.FxGraphCache, "_get_shape_env", lambda: always),
            torch._functorch.config.patch(enable_autograd_cache=False),
            torch._dynamo.utils.get_metrics_context(),
        ):
            if not path.exists():
                with torch._guards.tracing(None):
                    compile_fx.compile_fx(copy.deepcopy(graph), inputs, inner, OPTIONS)
            constants = CompiledFxGraphConstantsWithGm(graph)
            found, _ = codecache.FxGraphCache._lookup_graph(
                path.read_text(), inputs, True, None, constants
            )
        return lambda *x: found(list(x)) if returns_tuple else found(list(x))[0]

    return serve(compile, lambda graph, _, **options: join(*compile_pieces(graph, piece)))


main(sys.argv[2:])
