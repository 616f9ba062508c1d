"""The content of `torch.compiler.save_cache_artifacts()`, on a release that has no hooks here."""

from __future__ import annotations

import importlib
import pickle
import re

_CUSTOM_OPERATOR = re.compile(r"torch\.ops\.(?!aten\.|prims\.|inductor\.|mkl\.|mkldnn\.)")


def load_safe_graphs(payload: bytes) -> int:
    """Put into the local cache the graphs that PyTorch's key describes in full, and count them.

    Left out are AOTAutograd's entries, and graphs with dynamic shapes or custom operators.
    """
    manager = importlib.import_module("torch.compiler._cache").CacheArtifactManager
    safe = [
        artifact
        for artifact in manager.deserialize(payload).get("inductor", ())
        if not (graph := pickle.loads(artifact.content)).guards_expr
        and not _CUSTOM_OPERATOR.search(graph.source_code)
    ]
    manager.populate_caches({"inductor": safe})
    return len(safe)
