"""A small job with one kernel. Each argument is one call of it, with settings in JSON."""

import contextlib
import json
import multiprocessing
import os
import sys
from unittest import mock

import torch
from harness import X, run

import artifactd.torch


def activation(x):
    return x.sin() + 1


def job(compile):
    return compile(activation)(X)


for number, argument in enumerate(sys.argv[1:]):
    settings = {"timeout": 60} | json.loads(argument)
    torch.__version__ = settings.pop("version", torch.__version__)
    torch.set_num_threads(settings.pop("threads", 1))
    children = [
        multiprocessing.get_context("fork").Process(target=run, args=(job, f"{number}.{i}"))
        for i in range(settings.pop("children", 0))
    ]
    fault, unseen_change = settings.pop("fault", ""), settings.pop("unseen_change", False)
    if "server" in settings:  # nothing that an earlier call has downloaded is at hand
        os.environ["ARTIFACT_CACHE"] += "-next"
    torch.compiler.reset()
    artifactd.torch.enable(**settings)
    for child in children:
        child.start()
    for child in children:
        child.join()
    with contextlib.ExitStack() as stack:
        if fault:
            failing = mock.patch("artifactd.torch." + fault, side_effect=ZeroDivisionError(fault))
            stack.enter_context(failing)
        if unseen_change:  # to the code generator, in a place that no key covers
            for kind, code in ("CppVecOverrides", "({}).sin()"), ("CppOverrides", "std::sin(({}))"):
                sine = f"torch._inductor.codegen.cpp.{kind}.sin"
                stack.enter_context(mock.patch(sine, staticmethod(code.format)))
        run(job, str(number))
