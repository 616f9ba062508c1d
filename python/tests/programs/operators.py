"""Custom operators, autograd functions and checkpointing: code that a graph only names."""

import functools
import os
import sys

import torch
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import artifactd.torch

OPERATORS = torch.library.Library("named", "FRAGMENT")
OPERATORS.define("early(Tensor x) -> Tensor")
OPERATORS.impl("early", torch.t)  # edit: OPERATORS.impl("early", torch.detach)

artifactd.torch.enable(timeout=60)

import library
from harness import CASES, X, case, run, without_cxx

ops = torch.ops.named


def gradient(function):
    x = X.clone().requires_grad_()
    y = function(x)
    y.backward(X)
    return y, x.grad


def define(schema, kernel, key="CPU", fake=torch.empty_like):
    """Register an operator in the way of vLLM."""
    name = OPERATORS.define(schema)
    OPERATORS.impl(name, kernel, key)
    if key == "CPU":
        OPERATORS._register_fake(name, fake)


def doubling(name):
    @torch.library.custom_op("named::" + name, mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)
    return double


# Custom operators


def formula(ctx, grad):
    return grad @ grad  # edit: return grad @ grad @ grad


double = doubling("double")
double.register_autograd(formula)


@case
def autograd_formula(compile):
    return gradient(compile(lambda x: double(x)))


def save(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])  # edit: ctx.save_for_backward(output)


define("saving(Tensor x) -> Tensor", lambda x: x * 2)
torch.library.register_autograd(
    "named::saving", lambda ctx, grad: grad @ ctx.saved_tensors[0], setup_context=save
)


@case
def setup_context(compile):
    return gradient(compile(lambda x: ops.saving(x)))


define(
    "rows(Tensor x) -> Tensor",
    lambda x: x[: library.POWER].clone(),
    fake=lambda x: x.new_empty(library.POWER, 4),
)


@case
def constant_of_a_fake_kernel(compile):
    return compile(lambda x: (x @ x, ops.rows(x).shape[0]))(X)


def add_to_one(x, y):
    x.add_(1)  # edit: y.add_(1)


SCHEMA = "(Tensor(a!) x, Tensor y) -> ()"  # edit: SCHEMA = "(Tensor x, Tensor(a!) y) -> ()"
define("add_to_one" + SCHEMA, add_to_one, fake=lambda x, y: None)


@torch.library.custom_op("named::fill", mutates_args=["out"])
def fill(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.sin())  # edit: out.copy_(x.cos())


@case
def schema(compile):
    def mutating(x):
        a, b = x @ x, x.T @ x
        ops.add_to_one(a, b)
        return a @ b

    with torch.inference_mode():
        return compile(mutating)(X)


define("composite(Tensor x) -> Tensor", lambda x: library.square(x), key="")
outer = doubling("outer")
outer.register_autograd(lambda ctx, grad: torch.ops.named.composite(grad))


@case
def helper_of_a_composite(compile):
    return compile(lambda x: ops.composite(x))(X)


@case
def operator_in_a_formula(compile):
    return gradient(compile(lambda x: outer(x)))


cast = doubling("cast")
cast.register_autocast("cpu", torch.bfloat16)  # edit: cast.register_autocast("cpu", torch.half)


@case
def autocast_rule(compile):
    with torch.autocast("cpu"):
        return compile(lambda x: cast(x))(X)


torch.ops.load_library(os.environ["ORIGINAL"])  # edit: torch.ops.load_library(os.environ["EDITED"])


@case
def cpp_composite(compile):
    return compile(lambda x: torch.ops.native.turn(x) @ x)(X)


define("body(Tensor x) -> Tensor", torch.sin)  # edit: define("body(Tensor x) -> Tensor", torch.cos)


@case
def kernel_for_a_device(compile):
    def filled(x):
        out = torch.empty_like(x)
        fill(ops.body(x), out)
        return out @ x

    return compile(filled)(X)


# Autograd functions


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x @ x

    @staticmethod
    def backward(ctx, grad):
        return library.square(grad)


@case
def helper_of_a_backward(compile):
    return gradient(compile(lambda x: Product.apply(x)))


class Saving(torch.autograd.Function):
    @staticmethod
    def forward(x, y):
        return x @ y

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])  # edit: ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx, grad):
        return grad @ ctx.saved_tensors[0], None


saving = Saving.apply


@case
def function_with_setup_context(compile):
    return gradient(compile(lambda x: saving(x, X.T)))


def repeating(options):
    class Repeated(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x @ x @ x if options["cube"] else x @ x

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, grad):
            return grad @ grad

    return Repeated


Repeated = repeating({"cube": False})  # edit: Repeated = repeating({"cube": True})


@case
def closure_of_a_function(compile):
    return gradient(compile(lambda x: Repeated.apply(x)))


@case
def function_in_inference(compile):
    return compile(lambda x: Repeated.apply(x))(X)


# Checkpointing


@case
def checkpointed(compile):
    return gradient(compile(lambda x: checkpoint(library.square, x, use_reentrant=False)))


@case
def reentrant(compile):
    return gradient(compile(lambda x: checkpoint(library.square, x, use_reentrant=True)))


calls = []
define("counted(Tensor x) -> Tensor", lambda x: calls.append(1) or x.clone())
torch.library.register_autograd("named::counted", lambda ctx, grad: grad)


def recomputed(compile, policy):
    """A policy changes no result, but only how often an operator runs."""

    def block(x):
        return ops.counted(x) @ x

    def selective(x):
        contexts = functools.partial(create_selective_checkpoint_contexts, policy)
        return checkpoint(block, x, use_reentrant=False, context_fn=contexts)

    calls.clear()
    return gradient(compile(selective)), len(calls)


CHOICES = {"counted": CheckpointPolicy.MUST_SAVE}  # edit: CHOICES = {}


@case
def global_of_a_policy(compile):
    def policy(context, operator, *args, **kwargs):
        return CHOICES.get(operator.__name__.split(".")[0], CheckpointPolicy.MUST_RECOMPUTE)

    return recomputed(compile, policy)


@case
def list_as_a_policy(compile):
    saved = [ops.counted.default]  # edit: saved = [torch.ops.aten.mm.default]
    return recomputed(compile, saved)


# Code that cannot be described


@case
def kernel_from_before_enable(compile):
    return compile(lambda x: ops.early(x) @ x)(X)


define("variable(Tensor x) -> Tensor", lambda x: x.T if os.getenv("TURN") else x @ x, key="")


@case
def environment_of_a_composite(compile):
    # edit: os.environ["TURN"] = "1"
    return compile(lambda x: ops.variable(x) @ x)(X)


@case
def constant_argument(compile):
    return compile(lambda x: (x @ x, ops.body(torch.tensor(1.0))))(X)


def run_case(name):
    """A name that ends in "/traced" runs without precompiled frames."""
    function = CASES[name.removesuffix("/traced")]
    artifactd.torch.enable(precompile=not name.endswith("/traced"), timeout=60)
    torch.compiler.reset()
    run(lambda compile: function(without_cxx(compile)), name)


for argument in sys.argv[1:]:
    run_case(argument)
