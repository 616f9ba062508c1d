"""Compiles under settings that change what can be shared. The first argument is the mode."""

import sys

import torch

import artifactd.torch

artifactd.torch.enable(precompile=sys.argv[1] == "precompile", timeout=60)

from harness import X, case, main, without_cxx


class Scaled(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.conv, self.linear = torch.nn.Conv2d(4, 16, 1), torch.nn.Linear(16, 16)
        self.scale = torch.nn.Parameter(torch.tensor(scale))

    def forward(self, x):
        return self.linear(self.conv(x).flatten(2)).sin() * self.scale


def frozen(compile, model):
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        torch.compiler.reset()
        return compile(model.eval())(X.expand(2, 4, 4, 4).contiguous())


@case
def frozen_weights(compile):
    torch.manual_seed(0)  # edit: torch.manual_seed(1)
    return frozen(compile, Scaled(2.0))


@case
def frozen_scalar(compile):
    """PyTorch writes a scalar weight into the code, and leaves its value out of the key."""
    return frozen(compile, Scaled(3.0))


@case
def training(compile):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 4))
    without_cxx(compile)(lambda x: model(x).sum())(X).backward()
    return [parameter.grad for parameter in model.parameters()]


@case
def uncacheable(compile):
    def function(x):
        return x.cos() + 3

    return compile(function, options={"post_grad_custom_post_pass": lambda graph: None})(X)


main(sys.argv[2:])
