"""Runs generated programs, given as JSON, and prints how each compares with eager mode."""

import contextlib
import functools
import json
import sys
import types
from pathlib import Path

import torch
from generator import source
from harness import run, without_cxx
from torch.utils.checkpoint import checkpoint

import artifactd.torch

DEVICE = sys.argv[2]


def load(program, dtype):
    module = sys.modules["generated"] = types.ModuleType("generated")
    vars(module).update(torch=torch, nn=torch.nn, functional=torch.nn.functional)
    vars(module).update(checkpoint=checkpoint, dtype=dtype, device=DEVICE)
    exec(source(program), vars(module))
    return module


def inputs(program, rows, dtype):
    randn = functools.partial(torch.randn, dtype=dtype, device=DEVICE)
    x = randn(4, rows).T
    x = x if program["transposed"] else x.contiguous()
    memory = randn(8)
    y = memory[4:] if program["second"] == "offset" else memory[:4]
    z = {"same": y, "view": memory[:4]}.get(program["second"], randn(4))
    if program["dynamic"] == "marked" and rows > 1 and "{limit}" not in program["body"]:
        torch._dynamo.mark_dynamic(x, 0, min=2, max=program["most"])
    return x.requires_grad_(program["gradient"] in ("once", "twice")), y, z


def execute(program, compile):
    torch.compiler.reset()
    dtype = torch.float64 if program["numbers"] == "float64" else torch.float32
    module = load(program, dtype)
    compile = compile if program["cxx"] or DEVICE != "cpu" else without_cxx(compile)
    function = compile(module.program, dynamic=program["dynamic"] is True or None)
    results = []
    for rows, t, k in zip(program["rows"], program["floats"], program["integers"], strict=True):
        rows = max(rows, 2) if "norm(x)" in program["body"] else rows
        with getattr(torch, program["gradient"], contextlib.nullcontext)():
            x, y, z = inputs(program, rows, dtype)
            with torch.autocast(DEVICE, enabled=program["numbers"] == "autocast"):
                result = function(x, y, z, t, k)
            for again in {"once": [False], "twice": [True, False]}.get(program["gradient"], []):
                result.square().sum().backward(retain_graph=again)
        results += [result, x.grad, y, module.norm.running_mean.clone()]
    return results


for number, program in enumerate(json.loads(Path(sys.argv[1]).read_text())):
    if not program.get("uncached"):
        artifactd.torch.enable(precompile=program["precompile"], timeout=60)
    margin = 0.05 if program["numbers"] == "autocast" else 1e-4
    with torch.compiler.config.patch(force_disable_caches=program.get("uncached", False)):
        run(lambda compile, p=program: execute(p, compile), str(number), rtol=margin, atol=margin)
