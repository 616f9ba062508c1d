"""Graphs with the same text in two workers, whose compiles still differ."""

import functools
import sys

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import artifactd.torch

artifactd.torch.enable(precompile=sys.argv[1] == "precompile", timeout=60)

from harness import X, case, main, without_cxx


def smooth(x, t):
    return functional.smooth_l1_loss(x * t, torch.zeros_like(x), beta=t * 2 + 0.1)


@case
def float_argument(compile):
    floats = 0.5, 1.5  # edit: floats = 0.5, 4.0
    return list(map(functools.partial(without_cxx(compile)(smooth), X), floats))


@case
def float_after_a_hit(compile):
    function = without_cxx(compile)(lambda x, t: functional.layer_norm(x * t, [4], eps=t))
    floats = 0.5, 1.5  # edit: floats = 0.5, 1.5, 4.0
    return [function(X, t) for t in floats]


@case
def narrow_guard(compile):
    def function(x):
        assert x.shape[0] <= 32  # edit: pass
        return x.T @ x

    x, most = torch.randn(8, 4), 32  # edit: x, most = torch.randn(8, 4), 128
    torch._dynamo.mark_dynamic(x, 0, min=2, max=most)
    return compile(function)(x)


@case
def size_that_another_worker_saw_first(compile):
    function = compile(lambda x: x.T @ x @ x.T)
    sizes = 3, 5  # edit: sizes = 4, 5, 3
    return [function(torch.randn(rows, 4)) for rows in sizes]


@case
def overlapping_inputs(compile):
    def function(x, y):
        x.mul_(2)
        return y @ y

    x = X.clone()
    y = X.clone()  # edit: y = x.detach()
    return without_cxx(compile)(function)(x, y)


@case
def storage_offset(compile):
    start = 0  # edit: start = 4
    x = torch.arange(20.0)[start : start + 16]
    return without_cxx(compile)(lambda x: x * x.storage_offset() + x.as_strided([16], [1], 4))(x)


@torch.compiler.allow_in_graph
def opaque(x):
    return x @ x  # edit: return x @ x @ x


@case
def opaque_call_in_a_nested_graph(compile):
    return compile(lambda x: checkpoint(lambda y: opaque(y), x, use_reentrant=False))(X)


@case
def retained_graph(compile):
    x = X.clone().requires_grad_()
    y = without_cxx(compile)(lambda x: (x @ x).sin() @ x)(x)
    # edit: y.backward(X, retain_graph=True)
    y.backward(X)
    return x.grad


@case
def traced_kernel(compile):
    with torch.library._scoped_library("aten", "IMPL") as aten:  # noqa: F841
        # edit: aten.impl("celu", lambda x, alpha=1: x @ x, "AutogradCPU")
        return without_cxx(compile)(lambda x: torch.celu(x))(X)


main(sys.argv[2:])
