"""Wrappers around the functions of PyTorch's compiler."""

from __future__ import annotations

from artifactd.torch._build import Sharing
from artifactd.torch._frames import Frames
from artifactd.torch._graphs import Graphs
from artifactd.torch._hooks import frames, graphs, kernels, operators, setup, shortcuts, tracer
from artifactd.torch._hooks.wrap import Hooks
from artifactd.torch._kernels import Kernels
from artifactd.torch._private import libraries
from artifactd.torch._private.modules import codecache


def install(sharing: Sharing) -> None:
    shortcuts.import_inductor()
    shared_kernels = Kernels(sharing)
    shared_graphs = Graphs(sharing, shared_kernels)
    hooks = Hooks(sharing.report)
    kernels.add(hooks, shared_kernels)
    graphs.add(hooks, shared_graphs)
    frames.add(hooks, Frames(sharing, shared_graphs), shared_graphs)
    tracer.add(hooks)
    operators.add(hooks, sharing)
    setup.add(hooks, sharing.report)
    shortcuts.add(hooks)
    libraries.expose_sleef()
    hooks.apply()
    graphs.turn_on_caches(sharing)
    codecache.PyCodeCache.modules_no_attr.clear()  # the hooks did not see their kernels load
