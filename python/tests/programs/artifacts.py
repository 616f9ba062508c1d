"""PyTorch's own ways to save compiled code and load it again, as vLLM uses them.

The arguments are a folder, `save` or `load`, and the client's mode: `off`, `graphs` or
`precompile`.
"""

import functools
import sys
from pathlib import Path

import torch
from torch._dynamo.utils import counters
from torch._inductor import CompiledArtifact, standalone_compile

import artifactd.torch

FOLDER, SAVING = Path(sys.argv[1]), sys.argv[2] == "save"
if sys.argv[3] != "off":
    artifactd.torch.enable(precompile=sys.argv[3] == "precompile", timeout=60)

from harness import X, case, main

torch.set_grad_enabled(False)


@torch.library.custom_op("artifacts::shift", mutates_args=())
def shift(x: torch.Tensor) -> torch.Tensor:
    return x + 1


shift.register_fake(torch.empty_like)


def custom(x):
    return shift(x @ x) @ x


def plain(x):
    return x @ x @ x.T


def piece(function, format, compile):
    path = str(FOLDER / f"{function.__name__}-{format}")

    def backend(graph, inputs):
        if SAVING:
            standalone_compile(graph, inputs).save(path=path, format=format)
        return CompiledArtifact.load(path=path, format=format)

    torch.compiler.reset()
    return compile(function, backend=backend)(X)


for function in (custom, plain):
    for format in ("binary", "unpacked"):
        variant = functools.partial(piece, function, format)
        variant.__name__ = f"{function.__name__}_{format}"
        case(variant)


@case
def ahead_of_time(compile):
    if compile is not torch.compile:
        return custom(X)
    torch.compiler.reset()
    path = FOLDER / "function"
    with torch._dynamo.config.patch(enable_aot_compile=True):
        if SAVING:
            compile(custom, fullgraph=True).aot_compile(((X,), {})).save_compiled_function(path)
        with path.open("rb") as file:
            return torch.compiler.load_compiled_function(file, f_globals=globals())(X)


@case
def cache_artifacts(compile):
    function, path = (lambda x: shift(x.T @ x)), FOLDER / "artifacts"
    if compile is not torch.compile:
        return function(X)
    counters.clear()
    if not SAVING:
        torch.compiler.load_cache_artifacts(path.read_bytes())
    result = compile(function)(X)
    if SAVING:
        path.write_bytes(torch.compiler.save_cache_artifacts()[0])
    else:
        assert counters["inductor"]["fxgraph_cache_hit"] == 1, counters
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1, counters
    return result


main([])
