"""Sharing on a release of PyTorch that has no hooks here.

Such a worker traces and generates code by itself, since PyTorch's graph keys are not enough between
strangers. Only what the C++ compiler makes is shared, under a key that holds the source itself.
"""

from __future__ import annotations

from artifactd.torch._build import Sharing
from artifactd.torch._fallback.kernels import Kernels
from artifactd.torch._fallback.probes import Probes
from artifactd.torch._private import compiler


def install(sharing: Sharing) -> None:
    compiler.intercept(sharing.report, Kernels(sharing).load, Probes(sharing).answer)
