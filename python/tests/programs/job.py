"""A small job with one kernel. Each argument is one call of it, with settings in JSON."""

import json
import multiprocessing
import sys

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
    torch.compiler.reset()
    artifactd.torch.enable(**settings)
    for child in children:
        child.start()
    for child in children:
        child.join()
    run(job, str(number))
