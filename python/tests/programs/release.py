"""A job that runs on any release, without the hooks. Each argument names a case.

It runs on Python 3.9, and uses nothing private of PyTorch's.
"""

import json
import os
import sys
import tempfile

import torch

import artifactd.torch
from artifactd.torch._private import releases

releases.TESTED = ()
artifactd.torch.enable(timeout=float(os.environ.get("TIMEOUT", 60)))


def train():
    """A forward and a backward kernel, for any number of rows."""

    def loss(weight, x):
        return (weight * x).sin().sum()

    compiled, weight = torch.compile(loss, dynamic=True), torch.ones(32, requires_grad=True)
    for rows in (3, 7):
        x = torch.randn(rows, 32)
        ours, eager = (torch.autograd.grad(f(weight, x), weight) for f in (compiled, loss))
        torch.testing.assert_close(ours, eager)


def scale(factor):
    """One kernel, with the factor in its source."""
    x, factor = torch.randn(64), float(factor)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(lambda x: x.exp() * factor)(x), x.exp() * factor)


def move():
    """Give Inductor another folder, as vLLM does."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()


def serve():
    """Report, and then never exit by itself."""
    report()
    sys.stdin.read()


def report():
    stats = artifactd.torch.stats()
    counts = {event: getattr(stats, event)["kernel"] for event in ("hits", "misses", "published")}
    print(json.dumps({**counts, "seconds": stats.seconds_saved, "reasons": stats.reasons}))
    sys.stdout.flush()


for argument in sys.argv[1:]:
    name, *parameters = argument.split("=")
    globals()[name](*parameters)
report()
