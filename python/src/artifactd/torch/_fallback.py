"""Sharing on an untested PyTorch, through `torch.compiler`'s cache artifacts alone."""

from __future__ import annotations

import atexit
import sys
from pathlib import Path

import torch

from artifactd._cache import Artifact, Cache, Search, digest_of
from artifactd.torch import _build
from artifactd.torch._private.artifacts import load_safe_graphs

# PyTorch keys what is inside an artifact by content, so loading one too many is harmless.
_NEWEST = 4


def install(cache: Cache) -> None:
    """Load what earlier runs of this script compiled, and publish at exit what this one did."""
    script = Path(sys.argv[0]).name
    search = Search(cache, "torch-cache", digest_of(script, _build.machine()))
    for artifact in filter(None, map(cache.fetch, search.entries()[:_NEWEST])):
        with cache.report.tolerating("loading cache artifacts"):
            if load_safe_graphs(artifact.payload):
                cache.report.count("hits", "graph")

    def publish() -> None:
        with cache.report.tolerating("saving cache artifacts"):
            saved = torch.compiler.save_cache_artifacts()
            if saved is None:
                return
            payload, contents = saved
            keys = sorted(contents.artifacts.get("inductor", ()))
            search.publish({"graphs": digest_of(keys)}, Artifact(payload), script)

    atexit.register(publish)
